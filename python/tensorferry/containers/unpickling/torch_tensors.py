"""PyTorch's storages, and the functions that its pickles call to make tensors of them.

A storage is a one-dimensional `View` of all of a span. On its own in a checkpoint it becomes a tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Global
from tensorferry.checkpoint.tree import Size, TorchConstant
from tensorferry.containers.arrays import Unfinished
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, to_list, view_of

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
PLAIN_CLASSES = ("torch.Tensor", "torch.nn.parameter.Parameter", "torch.nn.parameter.Buffer")

_ALL_TYPES = {**STORAGE_TYPES, **QUANTIZED_STORAGE_TYPES, "Untyped": "uint8"}


def element_type(symbol: Any, suffix: str) -> str | None:
    """The dtype of a class like torch.FloatStorage or torch.cuda.HalfTensor."""
    is_torch = isinstance(symbol, Global) and symbol.module in ("torch", "torch.cuda", "torch.storage")
    if is_torch and symbol.name.endswith(suffix):
        return _ALL_TYPES.get(symbol.name.removesuffix(suffix))
    return None


def is_class(name: str) -> bool:
    """Whether a global is one of PyTorch's own classes of tensors and storages."""
    if not name.startswith("torch."):
        return False
    symbol = Global(*name.rsplit(".", 1))
    return name in PLAIN_CLASSES or bool(element_type(symbol, "Storage") or element_type(symbol, "Tensor"))


def storage_type(symbol: Any) -> str:
    dtype = element_type(symbol, "Storage")
    if dtype is None:
        shown = symbol if isinstance(symbol, Global) else "unknown"
        raise InputError(f"storages of type {shown} are not supported")
    return dtype


def make_storage(span: _core.Span, dtype: str, big_endian: bool = False) -> _core.View:
    view = _core.View(span, dtype, [span.size // dtypes.item_size(dtype)])
    return view.then("swap_bytes") if big_endian else view


def storage_window(storage: _core.View, offset: int, count: int) -> _core.View:
    """Part of a little-endian storage, as a storage. Files from 2017 have these."""
    size = dtypes.item_size(storage.dtype)
    return make_storage(storage.source.slice(offset * size, count * size), storage.dtype)


def make_tensor(
    storage: _core.View,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: str | None = None,
    flags: Any = None,
) -> Tensor:
    view = _core.View(storage.source, dtype or storage.dtype, shape, strides, offset)
    if storage.identity != make_storage(storage.source, storage.dtype).identity:  # It is big-endian.
        view = view.then("swap_bytes")
    # With these flags the stored bytes are not the values.
    if flags and flags.get("conj") and dtypes.kind(view.dtype) == "complex":
        view = view.then("conjugate")
    return Tensor(view.then("negate") if flags and flags.get("neg") else view)


def early_tensor(kind: Global, arguments: tuple[Any, ...]) -> Any:
    """In 2017 a tensor was created empty and then given its state, and so at times was a Parameter."""
    if (dtype := element_type(kind, "Tensor")) and not arguments:
        empty = Tensor.full([0], 0, dtype)
        return Unfinished(str(kind), lambda state: make_tensor(*state[:4]) if state[0] else empty)
    if kind.name == "Parameter":
        return arguments[0] if arguments else Unfinished(str(kind), lambda state: state[0])
    return None


def dtype_name(constant: Any) -> str:
    if not isinstance(constant, TorchConstant) or constant.name not in _core.dtypes:
        shown = constant.name if isinstance(constant, TorchConstant | Global) else "?"
        raise InputError(f"the dtype {shown} is not supported")
    return constant.name


def _rebuild_v2(storage: _core.View, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return make_tensor(storage, offset, shape, strides, flags=rest[2] if len(rest) > 2 else None)


def _rebuild_v3(storage: _core.View, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return make_tensor(
        storage, offset, shape, strides, dtype_name(rest[2]), rest[3] if len(rest) > 3 else None
    )


def _quantized(storage: _core.View, offset: int, shape: Any, strides: Any, scheme: Any, *rest: Any) -> Tensor:
    from tensorferry.tensors.encodings.quantized import Quantized

    integers = view_of(make_tensor(storage, offset, shape, strides))
    if integers.dtype not in QUANTIZED_STORAGE_TYPES.values():
        raise TypeError(f"a quantized tensor is stored as {integers.dtype}")
    if len(scheme) == 3:
        return Tensor(Quantized(integers, [float(scheme[1])], [int(scheme[2])], None))
    return Tensor(Quantized(integers, _numbers(scheme[1]), _numbers(scheme[2]), int(scheme[3])))


def _sparse(layout: Any, data: Sequence[Any]) -> Tensor:
    from tensorferry.tensors.encodings.sparse import Sparse

    name = layout.name if isinstance(layout, Global) else layout.removeprefix("torch.")
    count = 2 if name == "sparse_coo" else 3
    if not all(isinstance(part, Tensor) for part in data[:count]):
        raise TypeError("a sparse tensor is not made of tensors")
    parts = [view_of(part) for part in data[:count]]
    return Tensor(Sparse(name, parts, data[count], coalesced=any(data[count + 1 :])))


def _meta(dtype: Any, shape: Any, *rest: Any) -> Tensor:
    from tensorferry.tensors.encodings.valueless import Meta

    return Tensor(Meta(dtype_name(dtype), shape))


def _nested(buffer: Tensor, sizes: Tensor, strides: Tensor, offsets: Tensor) -> list[Tensor]:
    storage = make_storage(view_of(buffer).values(), buffer.dtype)
    return [
        make_tensor(storage, offset, _numbers(sizes[i]), _numbers(strides[i]))
        for i, offset in enumerate(_numbers(offsets))
    ]


def _numbers(values: Any) -> list[Any]:
    """A small tensor, or a list of numbers, as a flat list."""
    if not isinstance(values, Tensor):
        return [value if type(value) is int else float(value) for value in values]
    _core.Limit("objects").check(values.size, "a list of sizes or scales")
    return to_list(values)


def _on_device(data: Tensor, dtype: Any, *rest: Any) -> Tensor:
    return data.cast(dtype_name(dtype))


def _first(value: Any, *rest: Any) -> Any:
    return value


_UTILITIES: dict[str, Callable[..., Any]] = {
    "_rebuild_tensor": _rebuild_v2,
    "_rebuild_tensor_v2": _rebuild_v2,
    "_rebuild_tensor_v3": _rebuild_v3,
    "_rebuild_parameter": _first,
    "_rebuild_qtensor": _quantized,
    "_rebuild_sparse_tensor": _sparse,
    "_rebuild_sparse_csr_tensor": _sparse,
    "_rebuild_meta_tensor_no_storage": _meta,
    "_rebuild_nested_tensor": _nested,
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
