"""Tensors to and from NumPy and PyTorch. Each of those is imported only when it is asked for."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorferry import _core, dtypes
from tensorferry.errors import InputError, UsageError
from tensorferry.tensor import Tensor
from tensorferry.tree import Size, TorchConstant, children, rebuilt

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


def to_torch(view: _core.View, device: str | pytorch.device | None) -> pytorch.Tensor:
    torch = import_torch()
    dtype = getattr(torch, view.dtype, None)
    if dtype is None:
        raise InputError(f"PyTorch has no {view.dtype}; .view() it as the dtype that it really is")
    place = torch.device(device or "cpu")
    if place.type == "cuda" and not torch.cuda.is_available():
        raise UsageError(f"device {str(place)!r} was asked for, but this PyTorch has no usable GPU")
    # Not every release takes the rarer dtypes through DLPack, so those travel as integers.
    rare = view.dtype not in dtypes.NUMPY_CODES and view.dtype != "bfloat16"
    if rare:
        view = view.then("reinterpret", _SAME_SIZE_INTEGER[dtypes.item_size(view.dtype)])
    if place.type == "cuda" and _core.cuda_devices() and view.count:
        array = _core.upload(view, torch.cuda.current_device() if place.index is None else place.index)
    else:
        array = _core.export(view, False)
    tensor: pytorch.Tensor = torch.from_dlpack(array.dlpack(False)).to(place)
    return tensor.view(dtype) if rare else tensor


def torch_copy(tensor: Tensor) -> pytorch.Tensor:
    """For a module, whose parameters must not depend on the file."""
    return tensor.torch().clone(memory_format=import_torch().contiguous_format)


def with_torch_values(node: Any) -> Any:
    """The tree with PyTorch's own sizes, dtypes and devices in place of our stand-ins."""
    torch = import_torch()
    if isinstance(node, Size):
        return torch.Size(node)
    if isinstance(node, TorchConstant):
        value = getattr(torch, node.name)
        try:
            return value if node.arguments is None else value(*node.arguments)
        except (RuntimeError, TypeError):  # a device that this PyTorch does not know
            return ":".join(map(str, node.arguments or ()))
    items = [(key, with_torch_values(value)) for key, value in children(node)]
    return rebuilt(node, items) if items else node


def is_array(value: object) -> bool:
    """A framework that has not been imported cannot have made the value."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    return bool((torch and isinstance(value, torch.Tensor)) or (numpy and isinstance(value, numpy.ndarray)))


def adopt(array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return _adopt_torch(array.detach())
    import numpy as np

    return _adopt_numpy(np.asarray(array))


def _adopt_numpy(array: NDArray[Any]) -> Tensor:
    name = array.dtype.name
    if name not in _core.dtypes:
        if array.dtype.hasobject:
            raise InputError("an array of Python objects is not a tensor; save its items as a list")
        from tensorferry.special import NonNumericArray

        descr = array.dtype.descr if array.dtype.names else array.dtype.str
        return NonNumericArray(descr, array.shape, False, _core.Span.copy(array.tobytes()))
    if any(stride % array.itemsize for stride in array.strides):
        array = array.copy()
    strides = [stride // array.itemsize for stride in array.strides]
    view = _borrow(array, array.ctypes.data, name, array.shape, strides, array.flags.writeable)
    return Tensor(view if array.dtype.isnative else view.then("swap_bytes"))


def _adopt_torch(tensor: pytorch.Tensor) -> Tensor:
    from tensorferry import special

    if tensor.is_meta:
        return special.MetaTensor(dtypes.named(tensor.dtype), tensor.shape)
    tensor = tensor.cpu()
    if tensor.is_quantized:
        return special.QuantizedTensor.from_torch(tensor)
    if str(tensor.layout) != "torch.strided":
        return special.SparseTensor.from_torch(tensor)
    tensor = tensor.resolve_conj().resolve_neg()
    return Tensor(
        _borrow(tensor, tensor.data_ptr(), dtypes.named(tensor.dtype), tensor.shape, tensor.stride(), True)
    )


def _borrow(owner: object, address: int, dtype: str, shape: Any, strides: Any, writable: bool) -> _core.View:
    reaches = (
        [0] if 0 in shape else [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    )
    before = -sum(reach for reach in reaches if reach < 0)
    size = dtypes.item_size(dtype)
    span = _core.Span.borrow(owner, address - before * size, (sum(map(abs, reaches)) + 1) * size, writable)
    return _core.View(span, dtype, tuple(shape), tuple(strides), before)
