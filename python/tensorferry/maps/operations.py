"""The operations that act on each tensor by itself. All are lazy, and most know their inverse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorferry.errors import InputError, UsageError
from tensorferry.maps import arguments
from tensorferry.maps.arguments import Measure
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, axis_of, concat

Position = frozenset[tuple[str, int]]  # the values of the placeholders that a rule stacks or unstacks over
Work = dict[Position, list[Tensor]]  # the tensors under way; a rule that stacks nothing has one position


class Operation(NamedTuple):
    """One item of a rule's `ops`.

    Attributes:
        text: What the report says of it.
        apply: Does the work.
        undo: The inverse, spelled as a map would, or None where none is exact.
        mixes_names: Whether it joins or divides across the names in a rule's list.
        lengths: The lengths of an incoming tensor that the inverse will need, by their names.
    """

    text: str
    apply: Callable[[Work], Work]
    undo: Any = None
    mixes_names: bool = False
    lengths: Callable[[Tensor], dict[str, int]] = lambda tensor: {}


def _on_each(text: str, function: Callable[[Tensor], Tensor], undo: Any = None) -> Operation:
    return Operation(text, lambda work: {at: list(map(function, each)) for at, each in work.items()}, undo)


def around_axis(tensor: Tensor, axis: int) -> tuple[Sequence[int], int, Sequence[int]]:
    """The lengths before an axis, its own, and those after it."""
    axis = axis_of(tensor, axis)
    return tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]


def transpose(argument: Any, measure: Measure) -> Operation:
    first, second = axes = [-2, -1] if argument is None else arguments.axes(argument)
    text = "transpose" if argument is None else f"transpose {axes}"
    return _on_each(text, lambda tensor: tensor.transpose(first, second), {"transpose": argument})


def permute(argument: Any, measure: Measure) -> Operation:
    if not isinstance(argument, list):
        raise ValueError
    if "..." in argument:
        return _permute_ends(argument)
    axes = [axis + len(argument) if axis < 0 else axis for axis in arguments.axes(argument)]
    back = [axes.index(axis) for axis in range(len(axes))]
    return _on_each(f"permute {axes}", lambda tensor: tensor.permute(axes), {"permute": back})


def _permute_ends(written: list[Any]) -> Operation:
    """Move the last axes to the front, as in [-1, -2, ...], or the first to the back, at any rank."""
    to_front = written[-1] == "..."
    moved = arguments.axes(written[:-1] if to_front else written[1:])
    ends = range(-len(moved), 0) if to_front else range(len(moved))
    if sorted(moved) != list(ends):
        raise ValueError
    places = [moved.index(axis) for axis in ends]
    back = ["...", *places] if to_front else [*(place - len(moved) for place in places), "..."]

    def apply(tensor: Tensor) -> Tensor:
        others = range(tensor.ndim - len(moved)) if to_front else range(len(moved), tensor.ndim)
        return tensor.permute([*moved, *others] if to_front else [*others, *moved])

    return _on_each(f"permute [{', '.join(map(str, written))}]", apply, {"permute": back})


def flatten(argument: Any, measure: Measure) -> Operation:
    """Merge an axis with the next. The length of one of them is named, for the inverse."""
    axis, side, size = _two_axes(argument)

    def apply(tensor: Tensor) -> Tensor:
        before, first, after = around_axis(tensor, axis)
        return tensor.reshape([*before, first * around_axis(tensor, axis + 1)[1], *after[1:]])

    def lengths(tensor: Tensor) -> dict[str, int]:
        return {size: around_axis(tensor, axis + side)[1]} if isinstance(size, str) else {}

    return _on_each(f"merge axes {axis} and {axis + 1}", apply, {"unflatten": argument})._replace(
        lengths=lengths
    )


def unflatten(argument: Any, measure: Measure) -> Operation:
    axis, side, written = _two_axes(argument)
    size = arguments.size(written, measure, 1)

    def apply(tensor: Tensor) -> Tensor:
        before, length, after = around_axis(tensor, axis)
        if length % size:
            raise InputError(f"a length of {length} is not a multiple of {size}")
        return tensor.reshape(
            [*before, *((length // size, size) if side else (size, length // size)), *after]
        )

    return _on_each(f"divide axis {axis} in two", apply, {"flatten": argument})


def _two_axes(argument: Any) -> tuple[int, int, Any]:
    """The first axis, and which of the two (0 or 1) has the given length."""
    settings = arguments.settings(argument, "axis", axis=0, first=None, second=None)
    ((side, size),) = [
        item for item in enumerate((settings["first"], settings["second"])) if item[1] is not None
    ]
    return arguments.integer(settings["axis"], 0), side, size


def unsqueeze(argument: Any, measure: Measure) -> Operation:
    axis = arguments.integer(argument, 0)

    def apply(tensor: Tensor) -> Tensor:
        if axis > tensor.ndim:
            raise InputError(f"it has too few axes for a new axis {axis}")
        return tensor.reshape([*tensor.shape[:axis], 1, *tensor.shape[axis:]])

    return _on_each(f"add axis {axis}", apply, {"squeeze": axis})


def squeeze(argument: Any, measure: Measure) -> Operation:
    axis = arguments.integer(argument, 0)

    def apply(tensor: Tensor) -> Tensor:
        before, length, after = around_axis(tensor, axis)
        if length != 1:
            raise InputError(f"its axis {axis} has the length {length}, not 1")
        return tensor.reshape([*before, *after])

    return _on_each(f"remove axis {axis}", apply, {"unsqueeze": axis})


def reorder(argument: Any, measure: Measure) -> Operation:
    """Cut an axis into equal blocks, such as the gates of an RNN, and put them in another order."""
    settings = arguments.settings(argument, "blocks", axis=0, blocks=None)
    axis, blocks = arguments.integer(settings["axis"]), arguments.axes(settings["blocks"])
    back = [blocks.index(block) for block in range(len(blocks) or 1)]

    def apply(tensor: Tensor) -> Tensor:
        size, rest = divmod(around_axis(tensor, axis)[1], len(blocks))
        if rest:
            raise InputError(f"its axis {axis} does not divide into {len(blocks)} equal blocks")
        return concat([tensor.narrow(axis, block * size, size) for block in blocks], axis)

    return _on_each(
        f"reorder blocks {blocks} of axis {axis}", apply, {"reorder": {"axis": axis, "blocks": back}}
    )


def reshape(argument: Any, measure: Measure) -> Operation:
    settings = arguments.settings(argument, "to", **{"from": None, "to": None})
    shape = arguments.sizes(settings["to"], measure, -1)
    before = None if settings["from"] is None else arguments.sizes(settings["from"], measure, -1)

    def apply(tensor: Tensor) -> Tensor:
        if before is not None and tensor.reshape(before).shape != tensor.shape:
            raise InputError(f"its shape is not {before}")
        return tensor.reshape(shape)

    undo = None if before is None else {"reshape": {"from": settings["to"], "to": settings["from"]}}
    return _on_each(f"reshape {shape}", apply, undo)


def flip(argument: Any, measure: Measure) -> Operation:
    axes = arguments.axes(argument)
    return _on_each(f"flip {axes}", lambda tensor: tensor.flip(axes), {"flip": axes})


def deinterleave(argument: Any, measure: Measure) -> Operation:
    """Within each group, the even places and then the odd ones."""
    return _shuffle("deinterleave", "interleave", argument, measure)


def interleave(argument: Any, measure: Measure) -> Operation:
    """Within each group, one from the first half and one from the second, in turn."""
    return _shuffle("interleave", "deinterleave", argument, measure)


def _shuffle(name: str, inverse: str, argument: Any, measure: Measure) -> Operation:
    settings = arguments.settings(argument, "axis", axis=0, groups=1)
    axis, groups = arguments.integer(settings["axis"]), arguments.size(settings["groups"], measure, 1)

    def apply(tensor: Tensor) -> Tensor:
        before, length, after = around_axis(tensor, axis)
        pairs, rest = divmod(length, 2 * groups)
        if rest:
            raise InputError(f"a length of {length} does not divide into {groups} groups of pairs")
        group = (pairs, 2) if name == "deinterleave" else (2, pairs)
        grouped = tensor.reshape([*before, groups, *group, *after])
        return grouped.transpose(len(before) + 1, len(before) + 2).reshape(tensor.shape)

    return _on_each(f"{name} axis {axis} in {groups} groups", apply, {inverse: argument})


def scale(argument: Any, measure: Measure) -> Operation:
    factor = arguments.real(argument)
    is_power_of_two = abs(math.frexp(factor)[0]) == 0.5
    undo = {"scale": 1 / factor} if is_power_of_two else None
    return _on_each(f"scale by {factor:g}", lambda tensor: tensor.scale(factor), undo)


def cast(argument: Any, measure: Measure) -> Operation:
    try:
        dtype = dtypes.named(argument)
    except UsageError as error:
        raise InputError(str(error)) from None
    return _on_each(f"cast to {dtype}", lambda tensor: tensor.cast(dtype))


def grow(argument: Any, measure: Measure) -> Operation:
    settings = arguments.settings(argument, "rows", rows=None, fill=0)
    rows, fill = arguments.size(settings["rows"], measure), arguments.real(settings["fill"])

    def apply(tensor: Tensor) -> Tensor:
        if not tensor.shape or tensor.shape[0] > rows:
            raise InputError(f"it cannot grow to {rows} rows")
        return concat([tensor, Tensor.full([rows - tensor.shape[0], *tensor.shape[1:]], fill, tensor.dtype)])

    return _on_each(f"grow to {rows} rows", apply)


def narrow(argument: Any, measure: Measure) -> Operation:
    settings = arguments.settings(argument, "length", axis=0, start=0, length=None)
    axis = arguments.integer(settings["axis"])
    start, length = arguments.sizes([settings["start"], settings["length"]], measure)
    text = f"keep {start}:{start + length} of axis {axis}"
    return _on_each(text, lambda tensor: tensor.narrow(axis, start, length))
