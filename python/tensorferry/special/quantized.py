from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from tensorferry import _core, interop
from tensorferry.errors import InputError
from tensorferry.tensor import Tensor, concat

if TYPE_CHECKING:
    import torch as pytorch


class QuantizedTensor(Tensor):
    """Integers that stand for (integer - zero_point) * scale, with one scale in all or one along `axis`."""

    kind = "quantized"

    def __init__(
        self, integers: Tensor, scales: list[float], zero_points: list[float], axis: int | None
    ) -> None:
        super().__init__(integers._view)
        if not len(scales) == len(zero_points) == (1 if axis is None else self.shape[self._axis(axis)]):
            raise InputError(f"a quantized tensor of shape {list(self.shape)} has {len(scales)} scales")
        self.integers = integers
        self.scales = scales
        self.zero_points = zero_points
        self.axis = axis

    @staticmethod
    def from_torch(tensor: Any) -> QuantizedTensor:
        integers = Tensor.from_array(tensor.int_repr())
        if "per_tensor" in str(tensor.qscheme()):
            return QuantizedTensor(integers, [tensor.q_scale()], [tensor.q_zero_point()], None)
        scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        return QuantizedTensor(integers, scales.tolist(), zero_points.tolist(), tensor.q_per_channel_axis())

    @property
    def _view(self) -> _core.View:
        raise InputError(
            "it is quantized, and its integers mean nothing without its scales; pass --dense for float32"
        )

    @property
    def _identity(self) -> Hashable:
        return id(self)

    @property
    def dtype(self) -> str:
        return "q" + self.integers.dtype

    def dense(self) -> Tensor:
        # Subtracting in float64 is exact for every integer type; PyTorch then multiplies in float32.
        def restore(integers: Tensor, index: int) -> Tensor:
            return (
                integers.cast("float64")
                .add(-self.zero_points[index])
                .cast("float32")
                .scale(self.scales[index])
            )

        if self.axis is None:
            return restore(self.integers, 0)
        channels = [restore(self.integers.narrow(self.axis, i, 1), i) for i in range(len(self.scales))]
        return concat(channels, self.axis) if channels else self.integers.cast("float32")

    def sha256(self) -> str | None:
        return self.integers.sha256()

    def parameters(self) -> tuple[Tensor, Tensor]:
        """The per-channel scales and zero points, in the dtypes that PyTorch keeps them in."""
        import struct

        whole = all(isinstance(point, int) for point in self.zero_points)
        layouts = [("d", "float64"), ("q", "int64")] if whole else [("f", "float32")] * 2
        scales, zero_points = (
            Tensor(
                _core.View(
                    _core.Span.copy(struct.pack(f"<{len(values)}{code}", *values)), dtype, [len(values)]
                )
            )
            for values, (code, dtype) in zip((self.scales, self.zero_points), layouts, strict=True)
        )
        return scales, zero_points

    def torch(self, device: str | pytorch.device | None = None) -> pytorch.Tensor:
        torch = interop.import_torch()
        integers = self.integers.torch()
        parameters: list[Any]
        if self.axis is None:
            make, parameters = torch._make_per_tensor_quantized_tensor, [self.scales[0], self.zero_points[0]]
        else:
            make = torch._make_per_channel_quantized_tensor
            parameters = [*(part.torch() for part in self.parameters()), self.axis]
        tensor: pytorch.Tensor = make(integers, *parameters).to(device or "cpu")
        return tensor
