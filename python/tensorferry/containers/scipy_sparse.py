"""SciPy's sparse matrices, as a pickle or `save_npz` stores them. SciPy itself is not needed."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.components import HINT, Component, Whole
from tensorferry.checkpoint.objects import Object, Reading
from tensorferry.containers import arrays
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes
from tensorferry.tensors.encodings.sparse import Sparse
from tensorferry.tensors.tensor import Tensor, concat, to_list, view_of

_COMPRESSED = ("csr", "csc", "bsr")
_NOTE = f"a SciPy sparse matrix {HINT}"


def read_pickled(matrix: Object) -> Reading | None:
    """Its attributes, with the arrays marked so that `--dense` can join them. None for another of SciPy's classes."""
    named = re.search(r"\.(csr|csc|bsr|coo|dia|lil|dok)_(matrix|array)$", matrix.class_name)
    fields = dict(matrix.attributes())
    shape = fields.get("_shape", fields.get("shape"))
    if not named or type(shape) is not tuple or not all(type(size) is int for size in shape):
        return None
    if named[1] not in ("lil", "dok"):
        return Reading(_as_components(named[1], shape, fields), _NOTE)
    # These two keep their values as Python numbers, which would not count as tensors.
    cells = _lil_cells(fields) if named[1] == "lil" else fields.get("_dict") or matrix.entries or {}
    fields = {"_shape": shape, **_pack_cells(cells, len(shape), fields.get("dtype"))}
    return Reading(_as_components("coo", shape, fields), _NOTE)


def read_saved(members: dict[str, Any]) -> dict[str, Any]:
    """The arrays of an npz file, marked likewise if `save_npz` wrote it."""
    layout, shape = members["format"], members["shape"]
    if not (isinstance(layout, Tensor) and layout.kind == "non-numeric" and isinstance(shape, Tensor)):
        return members
    name = arrays.text_of(layout)
    if name not in (*_COMPRESSED, "coo", "dia") or shape.kind != "dense" or shape.size > 64:
        return members
    return _as_components(name, to_list(shape), {**members, "format": name})


def _as_components(layout: str, shape: Sequence[int], fields: dict[str, Any]) -> dict[str, Any]:
    whole = Whole("scipy", partial(_assemble, layout, tuple(shape), fields))

    def mark(value: Any, role: str) -> Any:
        is_array = isinstance(value, Tensor) and value.kind == "dense"
        return Component(view_of(value), role, whole) if is_array else value

    marked = {key: mark(value, str(key)) for key, value in fields.items()}
    if type(coordinates := fields.get("coords")) is tuple:
        marked["coords"] = tuple(mark(axis, f"coords.{i}") for i, axis in enumerate(coordinates))
    return marked


def _assemble(layout: str, shape: tuple[int, ...], fields: dict[str, Any]) -> Tensor:
    def arrays_of(*values: Any) -> list[Tensor]:
        if not values or not all(isinstance(value, Tensor) for value in values):
            raise InputError(f"a SciPy {layout} matrix lacks some of its arrays")
        return list(values)

    if layout in _COMPRESSED:
        parts = arrays_of(*map(fields.get, ("indptr", "indices", "data")))
        matrix = Sparse(f"sparse_{layout}", [view_of(part) for part in parts], (1, *shape)[-2:])
        return Tensor(matrix).dense().reshape(shape)
    if layout == "dia":
        axes, values = _diagonal_cells(shape, *arrays_of(fields.get("offsets"), fields.get("data")))
    else:
        stored = fields.get("coords", (fields.get("row"), fields.get("col")))
        stored = [stored[i] for i in range(len(shape))] if isinstance(stored, Tensor) else stored
        *axes, values = arrays_of(
            *(stored if isinstance(stored, list | tuple) else [None]), fields.get("data")
        )
    indices = concat(axis.cast("int64").reshape(1, axis.size) for axis in axes)
    return Tensor(Sparse("sparse_coo", [view_of(indices), view_of(values)], shape)).dense()


def _diagonal_cells(shape: tuple[int, ...], offsets: Tensor, data: Tensor) -> tuple[list[Tensor], Tensor]:
    """Element `j` of the diagonal with offset `k` stands in row `j - k` of column `j`."""
    import numpy as np

    if len(shape) != 2 or data.ndim != 2 or offsets.shape != data.shape[:1]:
        raise InputError("the diagonals of a SciPy matrix do not fit their offsets")
    columns = np.broadcast_to(np.arange(data.shape[1]), data.shape)
    rows = columns - offsets.numpy()[:, None]
    inside = (rows >= 0) & (rows < shape[0]) & (columns < shape[1])
    *axes, values = (Tensor.from_array(array[inside]) for array in (rows, columns, data.numpy()))
    return axes, values


def _lil_cells(fields: dict[str, Any]) -> dict[Any, Any]:
    try:
        rows = enumerate(zip(fields["rows"], fields["data"], strict=True))
        return {(row, column): value for row, lists in rows for column, value in zip(*lists, strict=True)}
    except (KeyError, TypeError, ValueError):
        raise InputError("the rows of a SciPy lil matrix do not fit their values") from None


def _pack_cells(cells: Any, rank: int, dtype: Any) -> dict[str, Any]:
    """The `coords` and `data` of a coo matrix, from a dict of numbers by their indices."""
    try:
        name = dtypes.FROM_NUMPY_CODE[dtype.state[1:]]
        keys = [key if type(key) is tuple else (key,) for key in cells]
        axes = tuple(_pack("<i8", [key[axis] for key in keys]) for axis in range(rank))
        return {"coords": axes, "data": _pack("<" + dtypes.NUMPY_CODES[name], list(cells.values()))}
    except (AttributeError, LookupError, TypeError, OverflowError, struct.error):
        raise InputError("the cells of a SciPy matrix do not fit its shape and dtype") from None


def _pack(descr: str, numbers: list[Any]) -> Tensor:
    code, count = arrays.STRUCT_CODES[descr[1:]], len(numbers)
    if descr[1] == "c":
        numbers = [part for number in numbers for part in (number.real, number.imag)]
    data = struct.pack(f"<{len(numbers)}{code[-1]}", *numbers)
    return arrays.make_array(descr, [count], False, _core.Span.copy(data))
