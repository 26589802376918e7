"""One array in NumPy's .npy layout, as a file or as a member of an .npz."""

from __future__ import annotations

import math
import re
from typing import Any

from tensorferry import _core, dtypes
from tensorferry.containers import arrays
from tensorferry.containers.unpickling import Unpickler
from tensorferry.errors import InputError
from tensorferry.formats import Target
from tensorferry.special import NonNumericArray
from tensorferry.tensor import Tensor, bytes_of

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 20


def read(span: _core.Span, unpickler: Unpickler) -> Any:
    """A tensor, or for an array of objects whatever its pickle holds."""
    import ast

    cursor = _core.Cursor(span)
    if not cursor.accept(MAGIC):
        raise InputError(f"{cursor.place}: this is not a NumPy array")
    major = cursor.take(2)[0]
    length = int.from_bytes(cursor.take(2 if major == 1 else 4), "little")
    text = cursor.take(min(length, _LONGEST_HEADER)).decode("utf-8" if major >= 3 else "latin-1", "replace")
    try:
        # Parsed as a literal and never evaluated. Python 2 put an L after its integers.
        header = ast.literal_eval(re.sub(r"(?<=\d)L(?=\s*[,)])", "", text.strip()))
        descr, fortran_order, shape = header["descr"], header["fortran_order"], tuple(header["shape"])
        if (
            not 1 <= major <= 3
            or length > _LONGEST_HEADER
            or not all(type(size) is int and size >= 0 for size in shape)
        ):
            raise ValueError
    except (ValueError, SyntaxError, TypeError, KeyError, MemoryError, RecursionError):
        raise InputError(f"{span.label}: the array header is damaged: {text[:100]!r}") from None
    if descr in ("|O", "|O8", "|O4"):
        _core.verify([span])
        return unpickler.load(cursor)
    size = math.prod(shape[:65]) * arrays.item_size(descr)
    return arrays.make_array(descr, shape, bool(fortran_order), cursor.span(min(size, (1 << 63) - 1)))


def lay_out(name: str, tensor: Tensor, target: Target) -> tuple[bytes, _core.View]:
    """The header and the data."""
    if isinstance(tensor, NonNumericArray):
        descr, fortran_order, values = tensor.descr, tensor.fortran_order, bytes_of(tensor.data)
    else:
        values = target.values(name, tensor, dtypes.NUMPY_CODES)
        code = dtypes.NUMPY_CODES[values.dtype]
        descr, fortran_order = arrays.byte_order(code) + code, False
    text = f"{{'descr': {descr!r}, 'fortran_order': {fortran_order}, 'shape': {tensor.shape}, }}".encode()
    major, width = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
    text += b" " * (-(len(MAGIC) + 2 + width + len(text) + 1) % 64) + b"\n"
    return MAGIC + bytes([major, 0]) + len(text).to_bytes(width, "little") + text, values
