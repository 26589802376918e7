"""Naming GPUs, and moving values to and from PyTorch's memory on them."""

from __future__ import annotations

import re
import warnings
from types import ModuleType
from typing import Any

from tensorferry import _core
from tensorferry.errors import UsageError


def spelling_of(device: object) -> str:
    """A device as PyTorch spells it. None is the CPU, and as in PyTorch a number is that GPU."""
    if device is None:
        return "cpu"
    return f"cuda:{device}" if isinstance(device, int) else str(device)


def gpu_number(device: object) -> int | None:
    """Which GPU `--device` names, after checking that it can be used, or None for the CPU."""
    if spelling_of(device) == "cpu":
        return None
    found = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", spelling_of(device))
    if found is None:
        raise UsageError(f"the device must be cpu, cuda, or a GPU such as cuda:1, not {device!r}")
    _core.require_cuda(int(found[1] or 0))
    return int(found[1] or 0)


def torch_device(torch: ModuleType, device: object) -> Any:
    """PyTorch's object for a device, after checking that it can be used."""
    try:
        place = torch.device(spelling_of(device))
    except RuntimeError as error:
        raise UsageError(f"{device!r} is not a device: {error}") from None
    if place.type == "cuda" and not torch.cuda.is_available():
        raise UsageError(f"device {str(place)!r} was asked for, but this PyTorch has no usable GPU")
    return place


def can_upload(torch: ModuleType) -> bool:
    """Whether our CUDA path can fill PyTorch's GPU tensors. If it is built and cannot, this warns why."""
    if not _core.cuda_built():
        return False
    problem = "this PyTorch is for AMD's GPUs" if torch.version.hip else _core.cuda_problem()
    if problem:
        message = f"tensorferry cannot use its CUDA path, so the CPU computes and PyTorch uploads: {problem}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return not problem


def upload(torch: ModuleType, view: _core.View, dtype: Any, place: Any) -> Any:
    """Compute the values into a new tensor on a GPU, which PyTorch's allocator owns."""
    tensor = torch.empty(view.shape, dtype=dtype, device=place)
    # The allocator hands out memory that work queued on the current stream may still be using.
    torch.cuda.current_stream(tensor.device).synchronize()
    _core.upload(view, tensor.device.index, tensor.data_ptr())
    return tensor


def view_on_gpu(torch: ModuleType, tensor: Any, dtype: str) -> _core.View:
    """A view of a GPU tensor that copies to the host only the piece that is being read."""
    storage = tensor.untyped_storage()
    stored = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
    torch.cuda.synchronize(tensor.device)  # Other threads will read it, on other streams.

    def fill(offset: int, piece: memoryview) -> None:
        torch.frombuffer(piece, dtype=torch.uint8).copy_(stored[offset : offset + len(piece)])

    span = _core.device_span(fill, storage.data_ptr(), storage.nbytes())
    return _core.View(span, dtype, tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset())
