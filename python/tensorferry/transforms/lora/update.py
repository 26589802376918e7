"""The arithmetic of one low-rank update, with the roundings of peft's `merge_and_unload`."""

from __future__ import annotations

import math

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, view_of


def low_rank_product(a: Tensor, b: Tensor, shape: tuple[int, ...], transposed: bool) -> Tensor:
    """B @ A in float32, for a weight of this `shape`, as a matrix with the weight's first axis."""
    fitting = (b.shape[:1] + a.shape[1:])[:: -1 if transposed else 1]
    if a.ndim < 2 or b.shape[1:] != (a.shape[0],) + (1,) * (a.ndim - 2) or fitting != shape:
        raise InputError(
            f"factors of shapes {list(a.shape)} and {list(b.shape)} do not fit a weight of shape {list(shape)}"
        )
    a, b = (_as_matrix(_widened(factor)) for factor in (a, b))
    left, right = (a.T, b.T) if transposed else (b, a)
    return Tensor(_core.matrix_product(view_of(left), view_of(right)))


def updated(
    weight: Tensor,
    change: Tensor,
    scaling: float,
    *,
    round_first: bool = False,
    magnitudes: Tensor | None = None,
    output_axis: int = 0,
) -> Tensor:
    """weight + change * scaling, rounded to the weight's dtype.

    Args:
        weight: The base's tensor.
        change: As many values as the weight has.
        scaling: It multiplies the finished `change`, as a float32.
        round_first: Round the scaled change to the weight's dtype before it is added, as for an embedding.
        magnitudes: For DoRA, the length that each output channel of the sum is given.
        output_axis: The weight's axis of output channels.
    """
    if weight.dtype not in dtypes.FLOATS:
        raise InputError(f"the base's tensor is {weight.dtype}; convert the base with --dtype first")
    change = _widened(change).reshape(weight.shape)
    wide = "float64" if weight.dtype == "float64" and magnitudes is None else "float32"
    if round_first or wide == "float64":
        change, scaling = change.scale(scaling).cast(weight.dtype).cast(wide), 1.0
    total = Tensor(_core.weighted_sum([view_of(change), view_of(weight.cast(wide))], [scaling, 1.0]))
    if magnitudes is not None:
        matrix, lengths = view_of(_as_matrix(total)), view_of(_widened(magnitudes))
        total = Tensor(_core.scale_to_lengths(matrix, lengths, output_axis)).reshape(weight.shape)
    return total.cast(weight.dtype)


def _widened(tensor: Tensor) -> Tensor:
    if dtypes.kind(tensor.dtype) != "float":
        raise InputError(f"a tensor of the adapter is {tensor.dtype}, where floats are due")
    return tensor.cast("float32")


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.shape[0], math.prod(tensor.shape[1:]))
