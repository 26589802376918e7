"""Checkpoints. A bundle's table is an index of its data shards, and a V1 checkpoint's table holds the values."""

from __future__ import annotations

import math
import re

from tensorferry import _core
from tensorferry.containers.protobuf import Message
from tensorferry.errors import InputError, about
from tensorferry.files.source import Source
from tensorferry.formats.tensorflow import INDEX, tensors
from tensorferry.formats.tensorflow.tensors import NOT_NUMBERS, Piece, Variables
from tensorferry.tensors.tensor import exact_view

_Table = dict[bytes, _core.Span]

_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC, _SLICES = range(1, 8)  # the fields of a bundle's entry
_BIG_ENDIAN = 1


def read_table(source: Source, found: Variables) -> None:
    table = _open_table(source.span)
    if table[b""].read(0, 1) == b"\x08":
        _Bundle(source, table).read(found)
    else:
        _read_version_1([table, *map(_open_table, _other_version_1_shards(source))], found)


def _open_table(file: _core.Span) -> _Table:
    table = dict(_core.read_tensorflow_table(file))
    if b"" not in table:
        raise InputError(f"{file.label}: it is a sorted table, but not that of a TensorFlow checkpoint")
    return table


class _Bundle:
    def __init__(self, index: Source, table: _Table) -> None:
        header = Message(table.pop(b""))
        count, prefix = header.integer(1), index.name.removesuffix(INDEX)
        self._shards = [_beside(index, f"{prefix}.data-{i:05}-of-{count:05}") for i in range(count)]
        self._swapped = header.integer(2) == _BIG_ENDIAN
        self._table = table

    def read(self, found: Variables) -> None:
        for key, value in self._table.items():
            if key.startswith(b"\0"):  # a slice, which its variable's entry leads to
                continue
            name, entry = key.decode(errors="surrogateescape"), Message(value)
            with about(f"tensor {name!r}"):
                if entry.integer(_DTYPE) in NOT_NUMBERS:
                    self._check_unused(name, entry)
                    found.dropped[name] = f"it holds {NOT_NUMBERS[entry.integer(_DTYPE)]}"
                else:
                    found.add(
                        name,
                        self._sliced(key, name, entry) if entry.has(_SLICES) else self._whole(name, entry),
                    )

    def _stored(self, entry: Message) -> _core.Span:
        shard, offset, size = entry.integer(_SHARD), entry.integer(_OFFSET), entry.integer(_SIZE)
        if not 0 <= shard < len(self._shards) or min(offset, size) < 0:
            raise InputError(f"it is damaged: there are no {size} bytes at offset {offset} of shard {shard}")
        return self._shards[shard].slice(offset, size)

    def _whole(self, name: str, entry: Message) -> _core.View:
        stored = _core.tensorflow_checked(self._stored(entry), entry.integer(_CRC) % 2**32, name)
        values = exact_view(
            stored, tensors.dtype_of(entry.integer(_DTYPE)), tensors.shape_of(entry.message(_SHAPE))
        )
        return values.then("swap_bytes") if self._swapped else values

    def _sliced(self, key: bytes, name: str, entry: Message) -> _core.View:
        shape, pieces = tensors.shape_of(entry.message(_SHAPE)), []
        for extents in map(tensors.extents_of, entry.messages(_SLICES)):
            starts, sizes = tensors.place(extents, shape)
            stored = self._table.get(_slice_key(key, extents))
            if stored is None:
                raise InputError(f"its slice {extents} is not in the index")
            pieces.append(Piece(starts, self._whole(name, Message(stored)).reshape(sizes)))
        return tensors.assemble(pieces, shape)

    def _check_unused(self, name: str, entry: Message) -> None:
        """Damage to a tensor that is left out still shows that the file is not what was saved."""
        stored = self._stored(entry)
        if entry.integer(_DTYPE) == tensors.STRING and not entry.has(_SLICES) and not self._swapped:
            count = math.prod(tensors.shape_of(entry.message(_SHAPE)))
            _core.verify_tensorflow_strings(stored, min(count, 2**62), entry.integer(_CRC) % 2**32, name)


def _slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The key of a slice's entry, in an encoding whose bytes sort as its parts do."""
    escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\x01" + rank + b"".join(_ordered(n) for extent in extents for n in extent)


def _ordered(number: int) -> bytes:
    """Big-endian two's complement, with as many top bits inverted as it has bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")


def _other_version_1_shards(source: Source) -> list[_core.Span]:
    numbered = re.fullmatch(r"(.*)-(\d{5})-of-(\d{5})", source.name)
    if not numbered:
        return []
    prefix, own, count = numbered.groups()
    return [_beside(source, f"{prefix}-{i:05}-of-{count}") for i in range(int(count)) if i != int(own)]


def _read_version_1(tables: list[_Table], found: Variables) -> None:
    """Under its empty key each table declares its variables. Every other value is a slice of one."""
    declared: dict[str, tuple[int, list[int]]] = {}
    slices: dict[str, list[Message]] = {}
    for table in tables:
        _core.verify([table[b""]])
        for variable in Message(table.pop(b"")).message(1).messages(1):
            declared[variable.text(1)] = (variable.integer(3), tensors.shape_of(variable.message(2)))
        for value in table.values():
            stored = Message(value).message(2)
            slices.setdefault(stored.text(1), []).append(stored)
    if unknown := slices.keys() - declared.keys():
        raise InputError(f"it is damaged: this TensorFlow V1 checkpoint does not declare {min(unknown)!r}")
    for name, (code, shape) in sorted(declared.items()):
        if code in NOT_NUMBERS:
            found.dropped[name] = f"it holds {NOT_NUMBERS[code]}"
            continue
        with about(f"tensor {name!r}"):
            pieces = []
            for stored in slices.get(name, []):
                starts, sizes = tensors.place(tensors.extents_of(stored.message(2)), shape)
                values = tensors.stored_values(stored.message(3), code)
                pieces.append(Piece(starts, exact_view(values, tensors.dtype_of(code), sizes)))
            found.add(name, tensors.assemble(pieces, shape))


def _beside(source: Source, name: str) -> _core.Span:
    folder = source.parent
    if folder is None or not folder.has(name):
        raise InputError(
            f"{source.location}: this TensorFlow checkpoint needs {name!r}, which is not beside it"
        )
    return folder.raw_member(name)
