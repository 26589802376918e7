"""Reading the tar archives that PyTorch wrote until early 2017."""

from __future__ import annotations

import struct
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.unpickling import Unpickler
from tensorferry.containers.unpickling.torch_stream import read_elements
from tensorferry.containers.unpickling.torch_tensors import (
    element_type,
    make_storage,
    make_tensor,
    storage_type,
    storage_window,
)
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.tensors.tensor import Tensor


def read(source: Source) -> Checkpoint:
    unpickler = Unpickler()
    storages = _read_storages(unpickler, _core.Cursor(source.member("storages").span))
    by_key = {**storages, **_read_tensors(unpickler, _core.Cursor(source.member("tensors").span), storages)}

    def resolve(identifier: Any) -> Any:
        return identifier[0] if type(identifier) is tuple else by_key[int(identifier)]

    return unpickler.checkpoint(unpickler.load(_core.Cursor(source.member("pickle").span), resolve))


def _read_storages(unpickler: Unpickler, cursor: _core.Cursor) -> dict[int, _core.View]:
    storages = {}
    for _ in range(_read_count(unpickler, cursor)):
        match unpickler.load(cursor):
            case int(key), _, kind:
                storages[key] = make_storage(read_elements(cursor, storage_type(kind)), storage_type(kind))
            case _:
                raise InputError(f"{cursor.place}: a storage's key, device and class should be here")
    windows = unpickler.load(cursor)
    for window in windows if isinstance(windows, list) else [None]:
        match window:
            case int(key), int(parent), int(offset), int(count) if (
                parent in storages and min(offset, count) >= 0 and max(offset, count) < 1 << 58
            ):
                storages[key] = storage_window(storages[parent], offset, count)
            case _:
                raise InputError(f"{cursor.place}: the list of parts of storages is damaged")
    return storages


def _read_tensors(
    unpickler: Unpickler, cursor: _core.Cursor, storages: dict[int, _core.View]
) -> dict[int, Tensor]:
    tensors = {}
    for _ in range(_read_count(unpickler, cursor)):
        match unpickler.load(cursor):
            case int(key), int() | None as storage, kind if storage is None or storage in storages:
                (rank,) = struct.unpack("<I4x", cursor.take(8))
                *layout, offset = struct.unpack(f"<{2 * rank + 1}q", cursor.take(8 * (2 * rank + 1)))
            case _:
                raise InputError(f"{cursor.place}: a tensor's key, storage and class should be here")
        if storage is None or rank == 0:
            tensors[key] = Tensor.full([0], 0, element_type(kind, "Tensor") or "float32")
        else:
            tensors[key] = make_tensor(storages[storage], offset, layout[:rank], layout[rank:])
    return tensors


def _read_count(unpickler: Unpickler, cursor: _core.Cursor) -> int:
    count = unpickler.load(cursor)
    if type(count) is not int:
        raise InputError(f"{cursor.place}: a count should be here")
    return count
