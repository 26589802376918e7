"""The weighted mean of several checkpoints of one model."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.tree import Namer, paths, replace_leaves, transform
from tensorferry.errors import InputError, about, listing, problem_list
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, cast_counting, identity_of, same_values, view_of


def average(
    sources: Sequence[Checkpoint],
    weights: Sequence[float],
    dtype: str | None = None,
    allow_overflow: bool = False,
) -> Checkpoint:
    """The first source with each floating-point tensor replaced by its mean over all, by name.

    The sum is made in float64, divided by the sum of the weights, and rounded once: to `dtype`, or else to
    the first source's. Other tensors and plain numbers are counters and indices, and come from the last source.
    """
    _check_alike(sources)
    tally = _core.CastTally(allow_overflow)
    means: dict[Hashable, Tensor] = {}  # so that what is tied in every source stays tied
    differing = []

    def combine(name: str, first: Tensor) -> Part:
        parts = [Part.of(source, name) for source in sources]
        tensors = [part.tensor for part in parts]
        if not _is_averaged(first):
            if first.kind == "dense" and not all(same_values(tensor, tensors[-1]) for tensor in tensors):
                if dtypes.kind(first.dtype) == "complex":
                    raise InputError("complex tensors cannot be averaged")
                differing.append(name)
            return parts[-1].then(tensors[-1], "from the last source", *parts[:-1])
        key = tuple(map(identity_of, tensors))
        if key not in means:
            if not dtype and first.dtype not in dtypes.FLOATS:
                raise InputError(f"a mean cannot be stored as {first.dtype}; choose a dtype with --dtype")
            means[key] = cast_counting(weighted_mean(tensors, weights), dtype or first.dtype, tally)
        return parts[0].then(means[key], f"mean of {len(sources)}", *parts[1:])

    def combine_named(name: str, first: Tensor) -> Part:
        with about(f"tensor {name!r}"):
            return combine(name, first)

    tree = _with_numbers_of(sources[-1], sources[0].tree)
    result = derive(sources, transform(tree, combine_named))
    if dtype:
        result.provenance.casts[tally] = dtype
        result.companions = result.companions.with_dtype(dtype)
    if differing:
        result.warn(
            f"these are not floats and differ between the sources, so they are the last's: {listing(differing)}"
        )
    return result


def weighted_mean(tensors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """The mean in float64. A weight of 0 leaves a tensor out, with any infinities that it holds."""
    terms = [
        view_of(tensor.cast("float64")) for tensor, weight in zip(tensors, weights, strict=True) if weight
    ]
    return Tensor(_core.weighted_sum(terms, [weight for weight in weights if weight], math.fsum(weights)))


def _is_averaged(tensor: Tensor) -> bool:
    return tensor.kind == "dense" and dtypes.kind(tensor.dtype) == "float"


def _check_alike(sources: Sequence[Checkpoint]) -> None:
    first, problems = sources[0], []
    for number, source in enumerate(sources[1:], 2):
        label = source.provenance.inputs.name or f"source {number}"
        if missing := [name for name in first if name not in source]:
            problems.append(f"{label} lacks {listing(missing)}")
        if extra := [name for name in source if name not in first]:
            problems.append(f"{label} also has {listing(extra)}")
        problems += [
            f"{label} has {name!r} as {tensor.dtype} {list(tensor.shape)}, "
            f"not {first[name].dtype} {list(first[name].shape)}"
            for name, tensor in source.items()
            if name in first
            and (tensor.shape, _is_averaged(tensor)) != (first[name].shape, _is_averaged(first[name]))
        ]
    if problems:
        raise problem_list(
            "the sources do not have the tensors of the first (--select can choose a part)", problems
        )
    if not first:
        raise InputError("the sources hold no tensors")


def _with_numbers_of(last: Checkpoint, tree: Any) -> Any:
    """The tree with the last source's plain numbers, such as the epoch, so that they agree with its counters."""
    numbers = {path: leaf for path, leaf in paths(last.tree) if isinstance(leaf, int | float)}
    for kind in (int, float):
        tree = replace_leaves(tree, kind, numbers.get, Namer())
    return tree
