"""What TensorFlow's files share: element types, shapes, the TensorProto, and variables cut into slices."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.protobuf import Message, repeated_numbers
from tensorferry.errors import InputError, listing
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, exact_view

STRING = 7
NOT_NUMBERS = {STRING: "strings", 20: "a resource handle", 21: "a variant, such as the state of a dataset"}
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

# For each type number: the dtype, and the field of a TensorProto that lists its values.
# Quantised types are plain integers, because their scales are tensors of their own.
_TYPES = {
    1: ("float32", 5),
    2: ("float64", 6),
    3: ("int32", 7),
    4: ("uint8", 7),
    5: ("int16", 7),
    6: ("int8", 7),
    8: ("complex64", 9),
    9: ("int64", 10),
    10: ("bool", 11),
    11: ("int8", 7),
    12: ("uint8", 7),
    13: ("int32", 7),
    14: ("bfloat16", 13),
    15: ("int16", 7),
    16: ("uint16", 7),
    17: ("uint16", 7),
    18: ("complex128", 12),
    19: ("float16", 13),
    22: ("uint32", 16),
    23: ("uint64", 17),
    24: ("float8_e5m2", 18),
    25: ("float8_e4m3fn", 18),
    26: ("float8_e4m3fnuz", 18),
    28: ("float8_e5m2fnuz", 18),
}
_VARINT_FIELDS = (7, 10, 11, 13, 16, 17)
_CONTENT = 4


class Variables:
    """What has been read of a model so far."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.dropped: dict[str, str] = {}
        self.warnings: list[str] = []

    def add(self, name: str, values: _core.View) -> None:
        if name in self.tensors:
            raise InputError("it is damaged: two tensors have this name")
        self.tensors[name] = Tensor(values)

    def checkpoint(self) -> Checkpoint:
        checkpoint = Checkpoint(self.tensors, dropped=self.dropped, warnings=self.warnings)
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.dropped.items():
            if name != _OBJECT_GRAPH:
                by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            checkpoint.warn(f"left out, because {reason}: {listing(names)}")
        return checkpoint


def dtype_of(code: int) -> str:
    if code not in _TYPES:
        raise InputError(f"it has TensorFlow's type number {code}, which tensorferry does not read")
    return _TYPES[code][0]


def shape_of(shape: Message) -> list[int]:
    return [dimension.integer(1) for dimension in shape.messages(2)]


def stored_values(tensor: Message, code: int) -> _core.Span:
    """The bytes of the elements that a TensorProto spells out."""
    dtype, field = dtype_of(code), _TYPES[code][1]
    if tensor.span(_CONTENT).size:
        return tensor.span(_CONTENT)
    return repeated_numbers(tensor, field, dtype, varints=field in _VARINT_FIELDS)


def constant(tensor: Message) -> _core.View:
    """A TensorProto in a graph. If it lists too few values the last one repeats, and none means zeros."""
    dtype, shape = dtype_of(tensor.integer(1)), shape_of(tensor.message(2))
    stored = stored_values(tensor, tensor.integer(1))
    count, wanted = stored.size // dtypes.item_size(dtype), math.prod(shape)
    if count >= wanted or tensor.span(_CONTENT).size:
        return exact_view(stored, dtype, shape)
    if count <= 1:
        return _core.View(
            stored if stored.size else _core.Span.copy(bytes(16)), dtype, shape, [0] * len(shape)
        )
    rest = _core.View(stored, dtype, [wanted - count], [0], count - 1)
    return _core.concat([exact_view(stored, dtype, [count]), rest], 0).reshape(shape)


class Piece(NamedTuple):
    """A box of a variable, and where it starts on each axis."""

    starts: list[int]
    values: _core.View


def extents_of(box: Message) -> list[tuple[int, int]]:
    """A slice's start and length on each axis. The length of a whole axis is -1."""
    return [(extent.integer(1), extent.integer(2) if extent.has(2) else -1) for extent in box.messages(1)]


def place(extents: list[tuple[int, int]], shape: list[int]) -> tuple[list[int], list[int]]:
    """The starts and the shape of a slice, after checking that it lies inside `shape`."""
    starts = [start for start, _ in extents]
    sizes = [size if length == -1 else length for (_, length), size in zip(extents, shape, strict=False)]
    if len(extents) != len(shape) or not all(
        0 <= start <= start + size <= whole for start, size, whole in zip(starts, sizes, shape, strict=True)
    ):
        raise InputError(f"it is damaged: the slice {extents} does not lie inside the shape {shape}")
    return starts, sizes


def assemble(pieces: list[Piece], shape: list[int]) -> _core.View:
    """The variable that the pieces are cut from. They must cover all of it, once."""
    whole = _join([piece for piece in pieces if piece.values.count] or pieces[:1]) if pieces else None
    if whole is None or list(whole.shape) != shape:
        raise InputError(f"its slices do not cover its shape {shape}, so a part of it is not stored")
    return whole


def _join(pieces: list[Piece]) -> _core.View:
    """Join pieces along an axis that has a cut through all of them, after doing the same between the cuts."""
    if len(pieces) == 1:
        return pieces[0].values
    for axis in range(len(pieces[0].starts)):
        groups: list[list[Piece]] = []
        end = 0
        for piece in sorted(pieces, key=lambda piece: piece.starts[axis]):
            if piece.starts[axis] >= end:
                groups.append([])
            groups[-1].append(piece)
            end = max(end, piece.starts[axis] + piece.values.shape[axis])
        if len(groups) > 1:
            return _core.concat([_join(group) for group in groups], axis)
    raise InputError("its slices overlap, or interlock so that no straight cut separates them")
