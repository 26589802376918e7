"""The times at which each node of a graph can be computed, as formulas that hold for every input length.

IfDefined, Failover and statistics pooling depend on them. The features run from a fixed `start` to before
`stop`, which is known only when the network runs, and differs between the rows of a padded batch.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from tensorferry.errors import InputError
from tensorferry.formats.kaldi.network.descriptors import Key, Moves, Read, Term
from tensorferry.formats.kaldi.network.graph import FEATURES, Graph, Node, Window, is_timeless


class Interval(NamedTuple):
    """The times t for which `first <= t`, `t + ahead < stop` and `least_stop <= stop`."""

    first: float = -math.inf
    ahead: float = -math.inf
    least_stop: float = -math.inf

    def contains(self, other: Interval) -> bool:
        return all(own <= theirs for own, theirs in zip(self, other, strict=True))


# For each remainder of the time by the period, the intervals of which the time must lie in one.
Cover = tuple[frozenset[Interval], ...]


class Coverage:
    """`period` must be a multiple of every period and step in the graph."""

    def __init__(self, graph: Graph, start: int, period: int) -> None:
        self._period = period
        self.always, self.never = self.at_phases(range(period)), self.at_phases(())
        self.nodes = dict.fromkeys(graph.nodes, self.never)
        self.nodes[FEATURES] = (frozenset([Interval(start, 0)]),) * period
        for stage in graph.stages:
            # A recurrence starts as computable nowhere, and grows until nothing changes.
            for rounds in itertools.count():
                changes = [self._update(key, graph.nodes[key]) for key in stage]
                if not (any(changes) and graph.is_recurrent(stage)):
                    break
                if rounds > 2 * graph.reach + period + len(stage):
                    raise InputError(f"the recurrence through node {stage[0][0]!r} goes on past its input")

    def at_phases(self, phases: Iterable[int]) -> Cover:
        chosen = set(phases)
        return tuple(frozenset([Interval()] if phase in chosen else []) for phase in range(self._period))

    def turn(self, moves: Moves, index: int, count: int) -> Cover:
        """When a Switch of `count` terms takes the one at `index`."""
        return self.at_phases(phase for phase in range(self._period) if moved(phase, moves) % count == index)

    def of_term(self, term: Term) -> Cover:
        if isinstance(term, Read):
            return tuple(self._of_read(term, phase) for phase in range(self._period))
        covers = [self.of_term(part) for part in term.terms]
        if term.kind == "Switch":
            covers = [both(cover, self.turn(term.moves, i, len(covers))) for i, cover in enumerate(covers)]
        if term.kind == "IfDefined":
            return self.always
        return both(*covers) if term.kind == "Sum" else either(*covers)

    def _update(self, key: Key, node: Node) -> bool:
        before = self.nodes[key]
        if node.window:
            source = self.nodes[node.sources()[0]]
            self.nodes[key] = tuple(self._of_window(node.window, source, t) for t in range(self._period))
        elif node.input_dim is None or is_timeless(key):
            self.nodes[key] = both(self.always, *map(self.of_term, node.terms))
        return self.nodes[key] != before

    def _of_read(self, read: Read, time: int) -> frozenset[Interval]:
        target = moved(time, read.moves)
        intervals = self.nodes[read.source][target % self._period]
        if is_fixed(read.moves):
            stops = (max(stop, target + ahead + 1) for first, ahead, stop in intervals if first <= target)
            return _widest(Interval(least_stop=stop) for stop in stops)
        offset = target - time
        return frozenset(Interval(first - offset, ahead + offset, stop) for first, ahead, stop in intervals)

    def _of_window(self, window: Window, source: Cover, time: int) -> frozenset[Interval]:
        """A window exists if any of its frames does. Frames one period apart are taken together."""
        middle = centre(window, time)
        if middle != time and window.period is None:
            return frozenset()
        found = []
        for phase in range(0, self._period, window.step):
            lowest = round_up(middle - window.left, self._period, phase)
            highest = round_down(middle + window.right, self._period, phase)
            for first, ahead, stop in source[phase] if lowest <= highest else ():
                earliest = round_up(int(first), self._period, phase) if math.isfinite(first) else first
                needed = max(stop, earliest + ahead + 1)
                found.append(Interval(earliest - highest + time, ahead + lowest - time, needed))
        return _widest(found)


def both(*covers: Cover) -> Cover:
    result = covers[0]
    for cover in covers[1:]:
        result = tuple(
            _widest(Interval(*map(max, a, b)) for a in ours for b in theirs)
            for ours, theirs in zip(result, cover, strict=True)
        )
    return result


def either(*covers: Cover) -> Cover:
    return tuple(_widest(itertools.chain(*choices)) for choices in zip(*covers, strict=True))


def bounds(cover: Cover) -> Interval:
    """The least interval that contains all of a cover's. It must have some."""
    return Interval(*map(min, zip(*itertools.chain(*cover), strict=True)))


def moved(time: int, moves: Moves) -> int:
    for kind, amount in moves:
        time = {"Offset": time + amount, "ReplaceIndex": amount}.get(kind, round_down(time, amount or 1))
    return time


def is_fixed(moves: Moves) -> bool:
    """Whether they lead to the same time from every time."""
    return any(kind == "ReplaceIndex" for kind, _ in moves)


def centre(window: Window, time: int) -> int:
    return round_down(time, window.period or window.step)


def round_down(time: int, step: int, phase: int = 0) -> int:
    return time - (time - phase) % step


def round_up(time: int, step: int, phase: int = 0) -> int:
    return time + (phase - time) % step


def _widest(intervals: Iterable[Interval]) -> frozenset[Interval]:
    unique = set(intervals)
    return frozenset(one for one in unique if not any(other.contains(one) for other in unique - {one}))
