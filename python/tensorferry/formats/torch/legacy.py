"""Reading the two layouts from before the zip format: a stream of pickles, and a tar archive."""

from __future__ import annotations

import struct
from typing import Any

from tensorferry import _core, dtypes
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.formats.torch.tensors import Storage, element_type, storage_type
from tensorferry.formats.torch.unpickler import TorchUnpickler
from tensorferry.tensor import Tensor


def read_stream(source: Source, magic: int) -> Checkpoint:
    """The data follows the pickle, in an order and with types that only the pickle tells, so it is read twice."""
    cursor = _core.Cursor(source.span)
    survey = TorchUnpickler()
    if survey.load(cursor) != magic:
        raise InputError("it does not start with PyTorch's magic number")
    survey.load(cursor), survey.load(cursor)  # the protocol version, and facts about the writer's machine
    start = cursor.offset
    types: dict[str, str] = {}
    spans: dict[str, _core.Span] = {}

    def storage(identifier: tuple[Any, ...]) -> Storage:
        _, kind, key, _, count, *window = identifier
        dtype = storage_type(kind)
        types.setdefault(str(key), dtype)
        size = int(count) * dtypes.item_size(dtype)
        span = spans[str(key)] if unpickler.resolve else _zeros(size, source)
        if span.size != size:
            raise InputError(f"storage {key} has {span.size} bytes but should hold {count} values of {dtype}")
        return Storage(span, dtype).window(*window[0][1:]) if window and window[0] else Storage(span, dtype)

    unpickler = TorchUnpickler()
    survey.resolve = storage
    survey.load(cursor)
    for key in survey.load(cursor):
        spans[str(key)] = _elements(cursor, types[str(key)])
    unpickler.resolve = storage
    return unpickler.checkpoint(unpickler.load(_core.Cursor(source.span, start)))


def _zeros(size: int, source: Source) -> _core.Span:
    if size > source.span.size:
        raise InputError(
            f"a storage of {size} bytes is due, but the whole file has {source.span.size}; it may be cut off"
        )
    return _core.View(_core.Span.copy(b"\0"), "uint8", [size], [0]).values()


def read_tar(source: Source) -> Checkpoint:
    unpickler = TorchUnpickler()
    by_key: dict[int, Any] = {}

    cursor = _core.Cursor(source.member("storages").span)
    for _ in range(unpickler.load(cursor)):
        key, _, kind = unpickler.load(cursor)
        by_key[key] = Storage(_elements(cursor, storage_type(kind)), storage_type(kind))
    for key, parent, offset, count in unpickler.load(cursor):
        by_key[key] = by_key[parent].window(offset, count)

    cursor = _core.Cursor(source.member("tensors").span)
    for _ in range(unpickler.load(cursor)):
        key, storage_key, kind = unpickler.load(cursor)
        (rank,) = struct.unpack("<I4x", cursor.take(8))
        *layout, offset = struct.unpack(f"<{2 * rank + 1}q", cursor.take(8 * (2 * rank + 1)))
        if storage_key is None or rank == 0:
            by_key[key] = Tensor.full([0], 0, element_type(kind, "Tensor") or "float32")
        else:
            by_key[key] = by_key[storage_key].tensor(offset, layout[:rank], layout[rank:])

    unpickler.resolve = lambda identifier: (
        identifier[0] if type(identifier) is tuple else by_key[int(identifier)]
    )
    return unpickler.checkpoint(unpickler.load(_core.Cursor(source.member("pickle").span)))


def _elements(cursor: _core.Cursor, dtype: str) -> _core.Span:
    return cursor.span(int.from_bytes(cursor.take(8), "little", signed=True), dtypes.item_size(dtype))
