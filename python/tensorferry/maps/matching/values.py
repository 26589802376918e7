"""Whether two tensors hold the same values, in any order of axes and any precision."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

from tensorferry import _core
from tensorferry.maps.matching.links import Step, layout_steps, undo
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, view_of

# How far rounding to a dtype can move a value: absolutely near zero, and relatively.
_ROUNDING = {
    "float32": (2.0**-149, 2.0**-23),
    "float16": (2.0**-24, 2.0**-10),
    "bfloat16": (2.0**-133, 2.0**-7),
}
_MOST_AXES = 5  # Orders and flips are tried one by one, so beyond this only the stored order is.
_PROBE = 64  # elements that are compared before all of them are


class Summary(NamedTuple):
    """What no rearrangement of a tensor changes."""

    dtype: str
    size: int
    least: float
    greatest: float
    mean: float

    @staticmethod
    def of(tensor: Tensor) -> Summary:
        found = _core.statistics(view_of(tensor))
        moments = (found.min, found.max, found.mean) if found.finite else (0.0, 0.0, 0.0)
        return Summary(tensor.dtype, tensor.size, *moments)

    @property
    def is_constant(self) -> bool:
        return self.least == self.greatest

    def may_equal(self, other: Summary) -> bool:
        if self.size != other.size or dtypes.kind(self.dtype) != dtypes.kind(other.dtype):
            return False
        absolute, relative = tolerance(self.dtype, other.dtype)
        ends = ((self.least, other.least), (self.greatest, other.greatest))
        # The mean is a sum in another order, so it is never exact.
        slack = absolute + (relative + 1e-9) * max(abs(self.least), abs(self.greatest))
        return abs(self.mean - other.mean) <= slack and all(
            math.isclose(x, y, rel_tol=relative, abs_tol=absolute) for x, y in ends
        )


class Index:
    """Finds the tensors of one checkpoint that a summary may belong to, without a pass over all of them."""

    def __init__(self, summaries: Mapping[str, Summary]) -> None:
        self.summaries = summaries
        self._sorted = sorted((summary.size, summary.greatest, name) for name, summary in summaries.items())
        self._dtypes = {summary.dtype for summary in summaries.values()}

    def candidates(self, summary: Summary) -> list[str]:
        bounds = [tolerance(summary.dtype, dtype) for dtype in self._dtypes]
        slack = 2 * max(
            (absolute + relative * abs(summary.greatest) for absolute, relative in bounds), default=0
        )
        first = bisect_left(self._sorted, (summary.size, summary.greatest - slack), key=lambda row: row[:2])
        last = bisect_right(self._sorted, (summary.size, summary.greatest + slack), key=lambda row: row[:2])
        return [name for _, _, name in self._sorted[first:last] if summary.may_equal(self.summaries[name])]


def has_numbers(tensor: Tensor) -> bool:
    return tensor.kind == "dense" and dtypes.kind(tensor.dtype) != "opaque"


def tolerance(first: str, second: str) -> tuple[float, float]:
    """The absolute and relative difference that one value may show between these dtypes."""
    bounds = [_ROUNDING.get(dtype, (0.0, 0.0)) for dtype in (first, second) if first != second] or [
        (0.0, 0.0)
    ]
    return max(absolute for absolute, _ in bounds), max(relative for _, relative in bounds)


def find_steps(source: Tensor, target: Tensor) -> list[Step] | None:
    """The simplest steps that turn `source` into `target`, or None if no permutation, flip or reshape does."""
    if dtypes.kind(source.dtype) != dtypes.kind(target.dtype):
        return None
    cast = [Step({"cast": target.dtype}, {"cast": source.dtype})] if source.dtype != target.dtype else []
    # A reshape can come after the permutation or, which is the same thing seen from the target, before it.
    # The side with more axes goes first, so that those of length 1 move with the rest.
    for forwards in (True, False) if source.ndim >= target.ndim else (False, True):
        start, goal = (source, target) if forwards else (target, source)
        for order, flips in _arrangements(start.shape, goal.shape):
            if _equal(start.permute(order).flip(flips).reshape(goal.shape), goal):
                steps = layout_steps(start.shape, order, flips, goal.shape)
                return [*(steps if forwards else undo(steps)), *cast]
    return None


def _arrangements(
    shape: Sequence[int], wanted: Sequence[int]
) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Each order of the axes with each set of flips: first those with no flip, and those that need no reshape."""
    if len(shape) > _MOST_AXES:
        yield range(len(shape)), ()
        return
    orders = sorted(
        permutations(range(len(shape))), key=lambda order: [shape[i] for i in order] != list(wanted)
    )
    distinct = {tuple(axis for axis in order if shape[axis] > 1): order for order in reversed(orders)}
    for count in range(len(shape) + 1):
        for order in filter(set(distinct.values()).__contains__, orders):
            long_axes = [place for place, axis in enumerate(order) if shape[axis] > 1]
            yield from ((order, flips) for flips in combinations(long_axes, count))


def _equal(a: Tensor, b: Tensor) -> bool:
    bounds = tolerance(a.dtype, b.dtype)
    start = a.size // 3
    probes = [tensor.reshape(a.size)[start : start + _PROBE] for tensor in (a, b)]
    return not any(_core.compare(view_of(x), view_of(y), *bounds).count for x, y in (probes, (a, b)))
