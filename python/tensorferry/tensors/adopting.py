"""Taking over the memory of NumPy's and PyTorch's arrays, without a copy where that is possible."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors import devices, dtypes
from tensorferry.tensors.encodings import Encoding
from tensorferry.tensors.encodings.quantized import Quantized
from tensorferry.tensors.encodings.sparse import Sparse
from tensorferry.tensors.encodings.valueless import Meta, NonNumeric

if TYPE_CHECKING:
    from numpy.typing import NDArray


def adopt(array: Any) -> _core.View | Encoding:
    """What a tensor holds for a PyTorch tensor, or for anything that NumPy can make an array of."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return _adopt_torch(array.detach())
    import numpy as np

    return _adopt_numpy(np.asarray(array))


def _adopt_numpy(array: NDArray[Any]) -> _core.View | Encoding:
    name = array.dtype.name
    if name not in _core.dtypes:
        if array.dtype.hasobject:
            raise InputError("an array of Python objects is not a tensor; save its items as a list")
        descr = array.dtype.descr if array.dtype.names else array.dtype.str
        return NonNumeric(descr, array.shape, False, _core.Span.copy(array.tobytes()))
    if any(stride % array.itemsize for stride in array.strides):
        array = array.copy()
    strides = [stride // array.itemsize for stride in array.strides]
    view = _borrow(array, array.ctypes.data, name, array.shape, strides, array.flags.writeable)
    return view if array.dtype.isnative else view.then("swap_bytes")


def _adopt_torch(tensor: Any) -> _core.View | Encoding:
    if tensor.is_meta:
        return Meta(dtypes.named(tensor.dtype), tensor.shape)
    if tensor.is_nested or tensor.is_mkldnn:
        raise InputError("it is a nested or MKL-DNN tensor; save its unbind() or to_dense() instead")
    is_strided = str(tensor.layout) == "torch.strided"
    if tensor.is_cuda and is_strided and not tensor.is_quantized:
        return devices.view_on_gpu(sys.modules["torch"], _as_stored(tensor), dtypes.named(tensor.dtype))
    tensor = tensor.cpu()
    if tensor.is_quantized:
        return _adopt_quantized(tensor)
    return _adopt_strided(tensor) if is_strided else _adopt_sparse(tensor)


def _as_stored(tensor: Any) -> Any:
    """An equal tensor whose memory holds its values. A wrapper's or a freed one's starts at address 0."""
    if tensor.numel() and tensor.data_ptr() == tensor.storage_offset() * tensor.element_size():
        raise InputError(
            f"this {type(tensor).__name__} has no values of its own; gather or dequantise it first, "
            "such as with a DTensor's full_tensor()"
        )
    return tensor.resolve_conj().resolve_neg()


def _adopt_strided(tensor: Any) -> _core.View:
    tensor = _as_stored(tensor)
    return _borrow(tensor, tensor.data_ptr(), dtypes.named(tensor.dtype), tensor.shape, tensor.stride(), True)


def _adopt_quantized(tensor: Any) -> Quantized:
    integers = _adopt_strided(tensor.int_repr())
    if str(tensor.dtype) != f"torch.q{integers.dtype}":
        raise InputError(f"the packed type {tensor.dtype} is not supported; save its dequantize() instead")
    if "per_tensor" in str(tensor.qscheme()):
        return Quantized(integers, [tensor.q_scale()], [tensor.q_zero_point()], None)
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return Quantized(integers, scales.tolist(), zero_points.tolist(), tensor.q_per_channel_axis())


def _adopt_sparse(tensor: Any) -> Sparse:
    layout = str(tensor.layout).removeprefix("torch.")
    if layout == "sparse_coo":
        parts = [tensor._indices(), tensor._values()]
    elif layout.endswith("r"):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    else:
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    coalesced = layout == "sparse_coo" and tensor.is_coalesced()
    return Sparse(layout, [_adopt_strided(part) for part in parts], tensor.shape, coalesced)


def _borrow(owner: object, address: int, dtype: str, shape: Any, strides: Any, writable: bool) -> _core.View:
    reaches = (
        [0] if 0 in shape else [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    )
    before = -sum(reach for reach in reaches if reach < 0)
    size = dtypes.item_size(dtype)
    span = _core.Span.borrow(owner, address - before * size, (sum(map(abs, reaches)) + 1) * size, writable)
    return _core.View(span, dtype, tuple(shape), tuple(strides), before)
