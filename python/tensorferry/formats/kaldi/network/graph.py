"""The nodes that some outputs depend on, in the order of their evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorferry import _core
from tensorferry.errors import InputError, listing
from tensorferry.formats.kaldi.network.descriptors import ONES, Combination, Key, Mask, Read, Term, Times

FEATURES, IVECTOR, RESULT = ("input", 0), ("ivector", 0), (" result", 0)

# Recipes for x-vectors pool over 10000 frames ahead; those for frame-level tasks over a hundred or so.
_WHOLE_UTTERANCE = 1000


def is_timeless(key: Key) -> bool:
    """Whether it is an input with one value for all frames."""
    return key == IVECTOR or key[0] == ONES


class Window(NamedTuple):
    """A sum over the frames that exist from t - left to t + right, at the multiples of `step`."""

    left: int
    right: int
    step: int
    period: int | None = None  # If given, t is rounded down to it; otherwise t must be a multiple of `step`.

    @property
    def is_whole_utterance(self) -> bool:
        return self.left == 0 and self.right >= _WHOLE_UTTERANCE

    def bounds(self, times: Times, frames: Times) -> tuple[Times, Times]:
        """Where each time's window starts and ends among the sorted `frames`."""
        centres = times - times % (self.period or self.step)
        starts = np.searchsorted(frames, centres - self.left)
        ends = np.searchsorted(frames, centres + self.right, "right")
        return starts, ends if self.period else np.where(centres == times, ends, starts)


class Node(NamedTuple):
    """Its terms are appended, summed over the window, cut to the columns, and passed through the component."""

    terms: Sequence[Term] = ()
    component: str | None = None
    takes_taps: bool = False  # The component gets the terms as a list.
    window: Window | None = None
    columns: tuple[int, int] | None = None  # the first, and how many
    input_dim: int | None = None  # only for the nodes that the caller supplies

    def parts(self) -> Iterator[Term]:
        return (part for term in self.terms for part in term.parts())

    def sources(self) -> list[Key]:
        return [part.source for part in self.parts() if isinstance(part, Read)]


class Graph:
    """Attributes:
    stages: Each is one node, or the nodes of one recurrence. A stage reads only itself and earlier ones.
    reach: No chain of reads leads further than this many frames, short of going round a recurrence.
    """

    def __init__(self, outputs: Sequence[str], define: Callable[[Key], Node]) -> None:
        self.nodes = {RESULT: Node([Read((output, 0)) for output in outputs])}
        pending = self.nodes[RESULT].sources()
        while pending:
            if (key := pending.pop()) not in self.nodes:
                self.nodes[key] = Node(input_dim=key[1]) if key[0] == ONES else define(key)
                pending += self.nodes[key].sources()
        self.stages = _strongly_connected({key: node.sources() for key, node in self.nodes.items()})
        self.reach = 1 + sum(map(_reach, self.nodes.values()))
        size = max(self.reach * len(self.nodes), self.period * (self.reach + len(self.nodes)))
        _core.Limit("objects").check(size, "the span of the network's time offsets")
        for stage in filter(self.is_recurrent, self.stages):
            if pooled := [key[0] for key in stage if self.nodes[key].window]:
                raise InputError(
                    f"node {pooled[0]!r} pools statistics inside a recurrence, which is unsupported"
                )

    @property
    def outputs(self) -> list[str]:
        return [name for name, _ in self.nodes[RESULT].sources()]

    @property
    def period(self) -> int:
        """Kaldi's modulus: shifting the input by a multiple of it shifts the output alike."""
        return math.lcm(*(period for node in self.nodes.values() for period in _periods(node)))

    def is_recurrent(self, stage: list[Key]) -> bool:
        return len(stage) > 1 or stage[0] in self.nodes[stage[0]].sources()

    def context(self) -> tuple[int, int]:
        """As Kaldi finds it: the most frames that are lost at each end, wherever the input starts."""
        length = 2 * self.reach + self.period
        left = right = 0
        for start in range(self.period):
            times = np.arange(start, start + length)
            found = Timeline(self, start, start + length).known(RESULT, times).tolist()
            if True not in found:
                raise InputError(
                    f"node {listing(self.outputs)} cannot be computed from 'input' and 'ivector': it needs another "
                    "input, or lies behind a recurrence that no IfDefined starts"
                )
            first = found.index(True)
            left, right = max(left, first), max(right, length - [*found, False].index(False, first))
        return left, right


class Timeline:
    """When each node can be computed, given the features from `start` to before `stop`."""

    def __init__(self, graph: Graph, start: int, stop: int) -> None:
        self.times: Times = np.arange(min(start, 0) - graph.reach, stop + graph.reach + 1)
        self._known = {key: np.zeros(len(self.times), bool) for key in graph.nodes}
        self._known[FEATURES] = (start <= self.times) & (self.times < stop)
        for stage in graph.stages:
            while sum(self._extend(key, graph.nodes[key]) for key in stage) and graph.is_recurrent(stage):
                pass

    def slots(self, times: Times) -> Times:
        """Nothing changes beyond the ends of the timeline, so they stand for all times past them."""
        return np.asarray(np.minimum(np.maximum(times - self.times[0], 0), len(self.times) - 1))

    def known(self, key: Key, times: Times) -> Mask:
        return self._known[key][self.slots(times)]

    def pooled_frames(self, node: Node, window: Window) -> Times:
        return self.times.compress(self._known[node.sources()[0]] & (self.times % window.step == 0))

    def _extend(self, key: Key, node: Node) -> bool:
        before = self._known[key]
        if node.window:
            starts, ends = node.window.bounds(self.times, self.pooled_frames(node, node.window))
            self._known[key] = starts < ends
        elif node.input_dim is None or is_timeless(key):
            known = np.ones(len(self.times), bool)
            for term in node.terms:
                known &= term.computable(self.times, self.known)
            self._known[key] = known
        return not np.array_equal(before, self._known[key])


def _reach(node: Node) -> int:
    if window := node.window:
        return window.step + (0 if window.is_whole_utterance else window.left + window.right)
    return max((sum(abs(amount) for _, amount in part.moves) for part in node.parts()), default=0)


def _periods(node: Node) -> Iterator[int]:
    for part in node.parts():
        yield from (amount for kind, amount in part.moves if kind == "Round")
        if isinstance(part, Combination) and part.kind == "Switch":
            yield len(part.terms)


def _strongly_connected(sources: Mapping[Key, list[Key]]) -> list[list[Key]]:
    """Kosaraju's algorithm. A group comes after the groups that it reads."""
    readers: dict[Key, list[Key]] = {key: [] for key in sources}
    for key, read in sources.items():
        for source in read:
            readers[source].append(key)
    seen: set[Key] = set()
    order = _post_order(sources, readers, set())
    return [_post_order([key], sources, seen) for key in reversed(order) if key not in seen]


def _post_order(roots: Iterable[Key], edges: Mapping[Key, list[Key]], seen: set[Key]) -> list[Key]:
    order: list[Key] = []
    path: list[Key] = []
    branches = [iter(roots)]
    while branches:
        key = next((key for key in branches[-1] if key not in seen), None)
        if key is None:
            branches.pop()
            order += [path.pop()] if path else []
        else:
            seen.add(key)
            path.append(key)
            branches.append(iter(edges[key]))
    return order
