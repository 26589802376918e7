"""The operations that join and divide tensors: over a rule's list of names, or over a placeholder."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.errors import InputError, listing
from tensorferry.maps import arguments
from tensorferry.maps.arguments import Measure
from tensorferry.maps.operations import Operation, Position, Work, around_axis
from tensorferry.tensors import tensor as tensors
from tensorferry.tensors.tensor import Tensor

_MOST_PARTS = 1 << 16


class Division(NamedTuple):
    """How an axis is shared among parts: it is `groups` equal blocks, and each has a piece of every part."""

    axis: int
    parts: int
    sizes: list[int] | None  # of the pieces in one block; None if they are equal
    groups: int
    written: dict[str, Any]

    @staticmethod
    def parse(argument: Any, measure: Measure, parts: int | None) -> Division:
        """`parts` is the number that the rule's names imply, if the argument gives none."""
        settings = arguments.settings(argument, "axis", axis=0, sizes=None, parts=None, groups=1)
        sizes = None if settings["sizes"] is None else arguments.sizes(settings["sizes"], measure)
        if settings["parts"] is not None:
            parts = arguments.integer(settings["parts"], 1)
        elif sizes is not None:
            parts = len(sizes)
        if parts is None:
            raise InputError("a split that is joined again must say `parts: N` or give its `sizes`")
        if not 0 < parts <= _MOST_PARTS:
            raise ValueError
        if sizes is not None and len(sizes) != parts:
            raise InputError(f"it gives {len(sizes)} sizes for {parts} parts")
        groups = arguments.size(settings["groups"], measure, 1)
        return Division(
            arguments.integer(settings["axis"]), parts, sizes, groups, settings | {"parts": parts}
        )

    def __str__(self) -> str:
        return f"on axis {self.axis}" + (f" in {self.groups} groups" if self.groups > 1 else "")

    def join(self, parts: list[Tensor]) -> list[Tensor]:
        before, _, after = around_axis(parts[0], self.axis)
        blocks = [self._in_blocks(part) for part in parts]
        axis = len(before) + (self.groups > 1)
        whole = tensors.concat(blocks, axis)
        found = [block.shape[axis] for block in blocks]
        if found != (self.sizes or found[:1] * self.parts):  # The inverse would cut in the wrong places.
            raise InputError(f"the parts are not as the rule has them; write concat: {{sizes: {found}}}")
        return [whole.reshape([*before, self.groups * sum(found), *after])]

    def divide(self, whole: Tensor) -> list[Tensor]:
        before, length, after = around_axis(whole, self.axis)
        sizes = self.sizes or [length // self.groups // self.parts] * self.parts
        if self.groups * sum(sizes) != length:
            groups = f"{self.groups} groups of " if self.groups > 1 else ""
            pieces = self.sizes or f"{self.parts} equal parts"
            raise InputError(f"a length of {length} does not divide into {groups}{pieces}")
        blocks, axis = self._in_blocks(whole), len(before) + (self.groups > 1)
        return [
            blocks.narrow(axis, sum(sizes[:index]), size).reshape([*before, self.groups * size, *after])
            for index, size in enumerate(sizes)
        ]

    def _in_blocks(self, tensor: Tensor) -> Tensor:
        if self.groups == 1:
            return tensor
        before, length, after = around_axis(tensor, self.axis)
        if length % self.groups:
            raise InputError(f"a length of {length} does not divide into {self.groups} groups")
        return tensor.reshape([*before, self.groups, length // self.groups, *after])


def concat(division: Division) -> Operation:
    def apply(work: Work) -> Work:
        return {position: division.join(parts) for position, parts in work.items()}

    return Operation(f"concat {division}", apply, {"split": division.written}, mixes_names=True)


def split(division: Division) -> Operation:
    def apply(work: Work) -> Work:
        return {position: division.divide(whole) for position, (whole,) in work.items()}

    return Operation(f"split {division}", apply, {"concat": division.written}, mixes_names=True)


class Stacking(NamedTuple):
    """An axis whose positions are the values of a placeholder."""

    placeholder: str
    axis: int
    length: int | None  # if the map says what it must be
    written: Any

    @staticmethod
    def parse(argument: Any, measure: Measure) -> Stacking:
        settings = arguments.settings(argument, "over", over=None, axis=0, count=None)
        if not isinstance(settings["over"], str):
            raise ValueError
        length = None if settings["count"] is None else arguments.size(settings["count"], measure, 1)
        return Stacking(settings["over"], arguments.integer(settings["axis"]), length, argument)

    def __str__(self) -> str:
        return f"over {{{self.placeholder}}}" + (f" on axis {self.axis}" if self.axis else "")

    def stack(self, work: Work) -> Work:
        piles: dict[Position, dict[int, list[Tensor]]] = {}
        for position, each in work.items():
            index = dict(position)[self.placeholder]
            piles.setdefault(position - {(self.placeholder, index)}, {})[index] = each
        return {position: self._stack_pile(pile) for position, pile in piles.items()}

    def unstack(self, work: Work) -> Work:
        result: Work = {}
        for position, each in work.items():
            for index, slices in enumerate(zip(*map(self._slices, each), strict=False)):
                result[position | {(self.placeholder, index)}] = list(slices)
            if len({tensor.shape[self.axis] for tensor in each}) > 1:
                raise InputError(f"the tensors differ in the length of axis {self.axis}")
            _core.Limit("objects").check(len(result), f"unstacking {self}")
        return result

    def _stack_pile(self, pile: dict[int, list[Tensor]]) -> list[Tensor]:
        length = self.length or max(pile) + 1
        if max(pile) >= length:
            raise InputError(f"{{{self.placeholder}}} reaches {max(pile)}, but the count is {length}")
        if gaps := [index for index in range(min(length, len(pile) + 1)) if index not in pile]:
            raise InputError(f"there is no tensor for {{{self.placeholder}}} = {listing(gaps)}")
        return [
            self._stacked(column) for column in zip(*(pile[index] for index in range(length)), strict=True)
        ]

    def _stacked(self, slices: tuple[Tensor, ...]) -> Tensor:
        first = slices[0]
        for index, other in enumerate(slices):
            if (other.dtype, other.shape) != (first.dtype, first.shape):
                raise InputError(
                    f"for {{{self.placeholder}}} = {index} the tensor is {other.dtype} {list(other.shape)}, "
                    f"but for 0 it is {first.dtype} {list(first.shape)}"
                )
        if not -first.ndim - 1 <= self.axis <= first.ndim:
            raise InputError(f"tensors of shape {list(first.shape)} cannot be stacked on axis {self.axis}")
        axis = self.axis % (first.ndim + 1)
        shape = [*first.shape[:axis], 1, *first.shape[axis:]]
        return tensors.concat([tensor.reshape(shape) for tensor in slices], axis)

    def _slices(self, whole: Tensor) -> list[Tensor]:
        before, length, after = around_axis(whole, self.axis)
        if not length or self.length not in (None, length):
            wanted = f", but the count is {self.length}" if self.length else ""
            raise InputError(f"axis {self.axis} has the length {length}{wanted}")
        _core.Limit("objects").check(length, f"unstacking {self}")
        return [whole.narrow(self.axis, index, 1).reshape([*before, *after]) for index in range(length)]


def stack(stacking: Stacking) -> Operation:
    return Operation(f"stack {stacking}", stacking.stack, {"unstack": stacking.written})


def unstack(stacking: Stacking) -> Operation:
    return Operation(f"unstack {stacking}", stacking.unstack, {"stack": stacking.written})


def with_zeros() -> Operation:
    """One tensor, and zeros of its shape: a single bias as the two of PyTorch's RNNs."""

    def apply(work: Work) -> Work:
        return {at: [only, Tensor.full(only.shape, 0, only.dtype)] for at, (only,) in work.items()}

    return Operation("one of two biases, the second zero", apply, "sum", mixes_names=True)


def add() -> Operation:
    """The sum of two small tensors. It reads them, and undoes `with_zeros` exactly."""

    def total(first: Tensor, second: Tensor) -> Tensor:
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            raise InputError("they differ in dtype or shape")
        addend = second.cast("float64").numpy()
        if not addend.any():  # Adding would turn -0.0 into 0.0.
            return first
        return Tensor.from_array(first.cast("float64").numpy() + addend).cast(first.dtype)

    return Operation("sum", lambda work: {at: [total(*pair)] for at, pair in work.items()}, mixes_names=True)
