"""Tensor helpers for code that `torch.jit.trace`, `torch.export` and `torch.compile` may record.

While they record, the batch size and the number of frames are symbols. They may be added, multiplied and
divided, but never compared or turned into an `int`: the recording would then hold for one length only.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

_Value = TypeVar("_Value")


def is_tracing() -> bool:
    """Whether `torch.jit.trace`, or the ONNX exporter that builds on it, is recording."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def is_recording() -> bool:
    """Whether operations are being recorded into a graph, by any of PyTorch's tools."""
    return torch.compiler.is_compiling() or is_tracing()


def is_exporting() -> bool:
    """Whether `torch.export`, or the ONNX exporter that builds on it, is recording."""
    if torch.compiler.is_dynamo_compiling():  # It serves `torch.compile` and a strict export alike.
        return hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()  # since PyTorch 2.7
    return torch.compiler.is_compiling()


def width(x: Tensor, dim: int = -1) -> int:
    """The size of a dimension that is the same for every input, as a plain number."""
    return _fixed(lambda: int(x.shape[dim]))


def constant(values: Sequence[Any], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor of fixed values, on the device of `like`."""
    return _fixed(lambda: torch.tensor(values, dtype=dtype, device=like.device))


def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """`torch.unflatten` for a dimension of fixed size, in a form whose sizes the ONNX exporters can follow."""
    dim %= x.ndim
    rest = width(x, dim) // abs(math.prod(sizes))
    return x.reshape(*x.shape[:dim], *[rest if size == -1 else size for size in sizes], *x.shape[dim + 1 :])


def spare_frames(period: int) -> int:
    """How many frames to compute beyond the end, in a network that works in blocks of `period` frames.

    `torch.export` refuses a size that is 1 for some inputs and larger for others. With a spare block none is.
    """
    return period if period > 1 and is_exporting() else 0


def first_rows(x: Tensor, count: int, step: int = 1) -> Tensor:
    """The first `count` rows at the multiples of `step`."""
    if not is_exporting():
        return x[:, : count * step : step]
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    if not statically_known_true(count > 1):  # `torch.export` makes no cases for a size that a tensor holds.
        count = torch.scalar_tensor(count, dtype=torch.int64).item()  # type: ignore[assignment]
    return x.index_select(1, torch.arange(count, device=x.device) * step)


def _fixed(compute: Callable[[], _Value]) -> _Value:
    """Compute a value that does not depend on the input, without the tracer's warning that it might."""
    if torch.compiler.is_compiling() or not is_tracing():
        return compute()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        return compute()
