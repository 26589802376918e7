"""Running a plan. A node's value is [batch, rows, dim], with a row for each time of its span."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.errors import UsageError, listing
from tensorferry.formats.kaldi.network.descriptors import ONES, Key
from tensorferry.formats.kaldi.network.graph import FEATURES, IVECTOR, Graph, Window
from tensorferry.nn import tracing
from tensorferry.nn.kaldi.coverage import is_fixed, moved
from tensorferry.nn.kaldi.loop_body import LoopBody, Operand, scaled_sum
from tensorferry.nn.kaldi.plan import Condition, Gather, Plan, Span, Stage, Step
from tensorferry.nn.kaldi.sizes import Sizes
from tensorferry.nn.recurrence import Recurrence, Tensors
from tensorferry.nn.timing import Chunk, Timing, only_where


class Value(NamedTuple):
    rows: Tensor
    span: Span | None  # None if its one row stands for all times


class Evaluation:
    """One run of a plan, on `blocks` periods of frames whose times count from `origin`."""

    def __init__(
        self,
        graph: Graph,
        sizes: Sizes,
        plan: Plan,
        modules: Mapping[Key, Callable[[Tensor | Tensors], Tensor]],
        timing: Timing,
        blocks: int,
        origin: int | Tensor = 0,
    ) -> None:
        self._graph, self._sizes, self._plan, self._modules = graph, sizes, plan, modules
        self._timing, self._blocks, self._origin = timing, blocks, origin
        self._values: dict[Key, Value] = {}

    def times(self, span: Span, like: Tensor) -> Tensor:
        return torch.arange(self._count(span), device=like.device) * span.stride + span.first

    def outputs(self, features: Value, ivector: Tensor | None, lengths: Tensor) -> Tensors:
        """The graph's outputs for utterances of these lengths, of [batch or 1, 1]."""
        plan, x = self._plan, features.rows
        self._like, self._lengths, self._stop = x, lengths, lengths
        if plan.stop_margin is not None:
            self._stop = lengths - 1 - (lengths - 1) % plan.subsampling + plan.stop_margin
        self._values[FEATURES] = features
        if ivector is not None:
            self._values[IVECTOR] = Value(ivector, None)
        for key in self._graph.nodes:
            if key[0] == ONES:
                self._values[key] = Value(x.new_ones(x.shape[0], 1, key[1]), None)
        for stage in plan.stages[:-1]:
            if stage.direction:
                self._run_recurrence(stage)
            else:
                step = stage.steps[0]
                self._keep(step, self._apply(step, self._terms(step)))
            for key in stage.spent:
                del self._values[key]
        result = plan.stages[-1].steps[0]
        return self._if_computable(self._terms(result), result)

    def _count(self, span: Span | None) -> int:
        if span is None:
            return 1
        margin = (span.last - span.first) // span.stride + 1
        return self._blocks * (self._plan.period // span.stride) + margin if span.grows else margin

    def _keep(self, step: Step, rows: Tensor) -> None:
        span = step.span
        if span and step.history > 0 and isinstance(self._timing, Chunk):
            rows = self._timing.with_past(rows, step.history)
            span = span._replace(first=span.first - step.history * span.stride)
        self._values[step.key] = Value(rows, span)

    def _terms(self, step: Step) -> Tensors:
        return [
            scaled_sum([(self._read(gather, step.reads), gather.scale) for gather in gathers])
            if gathers
            else self._zeros(step.reads, dim)
            for gathers, dim in zip(step.terms or [[]], self._sizes.terms[step.key] or [0], strict=True)
        ]

    def _zeros(self, span: Span | None, dim: int) -> Tensor:
        return self._like.new_zeros(self._like.shape[0], self._count(span), dim)

    def _apply(self, step: Step, terms: Tensors) -> Tensor:
        node = self._graph.nodes[step.key]
        if node.takes_taps:
            return self._modules[step.key](terms)
        y = terms[0] if len(terms) == 1 else torch.cat(terms, -1)
        if node.window and step.span and step.reads:
            y = self._window_sums(y, node.window, step.span, step.reads)
        if node.columns:
            y = y[..., node.columns[0] : sum(node.columns)]
        return self._modules[step.key](y) if node.component else y

    def _read(self, gather: Gather, span: Span | None) -> Tensor:
        x, held = self._values[gather.source]
        if span is None:
            return x
        if held is None:
            x = x.expand(-1, self._count(span), -1)
        elif is_fixed(gather.moves):
            row = (moved(0, gather.moves) - held.first) // held.stride
            x = x[:, row : row + 1].expand(-1, self._count(span), -1)
        elif any(kind == "Round" for kind, _ in gather.moves):
            times = self.times(span, x)
            for kind, amount in gather.moves:
                times = times + amount if kind == "Offset" else times - times % amount
            x = x.index_select(1, (times - held.first) // held.stride)
        else:
            x = _sliced(x, held, span, moved(0, gather.moves))
        mask = self._mask(gather, span)
        return x if mask is None else only_where(mask, x)

    def _mask(self, gather: Gather, span: Span) -> Tensor | None:
        mask = None if gather.when is None else self._holds(gather.when, span)
        if gather.unless is None:
            return mask
        return ~self._holds(gather.unless, span) if mask is None else mask & ~self._holds(gather.unless, span)

    def _holds(self, condition: Condition, span: Span) -> Tensor:
        """For each utterance, or once for all, whether a condition holds at each time."""
        times = self.times(span, self._like)[None] + self._origin
        found = torch.zeros_like(times, dtype=torch.bool)
        for (first, ahead, least_stop), phases in condition:
            inside = torch.ones_like(found)
            if phases is not None:
                inside = tracing.constant(phases, times)[times % len(phases)]
            if first > -math.inf:
                inside = inside & (times >= int(first))
            if ahead > -math.inf:
                inside = inside & (times + int(ahead) < self._stop)
            if least_stop > -math.inf:
                inside = inside & (self._stop >= int(least_stop))
            found = found | inside
        return found

    def _window_sums(self, x: Tensor, window: Window, span: Span, frames: Span) -> Tensor:
        # In doubles, since the difference of two long sums would lose the digits of a short window.
        totals = functional.pad(x, (0, 0, 1, 0)).double().cumsum(1)
        times = self.times(span, x)
        centres = times - times % (window.period or window.step) - frames.first

        def total_up_to(offset: int) -> Tensor:
            counts = (centres + (offset + window.step)).clamp(min=0) // window.step
            return totals.index_select(1, counts.clamp(max=self._count(frames)))

        return (total_up_to(window.right) - total_up_to(-window.left - 1)).to(x.dtype)

    def _run_recurrence(self, stage: Stage) -> None:
        inputs: Tensors = []  # What the loop does not feed is computed before it, for all times at once.

        def as_input(x: Tensor) -> int:
            inputs.append(x if stage.direction > 0 else x.flip(1))
            return len(inputs) - 1

        def operand(gather: Gather, span: Span) -> Operand:
            if gather.lag is None:
                return Operand(as_input(self._read(gather, span)), gather.scale)
            mask = self._mask(gather, span)
            return Operand(gather.source, gather.scale, gather.lag, None if mask is None else as_input(mask))

        terms = {
            step.key: [
                [operand(gather, step.span) for gather in gathers]
                or [Operand(as_input(self._zeros(step.span, dim)))]
                for gathers, dim in zip(step.terms, self._sizes.terms[step.key], strict=True)
            ]
            for step in stage.steps
            if step.span
        }
        steps = {step.key: step for step in stage.steps}
        body = LoopBody(terms, lambda key, values: self._apply(steps[key], values), stage.results)
        batch = self._like.shape[0]
        state = [
            self._like.new_zeros(batch, depth, self._sizes.nodes[key]) for key, depth in body.depths.items()
        ]
        results = self._timing.run(Recurrence(body.step, inputs, state, body.shortest_lag))
        for key, rows in zip(stage.results, results, strict=True):
            self._keep(steps[key], rows if stage.direction > 0 else rows.flip(1))

    def _if_computable(self, outputs: Tensors, result: Step) -> Tensors:
        """Fail if a row of the result does not exist, as when an utterance is shorter than the context."""
        if self._plan.computable is None or result.span is None or self._like.is_meta:
            return outputs
        times = self.times(result.span, self._like) + self._origin
        missing = ~self._holds(self._plan.computable, result.span) & (times >= 0) & (times < self._lengths)
        if tracing.is_recording():  # A graph cannot raise, but every runtime refuses an index out of range.
            index = missing.long().sum().clamp(max=1)[None]
            return [y[None].index_select(0, index)[0] for y in outputs]
        if missing.any():
            raise UsageError(
                f"node {listing(self._graph.outputs)} cannot be computed at every time asked for from "
                f"{int(self._lengths.min())} frames: the input is too short, or the node exists only at some times"
            )
        return outputs


def _sliced(x: Tensor, held: Span, wanted: Span, offset: int) -> Tensor:
    """The rows at `wanted` + `offset`, counted from both ends so that the slice fits every length."""
    start = (wanted.first + offset - held.first) // held.stride
    last = wanted.last + offset
    stop = (last - held.last) // held.stride if wanted.grows else (last - held.first) // held.stride + 1
    step = wanted.stride // held.stride
    return x if (start, stop, step) == (0, 0, 1) else x[:, start : stop or None : step]
