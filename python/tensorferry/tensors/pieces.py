"""Putting a tensor together, lazily, from the pieces that a trainer's ranks have saved."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors.tensor import Tensor, view_of

Index = tuple[int, ...]


class _Piece(NamedTuple):
    start: Index
    view: _core.View
    origin: str


class Pieces:
    """The pieces of one tensor: boxes that must fill it, each place once.

    Pieces that start at the same place are replicas, of which the first is used.

    Args:
        shape: The whole tensor's. Without it, the tensor ends where its pieces do.
    """

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        self.shape = None if shape is None else tuple(shape)
        self._pieces: dict[Index, _Piece] = {}
        self._empty: _Piece | None = None

    def add(self, tensor: Tensor, start: Sequence[int], origin: str) -> None:
        """Add the piece whose first element is at `start`. Messages say that it is from `origin`."""
        piece = _Piece(tuple(start), view_of(tensor), origin)
        rank = len(piece.start if self.shape is None else self.shape)
        if {len(piece.start), tensor.ndim} != {rank} or min(piece.start, default=0) < 0:
            raise InputError(f"{_describe(piece)} does not fit into a tensor with {rank} axes")
        if not piece.view.count:
            self._empty = self._empty or piece
            return
        first = next(iter(self._pieces.values()), piece)
        if first.view.dtype != piece.view.dtype or len(first.start) != rank:
            raise InputError(f"its pieces disagree: {_describe(first)} and {_describe(piece)}")
        replica = self._pieces.setdefault(piece.start, piece)
        if replica.view.shape != piece.view.shape:
            raise InputError(f"its replicas disagree in shape: {_describe(replica)} and {_describe(piece)}")

    def assemble(self) -> Tensor:
        """The whole tensor, or an error that says where there is a hole or an overlap."""
        pieces = sorted(self._pieces.values(), key=lambda piece: piece.start)
        ends = [_end(piece) for piece in pieces or ([self._empty] if self._empty else [])]
        shape: tuple[int, ...] = (
            tuple(max(axis) for axis in zip(*ends, strict=True)) if self.shape is None else self.shape
        )
        if not pieces:
            if self._empty is None or 0 not in shape:
                raise InputError(f"no rank has a piece of its shape {list(shape)}")
            return Tensor(self._empty.view.reshape(shape))
        for piece, end in zip(pieces, ends, strict=True):
            if any(map(int.__gt__, end, shape)):
                raise InputError(f"{_describe(piece)} reaches beyond the shape {list(shape)}")
        return Tensor(_fill(pieces, shape, ()))


def join_in_order(parts: Iterable[tuple[str, Tensor]], axis: int | None, sections: int = 1) -> Tensor:
    """Join pieces that do not record their place, and follow each other on `axis`. None means replicas.

    Each of the `parts` is an origin and a piece. If the tensor is several fused `sections`, such as a gate and
    an up projection, then every piece holds its equal share of each.
    """
    parts = list(parts)
    pieces = Pieces()
    first_origin, first = parts[0]
    for rank, (origin, part) in enumerate(parts):
        start = [0] * part.ndim
        if part.shape != first.shape:
            raise InputError(
                f"its {'replicas' if axis is None else 'pieces'} disagree in shape: "
                f"{list(first.shape)} in {first_origin} and {list(part.shape)} in {origin}"
            )
        if axis is None:
            pieces.add(part, start, origin)
            continue
        if axis >= part.ndim or part.shape[axis] % sections:
            raise InputError(f"its piece in {origin} has the unexpected shape {list(part.shape)}")
        share = part.shape[axis] // sections
        for section in range(sections):
            start[axis] = (section * len(parts) + rank) * share
            pieces.add(part.narrow(axis, section * share, share), start, origin)
    return pieces.assemble()


def _fill(pieces: list[_Piece], shape: Index, corner: Index) -> _core.View:
    """Join the pieces of one slab. On its leading axes they all cover the same range, from `corner`."""
    axis = len(corner)
    if axis == len(shape):
        if len(pieces) > 1:
            raise InputError(
                f"the pieces in {pieces[0].origin} and {pieces[1].origin} overlap at {list(corner)}"
            )
        return pieces[0].view
    ranges = [(piece.start[axis], piece.start[axis] + piece.view.shape[axis]) for piece in pieces]
    cuts = sorted({0, shape[axis], *(edge for edges in ranges for edge in edges)})
    slabs: list[list[_Piece]] = [[] for _ in cuts[1:]]
    for piece, (begin, end) in zip(pieces, ranges, strict=True):
        first, last = bisect_left(cuts, begin), bisect_left(cuts, end)
        if last - first == 1:
            slabs[first].append(piece)
            continue
        for index in range(first, last):  # Other pieces end within this one, so it is cut there too.
            view = piece.view.slice(axis, cuts[index] - begin, cuts[index + 1] - cuts[index], 1)
            slabs[index].append(piece._replace(view=view))
    views = []
    for slab, (begin, end) in zip(slabs, pairwise(cuts), strict=True):
        if not slab:
            raise InputError(
                f"its pieces leave a hole from index {begin} to {end} on axis {axis} of the shape {list(shape)}; "
                "a rank's file may be missing"
            )
        views.append(_fill(slab, shape, (*corner, begin)))
    return views[0] if len(views) == 1 else _core.concat(views, axis)


def _end(piece: _Piece) -> Index:
    return tuple(map(int.__add__, piece.start, piece.view.shape))


def _describe(piece: _Piece) -> str:
    return f"{piece.view.dtype} {list(piece.view.shape)} at {list(piece.start)} in {piece.origin}"
