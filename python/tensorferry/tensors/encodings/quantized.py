"""PyTorch's own quantized tensors."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors import devices, exporting
from tensorferry.tensors.encodings import Encoding

if TYPE_CHECKING:
    import torch


class Quantized(Encoding):
    """Integers that stand for (integer - zero_point) * scale, with one scale in all or one along `axis`."""

    kind = "quantized"
    refusal = "it is quantized, and its integers mean nothing without its scales; pass --dense for float32"

    def __init__(
        self, integers: _core.View, scales: list[float], zero_points: list[float], axis: int | None
    ) -> None:
        self.dtype, self.shape, self.nbytes = "q" + integers.dtype, integers.shape, integers.nbytes
        if axis is not None and not -len(self.shape) <= axis < len(self.shape):
            raise InputError(f"shape {list(self.shape)} has no axis {axis}")
        if not len(scales) == len(zero_points) == (1 if axis is None else self.shape[axis]):
            raise InputError(f"a quantized tensor of shape {list(self.shape)} has {len(scales)} scales")
        self.integers = integers
        self.scales = scales
        self.zero_points = zero_points
        self.axis = axis

    def decode(self) -> _core.View:
        """Round where PyTorch's `dequantize` does, which differs between one scale and several."""
        if self.axis is None:
            centred = self.integers.then("cast", "float64").then("add", operand=-self.zero_points[0])
            return centred.then("cast", "float32").then("scale", operand=self.scales[0])

        def restore(integers: _core.View, index: int) -> _core.View:
            centred = integers.then("cast", "float32").then("add", operand=-self.zero_points[index])
            scaled = centred.then("cast", "float64").then("scale", operand=self.scales[index])
            return scaled.then("cast", "float32")

        axis = self.axis % len(self.shape)
        channels = [restore(self.integers.slice(axis, i, 1, 1), i) for i in range(len(self.scales))]
        return _core.concat(channels, axis) if channels else self.integers.then("cast", "float32")

    def hashed_values(self) -> _core.View:
        return self.integers

    def details(self) -> dict[str, Any]:
        if self.axis is None:
            return {"scale": self.scales[0], "zero_point": self.zero_points[0]}
        return {"scale": self.scales, "zero_point": self.zero_points, "axis": self.axis}

    def parameters(self) -> list[_core.View]:
        """The per-channel scales and zero points, in the dtypes that PyTorch keeps them in."""
        whole = all(isinstance(point, int) for point in self.zero_points)
        layouts = [("d", "float64"), ("q", "int64")] if whole else [("f", "float32")] * 2
        return [
            _core.View(_core.Span.copy(struct.pack(f"<{len(values)}{code}", *values)), dtype, [len(values)])
            for values, (code, dtype) in zip((self.scales, self.zero_points), layouts, strict=True)
        ]

    def to_torch(self, device: str | int | torch.device | None) -> torch.Tensor:
        pytorch = exporting.import_torch()
        parameters: list[Any]
        if self.axis is None:
            make = pytorch._make_per_tensor_quantized_tensor
            parameters = [self.scales[0], self.zero_points[0]]
        else:
            make = pytorch._make_per_channel_quantized_tensor
            parameters = [*(exporting.to_torch(part, None) for part in self.parameters()), self.axis]
        tensor: torch.Tensor = make(exporting.to_torch(self.integers, None), *parameters)
        return tensor.to(devices.torch_device(pytorch, device))
