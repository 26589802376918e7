"""The tensors that PyTorch holds in another form than Torch7, in both directions."""

from __future__ import annotations

from typing import NamedTuple

from tensorferry.errors import InputError
from tensorferry.formats.torch7.network.modules import BATCH_NORMS, CONVOLUTIONS, Module
from tensorferry.tensors.tensor import Tensor


class Layout(NamedTuple):
    """How PyTorch's tensor differs from the stored one.

    Attributes:
        form: "same"; "kernel" for a matrix that is reshaped; "frames" for one that is also transposed;
            or "inverse_std" for a running_std, which becomes a variance.
        kernel: The sizes of a convolution's kernel.
        eps: A batch norm's.
    """

    form: str = "same"
    kernel: tuple[int, ...] = ()
    eps: float = 0.0

    @staticmethod
    def of(module: Module, field: str, stored: Tensor) -> Layout:
        if field == "running_std" and module.kind in BATCH_NORMS:
            return Layout("inverse_std", eps=module.eps())
        axes = "HW" if module.kind in CONVOLUTIONS else _AXES.get(module.kind)
        if field != "weight" or stored.ndim != 2 or axes is None:
            return Layout()
        kernel = tuple(module.attributes().get(f"k{axis}", 0) for axis in axes)
        remainder = stored.shape[1]
        for size in kernel:
            if type(size) is not int or size < 1 or remainder % size:
                raise InputError(
                    f"the {module.node.class_name} at {module.path!r} has a weight of shape "
                    f"{list(stored.shape)}, which does not fit its kernel {list(kernel)}; --raw reads it as stored"
                )
            remainder //= size
        return Layout("frames" if axes == "W" else "kernel", kernel)

    @property
    def operation(self) -> str:
        return _OPERATIONS[self.form]

    def to_pytorch(self, stored: Tensor) -> Tensor:
        if self.form == "kernel":
            return stored.reshape(stored.shape[0], -1, *self.kernel)
        if self.form == "frames":
            return stored.reshape(stored.shape[0], *self.kernel, -1).transpose()
        return _variance(stored, self.eps) if self.form == "inverse_std" else stored


_AXES = {"TemporalConvolution": "W", "VolumetricConvolution": "THW"}
_OPERATIONS = {
    "same": "",
    "kernel": "reshape",
    "frames": "reshape, transpose",
    "inverse_std": "1 / running_std^2 - eps",
}


def inverse_std(variance: Tensor, eps: float, original: Tensor) -> Tensor:
    """The `running_std` for a variance. Where that is unchanged, the original is kept, as rounding would lose it."""
    import numpy as np

    wanted = variance.cast("float64").numpy()
    unchanged = wanted == _variance(original, eps).cast("float64").numpy()
    with np.errstate(all="ignore"):
        values = np.where(unchanged, original.numpy(), 1 / np.sqrt(wanted + eps))
    return Tensor.from_array(values).cast(variance.dtype, allow_overflow=True)


def _variance(inverse_std: Tensor, eps: float) -> Tensor:
    import numpy as np

    with np.errstate(all="ignore"):
        values = 1 / np.square(inverse_std.cast("float64").numpy()) - eps
    return Tensor.from_array(values).cast(inverse_std.dtype, allow_overflow=True)
