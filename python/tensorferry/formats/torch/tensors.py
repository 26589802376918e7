"""PyTorch's storages, and the functions that its pickles call to make tensors of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorferry import _core, dtypes
from tensorferry.errors import InputError
from tensorferry.objects import Global, Object
from tensorferry.tensor import Tensor, to_list
from tensorferry.tree import Size, TorchConstant

STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
QUANTIZED_STORAGE_TYPES = {"QInt8": "int8", "QUInt8": "uint8", "QInt32": "int32"}
_ALL_TYPES = {**STORAGE_TYPES, **QUANTIZED_STORAGE_TYPES, "Untyped": "uint8"}


def element_type(symbol: Any, suffix: str) -> str | None:
    """The dtype of a class like torch.FloatStorage or torch.cuda.HalfTensor."""
    if (
        isinstance(symbol, Global)
        and symbol.module in ("torch", "torch.cuda", "torch.storage")
        and symbol.name.endswith(suffix)
    ):
        return _ALL_TYPES.get(symbol.name.removesuffix(suffix))
    return None


def storage_type(symbol: Any) -> str:
    dtype = element_type(symbol, "Storage")
    if dtype is None:
        raise InputError(
            f"storages of type {symbol if isinstance(symbol, Global) else 'unknown'} are not supported"
        )
    return dtype


class Storage(Tensor):
    """Raw elements. On its own in a checkpoint, a storage is a one-dimensional tensor."""

    __slots__ = ("_big_endian", "_span")

    def __init__(self, span: _core.Span, dtype: str, big_endian: bool = False) -> None:
        self._span, self._big_endian = span, big_endian
        view = _core.View(span, dtype, [span.size // dtypes.item_size(dtype)])
        super().__init__(view.then("swap_bytes") if big_endian else view)

    def window(self, offset: int, count: int) -> Storage:
        size = dtypes.item_size(self.dtype)
        return Storage(self._span.slice(offset * size, count * size), self.dtype, self._big_endian)

    def tensor(
        self,
        offset: int,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: str | None = None,
        flags: Any = None,
    ) -> Tensor:
        view = _core.View(self._span, dtype or self.dtype, shape, strides, offset)
        if self._big_endian:
            view = view.then("swap_bytes")
        # With these flags the stored bytes are not the values.
        if flags and flags.get("conj") and dtypes.kind(view.dtype) == "complex":
            view = view.then("conjugate")
        return Tensor(view.then("negate") if flags and flags.get("neg") else view)


def _v2(storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return storage.tensor(offset, shape, strides, flags=rest[2] if len(rest) > 2 else None)


def _v3(storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return storage.tensor(offset, shape, strides, _dtype(rest[2]), rest[3] if len(rest) > 3 else None)


def _dtype(constant: Any) -> str:
    if not isinstance(constant, TorchConstant) or constant.name not in _core.dtypes:
        raise InputError(
            f"the dtype {constant.name if isinstance(constant, TorchConstant | Global) else '?'} is not supported"
        )
    return constant.name


def numbers(values: Any) -> list[Any]:
    """A small tensor, or a list of numbers, as a flat list."""
    if not isinstance(values, Tensor):
        return [value if type(value) is int else float(value) for value in values]
    _core.Limit("objects").check(values.size, "a list of sizes or scales")
    return to_list(values)


def _quantized(storage: Storage, offset: int, shape: Any, strides: Any, scheme: Any, *rest: Any) -> Tensor:
    from tensorferry.special import QuantizedTensor

    integers = storage.tensor(offset, shape, strides)
    if integers.dtype not in QUANTIZED_STORAGE_TYPES.values():
        raise TypeError(f"a quantized tensor is stored as {integers.dtype}")
    if len(scheme) == 3:
        return QuantizedTensor(integers, [float(scheme[1])], [int(scheme[2])], None)
    return QuantizedTensor(integers, numbers(scheme[1]), numbers(scheme[2]), int(scheme[3]))


def _sparse(layout: Any, data: Sequence[Any]) -> Tensor:
    from tensorferry.special import SparseTensor

    name = layout.name if isinstance(layout, Global) else layout.removeprefix("torch.")
    count = 2 if name == "sparse_coo" else 3
    if not all(type(part) is Tensor for part in data[:count]):
        raise TypeError("a sparse tensor is not made of tensors")
    return SparseTensor(name, data[:count], data[count], coalesced=any(data[count + 1 :]))


def _meta(dtype: Any, shape: Any, *rest: Any) -> Tensor:
    from tensorferry.special import MetaTensor

    return MetaTensor(_dtype(dtype), shape)


def _nested(buffer: Tensor, sizes: Tensor, strides: Tensor, offsets: Tensor) -> list[Tensor]:
    storage = Storage(buffer._view.values(), buffer.dtype)
    return [
        storage.tensor(offset, numbers(sizes[i]), numbers(strides[i]))
        for i, offset in enumerate(numbers(offsets))
    ]


def _on_device(data: Tensor, dtype: Any, *rest: Any) -> Tensor:
    return data.cast(_dtype(dtype))


def _first(value: Any, *rest: Any) -> Any:
    return value


_UTILITIES: dict[str, Callable[..., Any]] = {
    "_rebuild_tensor": _v2,
    "_rebuild_tensor_v2": _v2,
    "_rebuild_tensor_v3": _v3,
    "_rebuild_parameter": _first,
    "_rebuild_parameter_with_state": _first,
    "_rebuild_qtensor": _quantized,
    "_rebuild_sparse_tensor": _sparse,
    "_rebuild_sparse_csr_tensor": _sparse,
    "_rebuild_meta_tensor_no_storage": _meta,
    "_rebuild_nested_tensor": _nested,
    "_rebuild_wrapper_subclass": lambda kind, *rest: Object(kind),
    "_rebuild_device_tensor_from_cpu_tensor": _on_device,
    "_rebuild_device_tensor_from_numpy": _on_device,
    "_rebuild_xla_tensor": _on_device,
}
_SCRIPT_WRAPPERS = (
    "build_intlist",
    "build_doublelist",
    "build_boollist",
    "build_tensorlist",
    "restore_type_tag",
)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"torch._utils.{name}": function for name, function in _UTILITIES.items()},
    **{f"torch.jit._pickle.{name}": _first for name in _SCRIPT_WRAPPERS},
    "torch.Size": lambda sizes: Size(map(int, sizes[:1000])),
    "torch.device": lambda *arguments: TorchConstant.checked("device", arguments),
    "torch.serialization._get_layout": _first,
    "torch.nn.backends.thnn._get_thnn_function_backend": lambda: None,
}
