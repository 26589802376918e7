"""Handing values to NumPy and PyTorch. Each of those is imported only when it is asked for."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError, UsageError
from tensorferry.tensors import devices, dtypes

if TYPE_CHECKING:
    import torch as pytorch
    from numpy.typing import NDArray

_SAME_SIZE_INTEGER = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise UsageError("this needs PyTorch: install the [torch] extra, or use NumPy instead") from error
    return torch


def to_numpy(view: _core.View) -> NDArray[Any]:
    import numpy as np

    dtype = dtypes.NUMPY_CODES.get(view.dtype)
    if dtype is None and dtypes.kind(view.dtype) != "float":
        raise InputError(f"NumPy has no {view.dtype}; use .torch(), or .view() it as an integer type")
    if dtype is None:
        import ml_dtypes

        dtype = getattr(ml_dtypes, view.dtype)
    array: NDArray[Any] = np.asarray(memoryview(_core.export(view, False))).view(dtype)
    return array


def to_torch(view: _core.View, device: str | int | pytorch.device | None) -> pytorch.Tensor:
    torch = import_torch()
    dtype = getattr(torch, view.dtype, None)
    if dtype is None:
        raise InputError(f"PyTorch has no {view.dtype}; .view() it as the dtype that it really is")
    place = devices.torch_device(torch, device)
    if place.type == "cuda" and view.count and devices.can_upload(torch):
        uploaded: pytorch.Tensor = devices.upload(torch, view, dtype, place)
        return uploaded
    # Not every release takes the rarer dtypes through DLPack, so those travel as integers.
    rare = view.dtype not in dtypes.NUMPY_CODES and view.dtype != "bfloat16"
    if rare:
        view = view.then("reinterpret", _SAME_SIZE_INTEGER[dtypes.item_size(view.dtype)])
    tensor: pytorch.Tensor = torch.from_dlpack(_core.export(view, False).dlpack(False)).to(place)
    return tensor.view(dtype) if rare else tensor
