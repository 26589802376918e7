"""Lining up the nodes of a recurrence, so that one pass of a loop computes one row of each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tensorferry.errors import InputError
from tensorferry.formats.kaldi.network.descriptors import Key
from tensorferry.nn.kaldi.coverage import Interval, is_fixed, moved
from tensorferry.nn.kaldi.plan import Span, Tap


class Loop(NamedTuple):
    """`spans` all have the same number of rows, and are in the order in which one pass computes them."""

    direction: int
    spans: dict[Key, Span]

    def lag(self, reader: Span, tap: Tap) -> int:
        """How many passes before the reader's the row was computed that a tap reads."""
        return (
            self.direction * (self.spans[tap.source].first - moved(reader.first, tap.moves)) // reader.stride
        )


class _Edge(NamedTuple):
    reader: Key
    source: Key
    offset: int


def arrange(
    terms: Mapping[Key, list[list[Tap]]],
    needed: Mapping[Key, Span],
    limits: Mapping[Key, Interval],
    latest: int,
) -> Loop:
    """Find a recurrence's direction, and spans that go back to where it starts.

    Args:
        terms: The taps of each of its nodes.
        needed: The times at which later stages read some of them.
        limits: When each can be computed.
        latest: The features end at n + `latest`, or before.
    """
    taps = [(key, tap) for key in terms for term in terms[key] for tap in term if tap.source in terms]
    edges = [_Edge(key, tap.source, moved(0, tap.moves)) for key, tap in taps]
    name = next(iter(terms))[0]
    if any(is_fixed(tap.moves) for _, tap in taps):
        raise InputError(
            f"the recurrence through node {name!r} reads itself at a fixed time, which is unsupported"
        )
    firsts, lasts = ({key: span[end] for key, span in needed.items()} for end in (0, 1))
    if ends := _farthest(edges, lasts, 1):
        direction, wanted, edge_times = 1, firsts, {key: limits[key].first for key in ends}
    elif ends := _farthest(edges, firsts, -1):
        direction, wanted, edge_times = -1, lasts, {key: latest - limits[key].ahead for key in ends}
    else:
        raise InputError(f"the recurrence through node {name!r} runs both forward and backward in time")

    # A node starts where it becomes computable. One that always is starts where its readers need it.
    bounded = {key: int(time) for key, time in edge_times.items() if math.isfinite(time)}
    starts = _farthest([edge for edge in edges if edge.source not in bounded], wanted | bounded, -direction)
    if starts is None:
        raise InputError(f"the recurrence through node {name!r} never reaches a first frame")

    gaps = {
        edge: ends[edge.source] - ends[edge.reader] - edge.offset for edge in edges if edge.reader in ends
    }
    grids = [step for key, span in needed.items() for step in (span.stride, span.first - ends[key])]
    stride = math.gcd(*gaps.values(), *grids)
    margin = max(
        direction * (ends[key] - start) // stride for key, start in [*starts.items(), *wanted.items()]
    )
    spans = {}
    for key in _in_order(list(ends), [edge for edge, gap in gaps.items() if gap == 0]):
        start = ends[key] - direction * margin * stride
        spans[key] = Span(start, ends[key], stride) if direction > 0 else Span(ends[key], start, stride)
    return Loop(direction, spans)


def _farthest(edges: list[_Edge], needed: dict[Key, int], direction: int) -> dict[Key, int] | None:
    """The farthest time in a direction at which each node is read, or None if that has no bound."""
    ends = dict(needed)
    for _ in range(len(edges) + 1):
        before = dict(ends)
        for reader, source, offset in edges:
            if reader in ends:
                time = ends[reader] + offset
                ends[source] = (max if direction > 0 else min)(time, ends.get(source, time))
        if ends == before:
            return ends
    return None


def _in_order(keys: list[Key], same_pass: list[_Edge]) -> list[Key]:
    sources = {key: [edge.source for edge in same_pass if edge.reader == key] for key in keys}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise InputError(f"node {error.args[1][0][0]!r} depends on itself at the same time") from None
