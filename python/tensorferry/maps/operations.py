"""The lazy operations of a rule. Each turns a list of tensors into another, and most know their inverse."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorferry import dtypes
from tensorferry.errors import InputError, UsageError, near_miss
from tensorferry.tensor import Tensor, concat

Tensors = list[Tensor]


class Operation(NamedTuple):
    """`undo` spells the inverse as a map would, and is None where none is exact."""

    text: str
    apply: Callable[[Tensors], Tensors]
    undo: Any = None
    regroups: bool = False


def parse(entries: Any, inputs: int, outputs: int) -> list[Operation]:
    """The operations of a rule that takes and gives this many tensors."""
    operations, count = [], inputs
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, dict) and len(entry) != 1:
            raise InputError("each operation is an item of its own in the list")
        name, argument = next(iter(entry.items())) if isinstance(entry, dict) else (entry, None)
        if not isinstance(name, str) or name not in _USAGE:
            raise InputError(
                f"unknown operation {name!r}{near_miss(str(name), _USAGE)}; there are {', '.join(_USAGE)}"
            )
        try:
            if name == "concat":
                operation, count = _concat(argument, count), 1
            elif name == "split":
                operation, count = _split(argument, count, outputs), outputs
            else:
                operation = _EACH[name](argument)
        except (ValueError, OverflowError):
            raise InputError(f"write {name} as {_USAGE[name]}") from None
        operations.append(operation)
    if count != outputs:
        raise InputError(f"it makes {count} tensors for {outputs} names; concat joins, and split divides")
    return operations


def _each(text: str, function: Callable[[Tensor], Tensor], undo: Any = None) -> Operation:
    return Operation(text, lambda tensors: [function(tensor) for tensor in tensors], undo)


def _integers(value: Any, least: int = -64) -> list[int]:
    values = value if isinstance(value, list) else [value]
    if not all(type(number) is int and least <= number < 1 << 62 for number in values):
        raise ValueError
    return values


def _integer(value: Any, least: int = -64) -> int:
    return _integers([value], least)[0]


def _number(value: Any) -> float:
    """YAML takes 1e-3 for a string."""
    if type(value) not in (int, float, str) or not math.isfinite(float(value)):
        raise ValueError
    return float(value)


def _settings(argument: Any, main: str, **defaults: Any) -> dict[str, Any]:
    """An argument is a mapping, or just the value of its main key."""
    settings = argument if isinstance(argument, dict) else {} if argument is None else {main: argument}
    if not settings.keys() <= defaults.keys():
        raise ValueError
    return defaults | settings


def _transpose(argument: Any) -> Operation:
    first, second = axes = [-2, -1] if argument is None else _integers(argument)
    text = "transpose" if argument is None else f"transpose {axes}"
    return _each(text, lambda tensor: tensor.transpose(first, second), {"transpose": argument})


def _permute(argument: Any) -> Operation:
    axes = [axis + len(argument) if axis < 0 else axis for axis in _integers(_list(argument))]
    back = [axes.index(axis) for axis in range(len(axes))]
    return _each(f"permute {axes}", lambda tensor: tensor.permute(axes), {"permute": back})


def _list(argument: Any) -> list[Any]:
    if not isinstance(argument, list):
        raise ValueError
    return argument


def _reshape(argument: Any) -> Operation:
    settings = _settings(argument, "to", **{"from": None, "to": None})
    shape = _integers(settings["to"], -1)
    before = None if settings["from"] is None else _integers(settings["from"], -1)

    def reshape(tensor: Tensor) -> Tensor:
        if before is not None and tensor.reshape(before).shape != tensor.shape:
            raise InputError(f"its shape is not {before}")
        return tensor.reshape(shape)

    undo = None if before is None else {"reshape": {"from": shape, "to": before}}
    return _each(f"reshape {shape}", reshape, undo)


def _flip(argument: Any) -> Operation:
    axes = _integers(argument)
    return _each(f"flip {axes}", lambda tensor: tensor.flip(axes), {"flip": axes})


def _scale(argument: Any) -> Operation:
    factor = _number(argument)
    is_power_of_two = abs(math.frexp(factor)[0]) == 0.5
    undo = {"scale": 1 / factor} if is_power_of_two else None
    return _each(f"scale by {factor:g}", lambda tensor: tensor.scale(factor), undo)


def _cast(argument: Any) -> Operation:
    try:
        dtype = dtypes.named(argument)
    except UsageError as error:
        raise InputError(str(error)) from None
    return _each(f"cast to {dtype}", lambda tensor: tensor.cast(dtype))


def _grow(argument: Any) -> Operation:
    settings = _settings(argument, "rows", rows=None, fill=0)
    rows, fill = _integer(settings["rows"], 0), _number(settings["fill"])

    def grow(tensor: Tensor) -> Tensor:
        if not tensor.shape or tensor.shape[0] > rows:
            raise InputError(f"it cannot grow to {rows} rows")
        return concat([tensor, Tensor.full([rows - tensor.shape[0], *tensor.shape[1:]], fill, tensor.dtype)])

    return _each(f"grow to {rows} rows", grow)


def _narrow(argument: Any) -> Operation:
    settings = _settings(argument, "length", axis=0, start=0, length=None)
    axis, start = _integer(settings["axis"]), _integer(settings["start"], 0)
    length = _integer(settings["length"], 0)
    text = f"keep {start}:{start + length} of axis {axis}"
    return _each(text, lambda tensor: tensor.narrow(axis, start, length))


def _division(argument: Any, parts: int) -> tuple[int, list[int] | None]:
    settings = _settings(argument, "axis", axis=0, sizes=None)
    sizes = None if settings["sizes"] is None else _integers(settings["sizes"], 0)
    if sizes is not None and len(sizes) != parts:
        raise InputError(f"it gives {len(sizes)} sizes for {parts} tensors")
    return _integer(settings["axis"]), sizes


def _concat(argument: Any, parts: int) -> Operation:
    axis, sizes = _division(argument, parts)

    def join(tensors: Tensors) -> Tensors:
        whole = concat(tensors, axis)
        found = [tensor.shape[axis] for tensor in tensors]
        if found != (sizes or found[:1] * parts):  # The inverse would cut in the wrong places.
            raise InputError(f"the parts are not as the rule has them; write concat: {{sizes: {found}}}")
        return [whole]

    return Operation(f"concat on axis {axis}", join, {"split": argument}, regroups=True)


def _split(argument: Any, inputs: int, parts: int) -> Operation:
    axis, sizes = _division(argument, parts)
    if inputs != 1:
        raise InputError(f"split takes one tensor, not {inputs}")

    def divide(tensors: Tensors) -> Tensors:
        (whole,) = tensors
        length = whole.shape[whole._axis(axis)]
        lengths = sizes or [length // parts] * parts
        if sum(lengths) != length:
            raise InputError(f"a length of {length} does not divide into {sizes or f'{parts} equal parts'}")
        return [whole.narrow(axis, sum(lengths[:index]), size) for index, size in enumerate(lengths)]

    return Operation(f"split on axis {axis}", divide, {"concat": argument}, regroups=True)


_EACH: dict[str, Callable[[Any], Operation]] = {
    "transpose": _transpose,
    "permute": _permute,
    "reshape": _reshape,
    "flip": _flip,
    "scale": _scale,
    "cast": _cast,
    "grow": _grow,
    "narrow": _narrow,
}
_USAGE = {
    "transpose": "`transpose`, or `transpose: [0, 2]`",
    "permute": "`permute: [2, 0, 1]`, with every axis once",
    "reshape": "`reshape: [4, -1]`, or `reshape: {from: [-1], to: [4, -1]}`",
    "flip": "`flip: [2, 3]`",
    "scale": "`scale: 0.5`",
    "cast": "`cast: float16`",
    "grow": "`grow: 1000`, or `grow: {rows: 1000, fill: 0}`",
    "narrow": "`narrow: {axis: 0, start: 0, length: 10}`",
    "concat": "`concat: 0`, or `concat: {axis: 0, sizes: [8, 2, 2]}`",
    "split": "`split: 0`, or `split: {axis: 0, sizes: [8, 2, 2]}`",
}
