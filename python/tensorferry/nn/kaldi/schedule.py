"""What to compute, in which order, for an input of one length. This is all index work, with no tensors.

A node's value is a list of blocks of rows, one row for each time that is needed. Outside a recurrence there is one
block. Inside, each block holds the times that become computable together.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from tensorferry.errors import InputError, UsageError
from tensorferry.nn.kaldi.descriptors import Key, Mask, Read, Times, moved
from tensorferry.nn.kaldi.graph import FEATURES, RESULT, Graph, Timeline

ABSENT = -1


class Gather(NamedTuple):
    """Rows of some of a node's blocks, joined."""

    source: Key
    blocks: slice
    rows: slice | list[int]
    scale: float
    has_gaps: bool  # Some rows are ABSENT, and count as zeros.


class Step(NamedTuple):
    """One block of a node."""

    key: Key
    rows: int  # This is read only where a term has no gathers, and so is all zeros.
    terms: list[list[Gather]]  # Each term is the sum of its gathers.
    windows: tuple[list[int], list[int]] | None = None  # where each row's window starts and ends


class Stage(NamedTuple):
    steps: list[Step]
    spent: list[Key]  # No later stage reads these.


def plan(graph: Graph, frames: int, inputs: range, outputs: range) -> list[Stage]:
    """The input is given at the times in `inputs`, with its edge frames standing for those that it lacks."""
    timeline = Timeline(graph, inputs.start, inputs.stop)
    times = np.array(outputs)
    if not timeline.known(RESULT, times).all():
        raise UsageError(
            f"node {graph.output!r} cannot be computed at every time asked for from {frames} frames: "
            "the input is too short, or the node exists only at some times"
        )
    planner = _Planner(graph, timeline, frames)
    planner.require(times)
    return staged(graph, planner.steps)


def staged(graph: Graph, steps: Callable[[list[Key]], list[Step]]) -> list[Stage]:
    stages = [Stage(steps(stage), []) for stage in graph.stages]
    last_reader = {
        source: stage
        for stage, keys in zip(stages, graph.stages, strict=True)
        for key in keys
        for source in graph.nodes[key].sources()
    }
    for source, stage in last_reader.items():
        stage.spent.append(source)
    return stages


class _Planner:
    def __init__(self, graph: Graph, timeline: Timeline, frames: int) -> None:
        self._graph, self._timeline = graph, timeline
        self._needed = {key: np.zeros(len(timeline.times), bool) for key in graph.nodes}
        self._starts = {key: [0] for key in graph.nodes}  # the first row of each block
        self._rows = {key: np.zeros_like(timeline.times) for key in graph.nodes}  # the row of each time
        self._rows[FEATURES] = timeline.times.clip(0, frames - 1)  # This repeats the edge frames.

    def require(self, outputs: Times) -> None:
        """Mark, from the result backward, the times at which each node is needed."""
        timeline = self._timeline
        self._needed[RESULT][timeline.slots(outputs)] = True
        for stage in reversed(self._graph.stages):
            done = {key: np.zeros(len(timeline.times), bool) for key in stage}
            while pending := [key for key in reversed(stage) if (self._needed[key] != done[key]).any()]:
                for key in pending:
                    times, done[key] = (
                        timeline.times[self._needed[key] & ~done[key]],
                        self._needed[key].copy(),
                    )
                    for term in self._reads(key, times):
                        for read, used, slots in term:
                            self._needed[read.source][slots[used]] = True

    def steps(self, stage: list[Key]) -> list[Step]:
        if self._graph.nodes[stage[0]].input_dim is not None:
            return []
        needed = {key: self._timeline.times[self._needed[key]] for key in stage}
        if self._graph.is_recurrent(stage):
            blocks = list(self._unroll(needed))
        else:
            blocks = [(key, times.tolist()) for key, times in needed.items() if len(times)]
        ordered: dict[Key, list[int]] = {key: [] for key in stage}
        for key, times in blocks:
            ordered[key] += times
            self._starts[key].append(len(ordered[key]))
        needed = {key: np.array(times, np.int64) for key, times in ordered.items()}
        for key in stage:
            self._rows[key][self._timeline.slots(needed[key])] = np.arange(len(needed[key]))
        steps = {key: self._node_steps(key, needed[key]) for key in stage}
        return [next(steps[key]) for key, _ in blocks]

    def _reads(self, key: Key, times: Times) -> list[list[tuple[Read, Mask, Times]]]:
        """For each term: its reads, whether each is made at each time, and the slots that it then reads."""
        timeline, node = self._timeline, self._graph.nodes[key]
        if node.window:
            times = self._pooled(key, times)
        always = np.ones(len(times), bool)
        return [
            [
                (read, used, timeline.slots(moved(times, read.moves)))
                for read, used in term.reads(times, always, timeline.known)
            ]
            for term in node.terms
        ]

    def _pooled(self, key: Key, times: Times) -> Times:
        """The frames that lie in the window of any of the times."""
        node = self._graph.nodes[key]
        assert node.window
        frames = self._timeline.pooled_frames(node, node.window)
        opened, closed = (
            np.bincount(ends, minlength=len(frames) + 1) for ends in node.window.bounds(times, frames)
        )
        pooled: Times = frames[np.cumsum(opened - closed)[:-1] > 0]
        return pooled

    def _unroll(self, needed: dict[Key, Times]) -> Iterator[tuple[Key, list[int]]]:
        """A recurrence's blocks, level by level."""
        sorter: TopologicalSorter[tuple[Key, int]] = TopologicalSorter()
        for key, times in needed.items():
            if self._needed[key][[0, -1]].any():
                raise InputError(f"the recurrence through node {key[0]!r} never reaches a first frame")
            for time in times.tolist():
                sorter.add((key, time))
            for read, used, slots in (entry for term in self._reads(key, times) for entry in term):
                if read.source in needed:
                    earlier = self._timeline.times[slots[used]]
                    for time, source_time in zip(times[used].tolist(), earlier.tolist(), strict=True):
                        sorter.add((key, time), (read.source, source_time))
        try:
            sorter.prepare()
        except CycleError as error:
            raise InputError(f"node {error.args[1][0][0][0]!r} depends on itself at the same time") from None
        while ready := sorter.get_ready():
            sorter.done(*ready)
            level: dict[Key, list[int]] = {}
            for key, time in sorted(ready):
                level.setdefault(key, []).append(time)
            yield from level.items()

    def _node_steps(self, key: Key, times: Times) -> Iterator[Step]:
        terms = [
            [
                (read, np.where(used, self._rows[read.source][slots], ABSENT).tolist())
                for read, used, slots in term
            ]
            for term in self._reads(key, times)
        ]
        if window := self._graph.nodes[key].window:
            starts, ends = window.bounds(times, self._pooled(key, times))
            gathers = [self._gathers(term, slice(None)) for term in terms]
            yield Step(key, len(times), gathers, (starts.tolist(), ends.tolist()))
            return
        for start, end in zip(self._starts[key], self._starts[key][1:], strict=False):
            yield Step(key, end - start, [self._gathers(term, slice(start, end)) for term in terms])

    def _gathers(self, term: list[tuple[Read, list[int]]], block: slice) -> list[Gather]:
        return [gather for read, rows in term if (gather := self._gather(read, rows[block]))]

    def _gather(self, read: Read, rows: list[int]) -> Gather | None:
        stride = rows[1] - rows[0] if len(rows) > 1 else 1
        is_even = rows[0] != ABSENT and stride > 0 and rows == list(range(rows[0], rows[-1] + 1, stride))
        present = rows if is_even else sorted(row for row in rows if row != ABSENT)
        if not present:
            return None
        starts = self._starts[read.source]
        blocks = slice(bisect_right(starts, present[0]) - 1, bisect_right(starts, present[-1]))
        base = starts[blocks.start]
        if is_even:
            return Gather(
                read.source, blocks, slice(rows[0] - base, rows[-1] + 1 - base, stride), read.scale, False
            )
        rows = [row if row == ABSENT else row - base for row in rows]
        return Gather(read.source, blocks, rows, read.scale, len(present) < len(rows))
