"""Tensors that have a shape but no numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from tensorferry import _core, interop
from tensorferry.errors import InputError
from tensorferry.tensor import Tensor

if TYPE_CHECKING:
    import torch as pytorch
    from numpy.typing import NDArray


class Placeholder(Tensor):
    """A tensor whose dtype and shape are not those of any stored array."""

    refusal = ""

    def __init__(self, dtype: str, shape: Sequence[int]) -> None:
        super().__init__(
            _core.View(_core.Span.absent(16, self.refusal), dtype, tuple(shape), [0] * len(shape))
        )

    @property
    def _view(self) -> _core.View:
        raise InputError(self.refusal)

    @property
    def _identity(self) -> Hashable:
        return id(self)

    @property
    def nbytes(self) -> int:
        return 0

    def dense(self) -> Tensor:
        return self

    def sha256(self) -> str | None:
        return None


class MetaTensor(Placeholder):
    """PyTorch's tensor without data."""

    kind = "meta"
    refusal = "it is a meta tensor, which has a shape but no values; leave it out with --exclude"

    def _cast(self, dtype: str, tally: _core.CastTally | None) -> Tensor:
        return MetaTensor(dtype, self.shape)

    def torch(self, device: str | pytorch.device | None = None) -> pytorch.Tensor:
        torch = interop.import_torch()
        tensor: pytorch.Tensor = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="meta")
        return tensor


class NonNumericArray(Placeholder):
    """A NumPy array of strings, times or records."""

    kind = "non-numeric"
    refusal = (
        "it holds strings, times or records, which only npy and npz can store; leave it out with --exclude"
    )

    def __init__(self, descr: object, shape: Sequence[int], fortran_order: bool, data: _core.Span) -> None:
        super().__init__("uint8", shape)
        self.descr = descr
        self.fortran_order = fortran_order
        self.data = data

    @property
    def dtype(self) -> str:
        return str(self.descr)

    @property
    def nbytes(self) -> int:
        return self.data.size

    def numpy(self) -> NDArray[Any]:
        import numpy as np

        descr: Any = self.descr
        values = np.frombuffer(bytearray(self.data.read()), np.lib.format.descr_to_dtype(descr))
        return values.reshape(self.shape, order="F" if self.fortran_order else "C")
