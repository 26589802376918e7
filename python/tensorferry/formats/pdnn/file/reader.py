"""Reading the dict. An array may be text in either container: rows of numbers, as `numpy.savetxt` prints."""

from __future__ import annotations

import re
from typing import NoReturn

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.objects import Blob
from tensorferry.containers import arrays, unpickling
from tensorferry.errors import InputError, about
from tensorferry.files.source import Source
from tensorferry.formats.pdnn.network import keys
from tensorferry.tensors.tensor import Tensor, bytes_of

_LONGEST_KEY = 256


def read_json(source: Source) -> Checkpoint:
    """The strings are nearly all of the file, so they are indexed where they lie."""
    cursor = _core.Cursor(source.span, source.text_start)
    cursor.is_text = True
    tensors: dict[str, Tensor] = {}
    objects = _core.Limit("objects")
    _expect(cursor, "{")
    while not tensors or _accept(cursor, ","):
        name = _read_key(cursor)
        if name in tensors:
            _fail(cursor, f"the key {name!r} is given twice")
        _expect(cursor, ":")
        _expect(cursor, '"')
        tensors[name] = _read_array(cursor, name, in_json=True)
        objects.check(len(tensors), source.location)
    _expect(cursor, "}")
    cursor.skip_space()
    if cursor.remaining:
        _fail(cursor, f"expected the end of the file but found {cursor.lookahead(24)!r}")
    return Checkpoint(tensors)


def read_pickle(source: Source) -> Checkpoint:
    root, unpickler = unpickling.load(source)
    if not isinstance(root, dict) or not keys.are_keys(root):
        raise InputError("the pickle is not a dict with PDNN's keys, such as 'W0' or '0 sigmoid W'")
    return unpickler.checkpoint({name: _pickled_array(name, value) for name, value in root.items()})


def _pickled_array(name: str, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    text = arrays.as_span(value)
    if isinstance(value, Blob) and value.kind == "text_escaped":
        text = text.unescape("raw_unicode")
    closed = _core.concat([bytes_of(text), bytes_of(_core.Span.copy(b'"'))], 0).values()
    return _read_array(_core.Cursor(closed), name, in_json=False)


def _read_key(cursor: _core.Cursor) -> str:
    cursor.skip_space()
    match = re.match(rb'"([^"]*)"', cursor.lookahead(_LONGEST_KEY))
    if not match or not keys.parse(match[1].decode("latin-1")):
        _unexpected(cursor, "a PDNN key such as 'W0' or '0 sigmoid W'")
    return cursor.take(match.end())[1:-1].decode()


def _read_array(cursor: _core.Cursor, name: str, *, in_json: bool) -> Tensor:
    """A vector is printed like a matrix of one column, so only the key tells them apart."""
    with about(repr(name)):
        values, rows, ragged = _core.read_text(cursor, '"', in_json)
    key = keys.parse(name)
    if ragged:
        _fail(cursor, f"the rows of {name!r} differ in length")
    if key and key.ndim == 2:
        return Tensor(values.reshape([rows, values.count // max(rows, 1)]))
    if rows not in (1, values.count):
        _fail(cursor, f"{name!r} should be a vector, but has {rows} rows of {values.count // rows}")
    return Tensor(values)


def _accept(cursor: _core.Cursor, mark: str) -> bool:
    cursor.skip_space()
    return cursor.accept(mark)


def _expect(cursor: _core.Cursor, mark: str) -> None:
    if not _accept(cursor, mark):
        _unexpected(cursor, repr(mark))


def _unexpected(cursor: _core.Cursor, wanted: str) -> NoReturn:
    found = (
        f"found {cursor.lookahead(24)!r}" if cursor.remaining else "the data ends; the file may be cut off"
    )
    _fail(cursor, f"expected {wanted} but {found}")


def _fail(cursor: _core.Cursor, message: str) -> NoReturn:
    raise InputError(f"{cursor.place}: {message}")
