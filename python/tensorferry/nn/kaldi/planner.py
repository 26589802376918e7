"""Making the plans for a graph: from the result backward, each node gets the span that its readers need."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorferry import _core
from tensorferry.formats.kaldi.network.descriptors import Key, Read, Term
from tensorferry.formats.kaldi.network.graph import FEATURES, RESULT, Graph, Window, is_timeless
from tensorferry.nn.kaldi import loops
from tensorferry.nn.kaldi.coverage import (
    Cover,
    Coverage,
    Interval,
    both,
    bounds,
    centre,
    either,
    is_fixed,
    moved,
    round_down,
    round_up,
)
from tensorferry.nn.kaldi.plan import Condition, Gather, Plan, Span, Stage, Step, Tap

_ALL_THAT_FOLLOWS = 1000  # A window that reaches this many frames ahead is meant to reach the end.


class Planner:
    """Plans a graph once, for inputs of every length.

    Attributes:
        whole: The plan for whole utterances.
        streaming: The plan for one chunk, in which each node adds its newest rows to those that it has kept.
        min_frames: The shortest utterance that gives a result.
        obstacle: Why the network cannot stream, if it cannot.
    """

    def __init__(
        self, graph: Graph, context: tuple[int, int], subsampling: int, whole_utterance: bool
    ) -> None:
        left, right = (0, 0) if whole_utterance else context
        self._graph, self._subsampling = graph, 1 if whole_utterance else subsampling
        windows = [node.window for node in graph.nodes.values() if node.window]
        steps = [size for window in windows for size in (window.step, window.period or 1)]
        self._period = math.lcm(self._subsampling, graph.period, *steps)
        _core.Limit("objects").check(self._period * (self._period + len(graph.nodes)), "the network's period")
        self._coverage = Coverage(graph, -left, self._period)
        self._latest = right - self._subsampling  # The features end at n + this, or before.
        self._constants = self._find_constants()
        self.obstacle = "it gives one row for the whole utterance" if whole_utterance else None

        result = Span(0, 0, self._period, False) if whole_utterance else Span(0, -subsampling, subsampling)
        self._needed: dict[Key, Span] = {RESULT: result}
        stages = [stage for keys in reversed(graph.stages) if (stage := self._stage(keys))]
        self.whole = Plan(
            _with_lifetimes(stages[::-1]),
            self._period,
            self._subsampling,
            self._needed.get(FEATURES, Span(0, 0, self._period, False)),
            None if whole_utterance else right + 1,
            self._result_condition(result, right),
        )
        self.streaming = self._streaming_plan()
        stops = [max(ahead + 1, stop) for first, ahead, stop in self._coverage.nodes[RESULT][0] if first <= 0]
        self.min_frames = int(max(min(stops, default=1), 1)) if whole_utterance else 1

    def _streaming_plan(self) -> Plan:
        earliest: dict[Key, int] = {}
        stages = []
        for stage in reversed(self.whole.stages):
            steps = []
            for step in stage.steps:
                if step.span:
                    span, window = step.span.newest(), self._graph.nodes[step.key].window
                    history = (span.first - earliest.get(step.key, span.first)) // span.stride
                    reads = _pooled(window, span) if window else span
                    step = step._replace(span=span, reads=reads, history=history)
                    for gather in (gather for term in step.terms for gather in term if gather.lag is None):
                        time = moved(reads.first, gather.moves)
                        earliest[gather.source] = min(time, earliest.get(gather.source, time))
                steps.append(step)
            stages.append(stage._replace(steps=steps))
        features = self.whole.features._replace(first=earliest.get(FEATURES, 0))
        return self.whole._replace(stages=stages[::-1], features=features)

    def _find_constants(self) -> set[Key]:
        """The nodes that have one value for all times, such as those that only read the i-vector."""
        found = set(filter(is_timeless, self._graph.nodes))
        for key, *_ in self._graph.stages:
            node = self._graph.nodes[key]
            if node.input_dim is None and node.window is None and key != RESULT:
                parts = node.parts()
                if all(
                    part.source in found if isinstance(part, Read) else part.kind == "Sum" for part in parts
                ):
                    found.add(key)
        return found

    def _stage(self, keys: list[Key]) -> Stage | None:
        key, node = keys[0], self._graph.nodes[keys[0]]
        if node.input_dim is not None or not any(key in self._needed for key in keys):
            return None
        if self._graph.is_recurrent(keys):
            return self._recurrent_stage(keys)
        span = reads = self._needed[key]
        if node.window:
            source = node.sources()[0]
            reads = self._clipped(node.window, span, self._coverage.nodes[source], key)
            terms = [[Tap(source, (), 1.0, self._coverage.nodes[source], self._coverage.never)]]
        else:
            terms = self._terms(key)
        gathers = [self._gathers(term, reads) for term in terms]
        step = Step(key, None, None, gathers) if key in self._constants else Step(key, span, reads, gathers)
        return Stage([step], 0, [], [])

    def _recurrent_stage(self, keys: list[Key]) -> Stage:
        terms = {
            key: [[part for tap in term for part in self._as_offsets(tap, keys)] for term in self._terms(key)]
            for key in keys
            if any(self._coverage.nodes[key])
        }
        needed = {key: self._needed[key].growing(self._period) for key in terms if key in self._needed}
        limits = {key: bounds(self._coverage.nodes[key]) for key in terms}
        loop = loops.arrange(terms, needed, limits, self._latest)
        if loop.direction < 0:
            self.obstacle = f"the recurrence through node {keys[0][0]!r} runs backward in time"
        steps = [
            Step(key, span, span, [self._gathers(term, span, loop) for term in terms[key]])
            for key, span in loop.spans.items()
        ]
        return Stage(steps, loop.direction, [], [])

    def _terms(self, key: Key) -> list[list[Tap]]:
        always, never = self._coverage.always, self._coverage.never
        return [list(self._taps(term, always, never)) for term in self._graph.nodes[key].terms]

    def _taps(self, term: Term, when: Cover, unless: Cover) -> Iterator[Tap]:
        """The reads that add up to a term, each with the times at which it is made."""
        if isinstance(term, Read):
            if any(when) and any(self._coverage.nodes[term.source]):
                yield Tap(term.source, term.moves, term.scale, when, unless)
            return
        for index, part in enumerate(term.terms):
            if term.kind == "Sum":
                yield from self._taps(part, when, unless)
            elif term.kind == "Switch":
                turn = self._coverage.turn(term.moves, index, len(term.terms))
                yield from self._taps(part, both(when, turn), unless)
            else:  # IfDefined and Failover take the first part that can be computed.
                computable = self._coverage.of_term(part)
                yield from self._taps(part, both(when, computable), unless)
                unless = either(unless, computable)

    def _as_offsets(self, tap: Tap, inside: list[Key]) -> Iterator[Tap]:
        """Within a recurrence, a read that rounds the time becomes a plain offset for each phase."""
        if tap.source not in inside or is_fixed(tap.moves):
            yield tap
            return
        offsets = [moved(phase, tap.moves) - phase for phase in range(self._period)]
        for offset in dict.fromkeys(offsets):
            phases = self._coverage.at_phases(phase for phase, own in enumerate(offsets) if own == offset)
            yield tap._replace(moves=(("Offset", offset),), when=both(tap.when, phases))

    def _gathers(self, taps: list[Tap], span: Span, loop: loops.Loop | None = None) -> list[Gather]:
        """The taps as they are made at these times. Their sources become needed."""
        gathers = []
        for tap in taps:
            when, unless = self._condition(tap.when, span), self._condition(tap.unless, span)
            lag = loop.lag(span, tap) if loop and tap.source in loop.spans else None
            if lag is None:
                self._require(tap, span)
            is_certain = when == ((Interval(), None),)
            gathers.append(
                Gather(tap.source, tap.moves, tap.scale, None if is_certain else when, unless or None, lag)
            )
        # An unscaled one goes first, so that a scaled bypass costs one pass over the data.
        return sorted(gathers, key=lambda gather: gather.scale != 1)

    def _require(self, tap: Tap, span: Span) -> None:
        first, last = moved(span.first, tap.moves), moved(span.last, tap.moves)
        times = range(span.first, span.first + self._period, span.stride)
        stride = math.gcd(self._period, *(moved(time, tap.moves) - first for time in times))
        wanted = Span(first, last, stride, span.grows and not is_fixed(tap.moves))
        if is_fixed(tap.moves) and tap.source not in self._constants:
            self.obstacle = f"every frame reads node {tap.source[0]!r} at time {first}"
        self._needed[tap.source] = wanted.union(self._needed.get(tap.source, wanted), self._period)

    def _clipped(self, window: Window, span: Span, source: Cover, key: Key) -> Span:
        """The frames that the windows at these times pool, less those that no input has."""
        frames, limits = _pooled(window, span), bounds(source)
        if window.right >= _ALL_THAT_FOLLOWS and math.isfinite(limits.ahead):
            self.obstacle = f"node {key[0]!r} pools statistics up to {window.right} frames ahead"
            frames = Span(
                frames.first, round_down(self._latest - int(limits.ahead), window.step), window.step
            )
        first = round_up(int(max(frames.first, limits.first)), window.step)
        return frames._replace(first=min(first, frames.last + self._period * frames.grows))

    def _condition(self, cover: Cover, span: Span) -> Condition:
        phases = range(span.first % span.stride, self._period, span.stride)
        intervals = sorted({interval for phase in phases for interval in cover[phase]})
        tables = [tuple(interval in choices for choices in cover) for interval in intervals]
        return tuple(
            (interval, None if all(table[phase] for phase in phases) else table)
            for interval, table in zip(intervals, tables, strict=True)
        )

    def _result_condition(self, result: Span, right: int) -> Condition | None:
        """When the result can be computed, unless that is sure for every row of every input."""
        cover = self._coverage.nodes[RESULT]
        is_sure = all(
            any(interval.contains(Interval(time, right, time + right + 1)) for interval in cover[time])
            for time in range(0, self._period, result.stride)
        )
        return None if is_sure else self._condition(cover, result)


def _pooled(window: Window, span: Span) -> Span:
    first = round_up(centre(window, span.first) - window.left, window.step)
    return Span(
        first, round_down(centre(window, span.last) + window.right, window.step), window.step, span.grows
    )


def _with_lifetimes(stages: list[Stage]) -> list[Stage]:
    last_readers = {
        gather.source: stage
        for stage in stages
        for step in stage.steps
        for term in step.terms
        for gather in term
        if gather.lag is None
    }
    for source, stage in last_readers.items():
        stage.spent.append(source)
    for stage in stages:
        stage.results.extend(step.key for step in stage.steps if step.key in last_readers)
    return stages
