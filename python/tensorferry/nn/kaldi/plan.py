"""The records of a plan: which rows of which nodes to compute, in which order, for an input of any length.

A plan counts the input in blocks of `Plan.period` frames. With n frames in all blocks together, each node is
computed from a fixed time to a fixed distance from n, so nothing in a plan depends on n.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorferry.formats.kaldi.network.descriptors import Key, Moves
from tensorferry.nn.kaldi.coverage import Cover, Interval


class Span(NamedTuple):
    """The times from `first` to n + `last`, `stride` apart. If it does not grow with n, it ends at `last`."""

    first: int
    last: int
    stride: int
    grows: bool = True

    def growing(self, period: int) -> Span:
        """A span that grows, and contains this one even when there is only one block."""
        return self if self.grows else Span(self.first, self.last - period, self.stride)

    def union(self, other: Span, period: int) -> Span:
        a, b = (self, other) if self.grows == other.grows else (self.growing(period), other.growing(period))
        stride = math.gcd(a.stride, b.stride, a.first - b.first)
        return Span(min(a.first, b.first), max(a.last, b.last), stride, a.grows)

    def newest(self) -> Span:
        """The part that a chunk of a stream adds to what the chunk before it computed."""
        return self._replace(first=self.last + self.stride)


# A cover in the form that is evaluated: each interval with the phases for which it counts, or None for all.
Condition = tuple[tuple[Interval, tuple[bool, ...] | None], ...]


class Tap(NamedTuple):
    """A scaled read of a node, which counts as zeros outside `when` and inside `unless`."""

    source: Key
    moves: Moves
    scale: float
    when: Cover
    unless: Cover


class Gather(NamedTuple):
    """A tap as one step makes it. Inside a recurrence, `lag` says how many rows back it reads."""

    source: Key
    moves: Moves
    scale: float
    when: Condition | None
    unless: Condition | None
    lag: int | None = None


class Step(NamedTuple):
    """The computation of one node.

    Attributes:
        span: The times of its rows. It is None if the node has one value for all times.
        reads: The times at which its terms are made. They differ from `span` if it pools.
        terms: Each is the sum of its gathers.
        history: In a stream, how many rows of earlier chunks later steps read.
    """

    key: Key
    span: Span | None
    reads: Span | None
    terms: list[list[Gather]]
    history: int = 0


class Stage(NamedTuple):
    """One step, or the steps of a recurrence.

    Attributes:
        direction: 1 or -1 for a recurrence that runs forward or backward in time, and otherwise 0.
        results: The nodes that later stages read.
        spent: The nodes that no later stage reads.
    """

    steps: list[Step]
    direction: int
    results: list[Key]
    spent: list[Key]


class Plan(NamedTuple):
    """All the stages of a graph, in the order in which they run.

    Attributes:
        features: The times at which the features are read.
        stop_margin: For rows up to time t, Kaldi supplies the features to before t + `stop_margin`.
            It is None for one row from a whole utterance, whose features are not padded.
        computable: When the result exists, unless it always does.
    """

    stages: list[Stage]
    period: int
    subsampling: int
    features: Span
    stop_margin: int | None
    computable: Condition | None


class Outdated:
    """Stands for a record of an older kind of plan, while a saved module is unpickled."""

    def __new__(cls, *fields: object) -> Outdated:
        return super().__new__(cls)
