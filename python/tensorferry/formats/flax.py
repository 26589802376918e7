"""Flax's msgpack: nested maps whose leaves are arrays, each an extension that holds its shape, dtype and bytes."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError, about
from tensorferry.files.source import Source
from tensorferry.plugin.contract import Reader
from tensorferry.tensors.tensor import Tensor, concat, exact_view

_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3
_CHUNKED = "__msgpack_chunked_array__"
_STORED_ELSEWHERE = "PLACEHOLDER://"
_MAP_WITH_TEXT_KEY = rb"(?:[\x81-\x8f]|\xde..|\xdf....)[\xa0-\xbf\xd9\xda]"
# An array's type and triple, its shape, and the start of its dtype's name.
_ARRAY_START = rb"[\x01\x03]\x93[\x90-\x9f].{0,60}?[\xa4-\xb2](?:b?float|u?int|bool|complex)|PLACEHOLDER://"


class _Extension(NamedTuple):
    type: int
    payload: _core.Span


def recognise(source: Source) -> bool:
    head = source.head
    if head[:1] < b"\x81" or not re.match(_MAP_WITH_TEXT_KEY, head, re.DOTALL):
        return False
    if re.search(_ARRAY_START, head, re.DOTALL):
        return True
    types: list[int] = []
    with suppress(InputError):  # With long plain values in front, only a whole parse tells.
        _core.read_msgpack(source.span, lambda type, _: types.append(type))
    return _ARRAY in types


def read(source: Source) -> Checkpoint:
    return Checkpoint(_restore(_core.read_msgpack(source.span, _Extension), ""))


def _restore(node: Any, path: str) -> Any:
    if isinstance(node, _Extension):
        with about(f"tensor {path!r}"):
            return _extension_value(node)
    if isinstance(node, list):
        return [_restore(item, join(path, position)) for position, item in enumerate(node)]
    if isinstance(node, dict):
        entries = {key: _restore(value, join(path, key)) for key, value in node.items()}
        return _join_chunks(entries, path) if _CHUNKED in entries else entries
    if isinstance(node, str) and node.startswith(_STORED_ELSEWHERE):
        raise InputError(
            f"it is only the outline of an Orbax checkpoint, and {path!r} is stored in files that tensorferry "
            "does not read; restore it with Orbax and save it with flax.serialization.msgpack_serialize"
        )
    return node.read() if isinstance(node, _core.Span) else node


def _extension_value(extension: _Extension) -> Tensor | complex:
    match extension.type, _core.read_msgpack(extension.payload, _Extension):
        case type, [list(shape), str(dtype), _core.Span() as data] if type in (_ARRAY, _SCALAR):
            if dtype not in _core.dtypes:
                raise InputError(f"it has the dtype {dtype!r}, which tensorferry does not read")
            return Tensor(exact_view(data, dtype, _sizes(shape)))
        case type, [float(real), float(imaginary)] if type == _COMPLEX:
            return complex(real, imaginary)
    raise InputError(f"it is damaged, or not from Flax: its msgpack extension {extension.type} is no array")


def _join_chunks(entries: dict[Any, Any], path: str) -> Tensor:
    """An array of more than 1 GiB is stored as flat chunks, and both its lists as maps from "0" up."""
    with about(f"tensor {path!r}"):
        shape, chunks = _numbered(entries.get("shape")), _numbered(entries.get("chunks"))
        if not all(isinstance(chunk, Tensor) for chunk in chunks):
            raise InputError("it is damaged: one of its chunks is not an array")
        return concat(chunks).reshape(_sizes(shape))


def _numbered(entries: Any) -> list[Any]:
    if not isinstance(entries, dict) or entries.keys() != set(map(str, range(len(entries)))):
        raise InputError("it is damaged: its chunks or the sizes of its axes are not numbered from 0")
    return [entries[str(position)] for position in range(len(entries))]


def _sizes(shape: list[Any]) -> list[int]:
    if not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise InputError("it is damaged: its shape is not a list of sizes")
    return shape


READER = Reader(recognise, read)
