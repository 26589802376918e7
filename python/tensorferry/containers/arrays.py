"""NumPy's array descriptions, as they stand in .npy headers and in pickles. NumPy itself is not needed."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Blob, Global, Object
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes
from tensorferry.tensors.encodings.valueless import NonNumeric
from tensorferry.tensors.tensor import Tensor, encoding_of

ML_DTYPES = {
    f"ml_dtypes.{name}": name for name in _core.dtypes if name == "bfloat16" or name.startswith("float8")
}
CLASSES = frozenset(
    {"numpy.ndarray", "numpy.matrix", "numpy.ma.MaskedArray", "numpy.ma.core.MaskedArray", *ML_DTYPES}
)
STRUCT_CODES = {
    "b1": "?",
    "i1": "b",
    "u1": "B",
    "i2": "h",
    "u2": "H",
    "i4": "i",
    "u4": "I",
    "i8": "q",
    "u8": "Q",
}
STRUCT_CODES |= {"f2": "e", "f4": "f", "f8": "d", "c8": "2f", "c16": "2d"}
_MACHINE_FORMATS = dict(
    enumerate(
        [
            "|u1",
            "|i1",
            *(o + c for c in ("u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "u2", "U1") for o in "<>"),
        ]
    )
)


def byte_order(code: str) -> str:
    """The mark that little-endian data gets before a type code like 'f4'."""
    return "|" if code[0] == "V" or code[1:] == "1" else "<"


def item_size(descr: Any) -> int:
    """The size of an element, for a type string like '<f4' or a list of fields."""
    if holds_objects(descr) and not isinstance(descr, list):
        return 8
    if isinstance(descr, list):
        return sum(
            item_size(field[1]) * math.prod(map(int, field[2] if len(field) > 2 else ())) for field in descr
        )
    if descr[1:] in ML_DTYPES.values():
        return dtypes.item_size(descr[1:])
    match = re.fullmatch(r"[<>=|]?([biufcSUVMm])(\d+)(\[\w+\])?", descr)
    if not match or (
        match[1] in "biufc" and match[1] + match[2] not in dtypes.FROM_NUMPY_CODE and descr[1:] != "f1"
    ):
        raise InputError(
            f"NumPy's type {descr!r} is not supported (long doubles differ from one platform to the next)"
        )
    return int(match[2]) * (4 if match[1] == "U" else 1)


def holds_objects(descr: Any) -> bool:
    """Whether arrays of this type are stored as a pickle."""
    if isinstance(descr, list):
        return any(holds_objects(field[1]) for field in descr)
    return descr in ("|O", "|O8", "|O4")


def text_of(strings: Tensor) -> str:
    """The start of an array of ASCII strings."""
    encoding = encoding_of(strings)
    data = encoding.data.read(0, 256) if isinstance(encoding, NonNumeric) else b""
    return data.replace(b"\0", b"").decode("ascii", "replace")


def make_array(descr: Any, shape: Sequence[int], fortran_order: bool, data: _core.Span) -> Tensor:
    """The tensor whose elements, of the NumPy type `descr`, are all of `data`."""
    size = math.prod(int(n) for n in shape[:65]) * item_size(descr)
    if data.size != size or holds_objects(descr):
        raise InputError(
            f"an array of type {descr!r} and shape {list(shape)} takes {size} bytes but has {data.size}"
        )
    code = descr.lstrip("<>=|") if isinstance(descr, str) else ""
    # ml_dtypes saves float8_e5m2 as a one-byte float, which NumPy itself cannot load.
    dtype = code if code in ML_DTYPES.values() else {**dtypes.FROM_NUMPY_CODE, "f1": "float8_e5m2"}.get(code)
    if dtype is None:
        return Tensor(NonNumeric(descr, shape, fortran_order, data))
    view = _core.View(data, dtype, shape[::-1] if fortran_order else shape)
    tensor = Tensor(view.then("swap_bytes") if descr[0] == ">" else view)
    return tensor.T if fortran_order else tensor


def as_span(data: Any) -> _core.Span:
    """The bytes of a pickled string. A Python 2 string that was read as text is encoded again."""
    if isinstance(data, Blob):
        return data.span
    if not isinstance(data, str | bytes | bytearray):
        raise TypeError(f"array data is a {type(data).__name__}")
    return _core.Span.copy(data.encode() if isinstance(data, str) else bytes(data))


class Unfinished(Object):
    """Something that a pickle creates empty, and that its state then turns into a value."""

    __slots__ = ("finish",)

    def __init__(self, name: str, finish: Callable[[Any], Any]) -> None:
        super().__init__(name)
        self.finish = finish


def _dtype(code: Any, *flags: Any) -> Unfinished:
    def finish(state: tuple[Any, ...]) -> Object:
        order, subarray, names, fields = state[1:5]
        descr: Any = order + (ML_DTYPES[str(code)] if isinstance(code, Global) else code)
        if subarray:
            descr = (subarray[0].state, subarray[1])
        elif names:
            descr = _record_fields(names, fields, state[5])
        elif descr[1] in "Mm":
            unit, count = state[8][1][:2]
            descr += f"[{count if count != 1 else ''}{as_span(unit).read().decode()}]".replace(
                "[generic]", ""
            )
        return Object("numpy.dtype", state=descr)

    return Unfinished("numpy.dtype", finish)


def _record_fields(names: Sequence[str], fields: dict[str, Any], size: int) -> list[Any]:
    """The fields of a record type as an .npy header lists them, with the gaps between them as padding."""
    descr: list[Any] = []
    reached = 0
    for name in names:
        kind, offset = fields[name][0].state, fields[name][1]
        descr += [("", f"|V{offset - reached}")] if offset > reached else []
        descr.append((name, *kind) if isinstance(kind, tuple) else (name, kind))
        reached = offset + item_size(descr[-1:])
    return descr + ([("", f"|V{size - reached}")] if size > reached else [])


def _reconstruct(*arguments: Any) -> Unfinished:
    def finish(state: tuple[Any, ...]) -> Any:
        shape, dtype, fortran_order, data = state[-4:]
        if not isinstance(data, list):
            return make_array(dtype.state, shape, bool(fortran_order), as_span(data))
        # An array of objects is nested lists, and with no dimensions its one element.
        for size in shape[:0:-1]:
            data = [data[start : start + size] for start in range(0, len(data), max(size, 1))]
        return data if shape else data[0]

    return Unfinished("numpy.ndarray", finish)


def _masked(*arguments: Any) -> Unfinished:
    def finish(state: tuple[Any, ...]) -> dict[str, Any]:
        _, shape, dtype, fortran_order, data, mask, _ = state
        values = _reconstruct().finish((shape, dtype, fortran_order, data))
        flags = as_span(mask)
        # Records have a flag per field.
        mask_shape = [flags.size] if isinstance(dtype.state, list) else shape
        return {"data": values, "mask": make_array("|b1", mask_shape, bool(fortran_order), flags)}

    return Unfinished("numpy.ma.MaskedArray", finish)


def _standard_array(kind: Any, letter: str, machine_format: int, data: Any) -> Tensor:
    """An `array.array` of Python's own, as protocols from 3 on spell it."""
    descr, span = _MACHINE_FORMATS[machine_format], as_span(data)
    return make_array(descr, [span.size // item_size(descr)], False, span)


def _listed_array(letter: str, values: Any = ()) -> Any:
    """The same as earlier protocols spell it, with a list of its values."""
    if len(letter) != 1 or letter not in "bBhHiIlLqQfd" or not isinstance(values, list | tuple):
        return values
    import array

    data = array.array(letter, values).tobytes()
    code = ("f" if letter in "fd" else "u" if letter.isupper() else "i") + str(struct.calcsize(letter))
    return make_array(f"<{code}", [len(values)], False, _core.Span.copy(data))


def _from_buffer(data: Any, dtype: Object, shape: Sequence[int], order: str, axes: Any = None) -> Tensor:
    tensor = make_array(dtype.state, shape, order == "F", as_span(data))
    return tensor.permute(axes) if order == "K" and axes else tensor


def _scalar(dtype: Object, data: Any) -> Any:
    # A record stays bytes, unless it has objects and so is given as an array.
    if isinstance(dtype.state, list):
        return data
    order, code = dtype.state[0], dtype.state[1:]
    raw = as_span(data).read() if code[0] != "O" else data
    if code in STRUCT_CODES and len(raw) == item_size(dtype.state):
        parts = struct.unpack((">" if order == ">" else "<") + STRUCT_CODES[code], raw)
        return complex(*parts) if len(parts) == 2 else parts[0]
    if code in ML_DTYPES.values():
        return struct.unpack(
            "<d", make_array(dtype.state, (), False, as_span(raw)).cast("float64").tobytes()
        )[0]
    return raw.decode("utf-32-be" if order == ">" else "utf-32-le").rstrip("\0") if code[0] == "U" else raw


PICKLE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "array.array": _listed_array,
    "array._array_reconstructor": _standard_array,
    "numpy.dtype": _dtype,
    "numpy.ma.core._mareconstruct": _masked,
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}
