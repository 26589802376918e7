"""`--like`: putting new weights into the structure of another file."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry import dtypes, formats, reading
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import near_miss, problem_list
from tensorferry.networks import kaldi
from tensorferry.tensor import Tensor
from tensorferry.tree import transform


def put_into(weights: Checkpoint, template: Checkpoint) -> Checkpoint:
    """A format whose names differ from its module's has an `adopt` hook that translates them."""
    template = reading.interpreted(template)
    adopt = formats.hook(template.format, "adopt") or replace_weights
    result: Checkpoint = adopt(weights, template)
    result.format, result._inputs = weights.format, weights._inputs
    result.dropped, result.origins = dict(weights.dropped), dict(weights.origins)
    result.warnings = [*weights.warnings, *result.warnings]
    return result


def replace_weights(weights: Mapping[str, Tensor], template: Checkpoint) -> Checkpoint:
    """The template with each tensor replaced by the one of the same name, in the template's dtype."""
    check_weights(weights, {name: tensor.shape for name, tensor in template.items()}, template._inputs.name)

    def replacement(name: str, original: Tensor) -> Tensor:
        same_kind = dtypes.kind(weights[name].dtype) == dtypes.kind(original.dtype)
        return weights[name].cast(original.dtype) if same_kind and original.kind == "dense" else weights[name]

    return template.replace(tree=transform(template.tree, replacement))


def check_described(checkpoint: Checkpoint) -> None:
    """A Kaldi network's description is the template of the tensors that come with it."""
    shapes = {array["name"]: tuple(array["shape"]) for array in kaldi.arrays(checkpoint.network or {})}
    check_weights(checkpoint, shapes, "the network's description")


def check_weights(
    weights: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]], structure: str
) -> None:
    """Report every missing, extra and misshapen tensor at once."""
    extra = [name for name in weights if name not in shapes]
    missing = [name for name in shapes if name not in weights]
    problems = [
        f"missing: {name!r}{near_miss(name, extra[:500]) if i < 50 else ''}" for i, name in enumerate(missing)
    ]
    problems += [f"has no place: {name!r}" for name in extra]
    problems += [
        f"wrong shape: {name!r} is {list(weights[name].shape)} but should be {list(shape)}"
        for name, shape in shapes.items()
        if name in weights and weights[name].shape != tuple(shape)
    ]
    if problems:
        hint = " (--select and --strip-prefix remove a wrapper)" if missing and extra else ""
        raise problem_list(f"the tensors do not fit {structure}{hint}", problems)
