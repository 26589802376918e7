"""PyTorch's stream layout: that of its files before 1.6, and still that of a storage in an ordinary pickle."""

from __future__ import annotations

from typing import Any

from tensorferry import _core
from tensorferry.containers.arrays import as_span
from tensorferry.containers.signatures import starts_stream
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.containers.unpickling.torch_tensors import make_storage, storage_type, storage_window
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes


def read_stream(unpickler: BaseUnpickler, cursor: _core.Cursor) -> Any:
    """Read one saved object, and leave the cursor after its data.

    The data follows the pickle, in an order and with types that only the pickle tells, so that is read twice.
    """
    survey = type(unpickler)()
    survey.depth = unpickler.depth
    if not starts_stream(cursor.lookahead(32)):
        raise InputError("it does not start with PyTorch's magic number")
    for _ in ("the magic number", "the protocol version", "facts about the writer's machine"):
        survey.load(cursor)
    start, available = cursor.offset, cursor.remaining
    types: dict[str, str] = {}
    spans: dict[str, _core.Span] = {}

    def stand_in(identifier: tuple[Any, ...]) -> _core.View:
        _, kind, key, _, count, *_ = identifier
        types.setdefault(str(key), storage_type(kind))
        return _storage(identifier, _zeros(int(count) * dtypes.item_size(storage_type(kind)), available))

    survey.load(cursor, stand_in)
    keys = survey.load(cursor)
    if type(keys) is not list or not all(type(key) in (str, int) and str(key) in types for key in keys):
        raise InputError(f"{cursor.place}: the list of storages does not match the pickle before it")
    for key in map(str, keys):
        spans[key] = read_elements(cursor, types[key])
    end, cursor.offset = cursor.offset, start
    root = unpickler.load(cursor, lambda identifier: _storage(identifier, spans[str(identifier[2])]))
    cursor.offset = end
    return root


def load_from_bytes(unpickler: BaseUnpickler, data: Any) -> Any:
    """What `pickle.dump` makes of a storage: a whole stream in a bytes value."""
    return read_stream(unpickler, _core.Cursor(as_span(data)))


def read_elements(cursor: _core.Cursor, dtype: str) -> _core.Span:
    """Take a count and that many elements."""
    return cursor.span(int.from_bytes(cursor.take(8), "little", signed=True), dtypes.item_size(dtype))


def _storage(identifier: tuple[Any, ...], span: _core.Span) -> _core.View:
    _, kind, key, _, count, *window = identifier
    dtype = storage_type(kind)
    if span.size != int(count) * dtypes.item_size(dtype):
        raise InputError(f"storage {key} has {span.size} bytes but should hold {count} values of {dtype}")
    storage = make_storage(span, dtype)
    return storage_window(storage, *window[0][1:]) if window and window[0] else storage


def _zeros(size: int, available: int) -> _core.Span:
    if size > available:
        raise InputError(
            f"a storage of {size} bytes is due, but only {available} are left; it may be cut off"
        )
    return _core.View(_core.Span.copy(b"\0"), "uint8", [size], [0]).values()
