"""The arguments of a map's operations. A wrong one is a `ValueError`, which the caller turns into advice."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorferry.errors import InputError
from tensorferry.maps.sizes import LARGEST, Expression

Measure = Callable[[Expression], int]  # gives the value of a size that is written as an expression


def settings(argument: Any, main: str, **defaults: Any) -> dict[str, Any]:
    """An argument by its keys. It is written as a mapping, or as just the value of its `main` key."""
    given = argument if isinstance(argument, dict) else {} if argument is None else {main: argument}
    if not given.keys() <= defaults.keys():
        raise ValueError
    return defaults | given


def integer(value: Any, least: int = -64) -> int:
    if type(value) is not int or not least <= value < LARGEST:
        raise ValueError
    return value


def axes(value: Any) -> list[int]:
    """One axis or a list of different ones."""
    found = [integer(axis) for axis in (value if isinstance(value, list) else [value])]
    if len(set(found)) < len(found):
        raise ValueError
    return found


def size(value: Any, measure: Measure, least: int = 0) -> int:
    """A whole number, or an expression that gives one."""
    if not isinstance(value, str):
        return integer(value, least)
    number = measure(Expression(value))
    if number < max(least, 0):
        raise InputError(f"the size {value} is {number}")
    return number


def sizes(value: Any, measure: Measure, least: int = 0) -> list[int]:
    return [size(item, measure, least) for item in (value if isinstance(value, list) else [value])]


def real(value: Any) -> float:
    """A finite number. It may be text, because YAML takes 1e-3 for a string."""
    if type(value) not in (int, float, str) or not math.isfinite(float(value)):
        raise ValueError
    return float(value)
