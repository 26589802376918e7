"""Tensors that have a shape but no numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.tensors.encodings import Encoding, checked_shape
from tensorferry.tensors.exporting import import_torch

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


class Meta(Encoding):
    """PyTorch's tensor without data."""

    kind = "meta"
    nbytes = 0
    refusal = "it is a meta tensor, which has a shape but no values; leave it out with --exclude"

    def __init__(self, dtype: str, shape: Sequence[int]) -> None:
        self.dtype = dtype
        self.shape = checked_shape(dtype, shape)

    def decode(self) -> None:
        return None

    def cast(self, dtype: str, tally: _core.CastTally | None) -> Meta:
        return Meta(dtype, self.shape)

    def to_torch(self, device: str | int | torch.device | None) -> torch.Tensor:
        pytorch = import_torch()
        tensor: torch.Tensor = pytorch.empty(self.shape, dtype=getattr(pytorch, self.dtype), device="meta")
        return tensor


class NonNumeric(Encoding):
    """A NumPy array of strings, times or records. `descr` is NumPy's description of its dtype."""

    kind = "non-numeric"
    refusal = (
        "it holds strings, times or records, which only npy and npz can store; leave it out with --exclude"
    )

    def __init__(self, descr: Any, shape: Sequence[int], fortran_order: bool, data: _core.Span) -> None:
        self.dtype = str(descr)
        self.shape = checked_shape("uint8", shape)
        self.nbytes = data.size
        self.descr = descr
        self.fortran_order = fortran_order
        self.data = data

    def decode(self) -> None:
        return None

    def to_numpy(self) -> NDArray[Any]:
        import numpy as np

        values = np.frombuffer(bytearray(self.data.read()), np.lib.format.descr_to_dtype(self.descr))
        return values.reshape(self.shape, order="F" if self.fortran_order else "C")
