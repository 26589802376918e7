"""The forward passes of layers without state. Dimensions and indices are Torch7's, which count from 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def position(number: int) -> int:
    """A Lua index as a Python index. Negative ones count from the end in both languages."""
    return number - 1 if number > 0 else number


def _axis(x: Tensor, dimension: int, input_dims: int | None) -> int:
    """The axis that a layer's dimension means. A layer that knows the rank of one example skips the batch."""
    return position(dimension) + (dimension > 0 and input_dims is not None and x.dim() > input_dims)


# Shapes


def view(x: Tensor, size: Sequence[int], input_dims: int | None) -> Tensor:
    leading = 0 if input_dims is None else max(x.dim() - input_dims, 0)
    if -1 in size:
        return x.reshape(math.prod(x.shape[:leading]), *size) if leading else x.reshape(size)
    return x.reshape(-1, *size) if leading or x.numel() != math.prod(size) else x.reshape(size)


def reshape(x: Tensor, size: Sequence[int], batch_mode: bool | None) -> Tensor:
    if batch_mode is None:
        batch_mode = x.numel() != math.prod(size) or x.shape[0] == 1
    return x.reshape(x.shape[0], *size) if batch_mode else x.reshape(size)


def narrow(x: Tensor, dimension: int, index: int, length: int) -> Tensor:
    axis = position(dimension)
    return x.narrow(axis, index - 1, length if length >= 0 else x.shape[axis] - index + length + 2)


def select(x: Tensor, dimension: int, index: int) -> Tensor:
    return x.select(position(dimension), position(index))


def replicate(x: Tensor, count: int, dimension: int, input_dims: int | None) -> Tensor:
    axis = _axis(x, dimension, input_dims)
    return x.unsqueeze(axis).expand(*x.shape[:axis], count, *x.shape[axis:])


def transpose(x: Tensor, swaps: Sequence[Sequence[int]], input_dims: int | None) -> Tensor:
    for first, second in swaps:
        x = x.transpose(_axis(x, first, input_dims), _axis(x, second, input_dims))
    return x


# Arithmetic


def softmax(x: Tensor, log: bool, per_example: bool) -> Tensor:
    """Softmax over the channels or, in one of cudnn's modes, over a whole example."""
    axis = 1 - x.dim() % 2
    values = x.flatten(axis) if per_example else x
    return (values.log_softmax(axis) if log else values.softmax(axis)).reshape(x.shape)


def normalize(x: Tensor, p: float, eps: float) -> Tensor:
    if p == math.inf:
        return x / (x.abs().amax(-1, keepdim=True) + eps)
    return x / (x.abs().pow(p).sum(-1, keepdim=True) + eps).pow(1 / p)


def total(x: Tensor, dimension: int, input_dims: int | None, average: bool, squeeze: bool) -> Tensor:
    reduce = torch.mean if average else torch.sum
    return reduce(x, _axis(x, dimension, input_dims), keepdim=not squeeze or x.dim() == 1)


def scaled_average_pool(x: Tensor, scale: int, **pooling: Any) -> Tensor:
    return F.avg_pool2d(x, **pooling) * scale


def temporal_max_pool(x: Tensor, size: int, stride: int) -> Tensor:
    return F.max_pool1d(x.transpose(-1, -2), size, stride).transpose(-1, -2)


# Tables


def combine(xs: Sequence[Tensor], operator: str) -> Tensor:
    """Add, subtract, multiply or divide tensors. Torch7 pairs elements by their order and never broadcasts."""
    result = xs[0]
    for other in xs[1:2] if operator in ("sub", "div") else xs[1:]:
        result = getattr(torch, operator)(result, other.reshape(result.shape))
    return result


def dot_product(xs: Sequence[Tensor]) -> Tensor:
    return (xs[0] * xs[1]).sum(-1, keepdim=xs[0].dim() == 1)


def join_table(xs: Sequence[Tensor], dimension: int, input_dims: int | None) -> Tensor:
    return torch.cat(list(xs), _axis(xs[0], dimension, input_dims))


def split_table(x: Tensor, dimension: int, input_dims: int | None) -> list[Tensor]:
    return list(x.unbind(_axis(x, dimension, input_dims)))


def select_table(xs: Any, index: int | str) -> Any:
    return xs[index if isinstance(index, str) else position(index)]


def flatten_table(xs: Any) -> list[Tensor]:
    return [xs] if isinstance(xs, Tensor) else [leaf for x in xs for leaf in flatten_table(x)]
