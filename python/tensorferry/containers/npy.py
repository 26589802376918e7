"""One array in NumPy's .npy layout, as a file or as a member of an .npz."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from tensorferry import _core
from tensorferry.containers import arrays
from tensorferry.containers.zips import Archive
from tensorferry.errors import InputError, about
from tensorferry.plugin import Target
from tensorferry.tensors import dtypes
from tensorferry.tensors.encodings.valueless import NonNumeric
from tensorferry.tensors.tensor import Tensor, bytes_of, encoding_of

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 20

LoadPickle = Callable[[_core.Cursor], Any]


def read(cursor: _core.Cursor, load_pickle: LoadPickle) -> Any:
    """A tensor, or for an array of objects whatever its pickle holds. The cursor is left after it."""
    import ast

    place = cursor.place
    if not cursor.accept(MAGIC):
        raise InputError(f"{place}: this is not a NumPy array")
    major = cursor.take(2)[0]
    length = int.from_bytes(cursor.take(2 if major == 1 else 4), "little")
    text = cursor.take(min(length, _LONGEST_HEADER)).decode("utf-8" if major >= 3 else "latin-1", "replace")
    try:
        # Parsed as a literal and never evaluated. Python 2 put an L after its integers.
        header = ast.literal_eval(re.sub(r"(?<=\d)L(?=\s*[,)])", "", text.strip()))
        descr, fortran_order, shape = header["descr"], header["fortran_order"], tuple(header["shape"])
        is_shape = all(type(size) is int and 0 <= size < 1 << 63 for size in shape)
        if not 1 <= major <= 3 or length > _LONGEST_HEADER or not is_shape:
            raise ValueError
        size = None if arrays.holds_objects(descr) else math.prod(shape[:65]) * arrays.item_size(descr)
    except (ValueError, SyntaxError, TypeError, LookupError, ArithmeticError, MemoryError, RecursionError):
        raise InputError(f"{place}: the array header is damaged: {text[:100]!r}") from None
    if size is None:
        return load_pickle(cursor)
    return arrays.make_array(descr, shape, bool(fortran_order), cursor.span(max(min(size, 1 << 62), -1)))


def read_members(archive: Archive, load_pickle: LoadPickle) -> dict[str, Any]:
    """The arrays of an .npz file, by name. Other members are passed over."""
    members = {}
    for name in archive.ending_with(".npy"):

        def load_checked(cursor: _core.Cursor, name: str = name) -> Any:
            archive.verified(name)
            return load_pickle(cursor)

        with about(f"member {name!r}"):
            cursor = _core.Cursor(archive[name])
            members[name[: -len(".npy")]] = read(cursor, load_checked)
            expect_end(cursor)
    if {"format", "shape", "data"} <= members.keys():
        from tensorferry.containers import scipy_sparse

        return scipy_sparse.read_saved(members)
    return members


def expect_end(cursor: _core.Cursor) -> None:
    if cursor.remaining:
        raise InputError(
            f"{cursor.place}: {cursor.remaining} bytes follow the array that the header describes; "
            "its shape or its type may be damaged"
        )


def lay_out(name: str, tensor: Tensor, target: Target) -> tuple[bytes, _core.View]:
    """The header of an array, and the values that follow it."""
    if isinstance(encoding := encoding_of(tensor), NonNumeric):
        descr, fortran_order, values = encoding.descr, encoding.fortran_order, bytes_of(encoding.data)
    else:
        values = target.values(name, tensor, dtypes.NUMPY_CODES)
        code = dtypes.NUMPY_CODES[values.dtype]
        descr, fortran_order = arrays.byte_order(code) + code, False
    text = f"{{'descr': {descr!r}, 'fortran_order': {fortran_order}, 'shape': {tensor.shape}, }}".encode()
    major, width = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
    text += b" " * (-(len(MAGIC) + 2 + width + len(text) + 1) % 64) + b"\n"
    return MAGIC + bytes([major, 0]) + len(text).to_bytes(width, "little") + text, values
