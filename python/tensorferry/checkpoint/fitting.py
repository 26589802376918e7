"""Whether weights fit a structure, and putting them into one for `--like`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.tree import transform
from tensorferry.errors import listing, near_miss, problem_list
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, cast_counting

_COUNTER = "num_batches_tracked"  # Only PyTorch's batch norm has it, and inference does not use it.


def fill_template(
    weights: Checkpoint, parts: Mapping[str, Part], template: Checkpoint, allow_overflow: bool
) -> Checkpoint:
    """The template's structure, dtypes and description, holding `parts` of the weights under its names."""
    counters = [name for name in template if name.rpartition(".")[2] == _COUNTER and name not in parts]
    parts = {**parts, **{name: Part.from_template(template[name]) for name in counters}}
    shapes = {name: tensor.shape for name, tensor in template.items()}
    structure = template.provenance.inputs.name
    if shapes.keys() - parts.keys() and parts.keys() - shapes.keys():
        structure += " (--select and --strip-prefix remove a wrapper)"
    check_weights({name: part.tensor for name, part in parts.items()}, shapes, structure)

    tallies: dict[str, _core.CastTally] = defaultdict(lambda: _core.CastTally(allow_overflow))
    uncast = []

    def place(name: str, original: Tensor) -> Part:
        part = parts[name]._replace(layer=template.layers.get(name) or parts[name].layer)
        dtype = original.dtype
        if dtype == part.tensor.dtype:
            return part
        if original.kind != "dense" or dtypes.kind(part.tensor.dtype) != dtypes.kind(dtype):
            uncast.append(name)
            return part
        tally = tallies[dtype] if dtypes.kind(dtype) == "float" else None
        return part.converted(cast_counting(part.tensor, dtype, tally), f"cast to {dtype}")

    tree = transform(template.tree, place)
    result = derive(weights, tree, dropped="the template has no place for it", network=template.network)
    result.metadata = {**template.metadata, **weights.metadata}
    result.provenance.template = template
    result.provenance.casts.update((tally, dtype) for dtype, tally in tallies.items())
    for message in template.warnings:
        result.warn(message)
    if uncast:
        result.warn(f"these keep their dtype, since the template's is of another kind: {listing(uncast, 3)}")
    if counters:
        result.warn(
            f"the source has no batch counters, so these come from the template: {listing(counters, 3)}"
        )
    return result


def check_weights(
    weights: Mapping[str, Tensor],
    shapes: Mapping[str, tuple[int, ...]],
    structure: str,
    shown: Callable[[str], str] = str,
) -> None:
    """Report every missing, extra and misshapen tensor at once.

    Args:
        weights: The tensors to check.
        shapes: The shape of each tensor that the structure has.
        structure: What the message calls the structure.
        shown: What the message calls one of the weights, if users know it by another name.
    """
    extra = [name for name in weights if name not in shapes]
    missing = [name for name in shapes if name not in weights]
    problems = [
        f"missing: {name!r}{near_miss(name, extra[:500]) if i < 50 else ''}" for i, name in enumerate(missing)
    ]
    problems += [f"has no place: {shown(name)!r}" for name in extra]
    problems += [
        f"wrong shape: {shown(name)!r} is {list(weights[name].shape)} but should be {list(shape)}"
        for name, shape in shapes.items()
        if name in weights and weights[name].shape != tuple(shape)
    ]
    if problems:
        raise problem_list(f"the tensors do not fit {structure}", problems)
