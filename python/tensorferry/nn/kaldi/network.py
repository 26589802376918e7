"""An nnet2 or nnet3 network as a module."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorferry.errors import UsageError
from tensorferry.formats.kaldi.network.graph import FEATURES, IVECTOR, Graph
from tensorferry.nn import tracing
from tensorferry.nn.kaldi import layers, online
from tensorferry.nn.kaldi.coverage import round_up
from tensorferry.nn.kaldi.evaluation import Evaluation, Value
from tensorferry.nn.kaldi.plan import Plan, Span
from tensorferry.nn.kaldi.planner import Planner
from tensorferry.nn.kaldi.sizes import Sizes
from tensorferry.nn.recurrence import Tensors
from tensorferry.nn.speech import Lengths, Pace, Result, SpeechModule
from tensorferry.nn.timing import Chunk, Timing, needs_the_future

_SMALLEST_PROBABILITY = 1e-20


class Branch(NamedTuple):
    """Outputs that are computed together, and what they depend on."""

    graph: Graph
    sizes: Sizes
    context: tuple[int, int]
    whole_utterance: bool


class Network(SpeechModule, layers.Container):
    """Computes what nnet3-compute does, or with `whole_utterance` what nnet3-xvector-compute does.

    Attributes:
        priors_apply_to: Whether the node `output` holds "logs" or "probabilities", if the priors apply to it.
    """

    priors_apply_to: str | None = None

    def __init__(
        self, branches: list[Branch], output_names: Sequence[str], frame_subsampling: int, has_ivector: bool
    ) -> None:
        super().__init__()
        self.frame_subsampling, self._has_ivector = frame_subsampling, has_ivector
        self._set_branches(branches, output_names)
        self._make_plans()

    def forward(
        self,
        feats: Tensor,
        ivector: Tensor | None = None,
        lengths: Lengths | None = None,
        online_ivectors: Tensor | None = None,
        online_ivector_period: int | None = None,
        frames_per_chunk: int | None = None,
    ) -> Result:
        """Run whole utterances.

        Args:
            feats: [frames, dim] or [batch, frames, dim].
            ivector: [dim] or [batch, dim], if the network takes one.
            lengths: The number of frames in each utterance of a padded batch.
            online_ivectors: [rows, dim] or [batch, rows, dim], in place of `ivector`.
            online_ivector_period: How many frames there are to each of those rows.
            frames_per_chunk: Compute each chunk of this size by itself, as nnet3-compute does. It is 50 with
                `online_ivectors`, and otherwise the whole utterance is one chunk.
        """
        if online_ivectors is None and online_ivector_period is None and frames_per_chunk is None:
            return super().forward(feats, ivector, lengths)
        if any(branch.whole_utterance for branch in self._branches):
            raise needs_the_future("it gives one row for the whole utterance")
        x, timing = self.prepare(feats, lengths)
        modulus = math.lcm(self.frame_subsampling, *[branch.graph.period for branch in self._branches])
        chunks = online.Chunks.of(
            x, timing.frame_counts(x), frames_per_chunk, modulus, self.frame_subsampling
        )
        if online_ivectors is None and online_ivector_period is None:
            rows = self.ivector_rows(ivector, x)
            rows = None if rows is None else chunks.repeated(rows)
        elif ivector is not None:
            raise UsageError("pass ivector= or online_ivectors=, not both")
        elif self.ivector_dim is None:
            rows = self.ivector_rows(online_ivectors, x)
        else:
            rows = chunks.ivectors(online_ivectors, online_ivector_period, self.ivector_dim).to(x.dtype)
        outputs = []
        for branch, planner in zip(self._branches, self._current_planners(), strict=True):
            evaluation = self._evaluation(branch, planner.whole, timing, chunks.size)
            span = planner.whole.features
            features = Value(chunks.frames(x, evaluation.times(span, x)), span)
            outputs += [
                chunks.joined(y) for y in evaluation.outputs(features, rows, chunks.lengths.reshape(-1, 1))
            ]
        return self.result(self._in_order(outputs), feats.ndim, timing)

    def compute(self, x: Tensor, ivector: Tensor | None, timing: Timing) -> Tensors:
        outputs = []
        for branch, planner in zip(self._branches, self._current_planners(), strict=True):
            if isinstance(timing, Chunk):
                outputs += self._on_chunk(branch, planner.streaming, x, ivector, timing)
            else:
                outputs += self._on_utterances(branch, planner.whole, x, ivector, timing)
        return self._in_order(outputs)

    def pace(self) -> Pace:
        planners = self._current_planners()
        if obstacles := [planner.obstacle for planner in planners if planner.obstacle]:
            raise needs_the_future(obstacles[0])
        paces = [_pace(planner.whole) for planner in planners]
        periods, lookaheads, warm_ups = zip(*paces, strict=True)
        return Pace(math.lcm(*periods), max(lookaheads), max(warm_ups))

    def ivector_rows(self, ivector: Tensor | None, x: Tensor) -> Tensor | None:
        is_unused = self._has_ivector and self.ivector_dim is None  # by the chosen outputs
        return None if is_unused else super().ivector_rows(ivector, x)

    def __getstate__(self) -> dict[str, Any]:
        """Plans are not saved, so that their form is free to change."""
        return {
            name: value for name, value in vars(self).items() if name not in ("_planners", "_planned_for")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        older = {
            name: state.pop(name) for name in ("_graph", "_sizes", "_sliding", "_plans") if name in state
        }
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if older:  # Version 0.1.0 had one output.
            context = self.left_context, self.right_context
            branch = Branch(older["_graph"], older["_sizes"], context, self.whole_utterance)
            self._set_branches([branch], branch.graph.outputs)
        self._make_plans()

    def _set_branches(self, branches: list[Branch], output_names: Sequence[str]) -> None:
        self._branches, self.output_names = branches, list(output_names)
        self.left_context, self.right_context = map(
            max, zip(*(branch.context for branch in branches), strict=True)
        )
        self.whole_utterance = all(branch.whole_utterance for branch in branches)
        widths = {key: dim for branch in branches for key, dim in branch.sizes.nodes.items()}
        self.input_dim, self.ivector_dim = widths.get(FEATURES), widths.get(IVECTOR)
        computed = [name for branch in branches for name in branch.graph.outputs]
        self._order = [computed.index(name) for name in output_names]

    def _make_plans(self) -> None:
        self._planned_for = self.frame_subsampling
        self._planners = [
            Planner(branch.graph, branch.context, self.frame_subsampling, branch.whole_utterance)
            for branch in self._branches
        ]
        self.min_frames = max(planner.min_frames for planner in self._planners)

    def _current_planners(self) -> list[Planner]:
        if self._planned_for != self.frame_subsampling:
            self._make_plans()
        return self._planners

    def _evaluation(
        self, branch: Branch, plan: Plan, timing: Timing, frames: int, origin: Any = 0
    ) -> Evaluation:
        nodes = branch.graph.nodes
        modules = {key: layers.find(self, node.component) for key, node in nodes.items() if node.component}
        blocks = (frames + (plan.period - 1)) // plan.period
        return Evaluation(branch.graph, branch.sizes, plan, modules, timing, blocks, origin)

    def _on_utterances(
        self, branch: Branch, plan: Plan, x: Tensor, ivector: Tensor | None, timing: Timing
    ) -> Tensors:
        frames = x.shape[1]
        evaluation = self._evaluation(branch, plan, timing, frames + tracing.spare_frames(plan.period))
        times = evaluation.times(plan.features, x).clamp(min=0).clamp(max=frames - 1)
        outputs = evaluation.outputs(
            Value(x.index_select(1, times), plan.features), ivector, timing.frame_counts(x)
        )
        if branch.whole_utterance:
            return outputs
        return [tracing.first_rows(y, (frames + (plan.subsampling - 1)) // plan.subsampling) for y in outputs]

    def _on_chunk(
        self, branch: Branch, plan: Plan, x: Tensor, ivector: Tensor | None, chunk: Chunk
    ) -> Tensors:
        lag = chunk.lookahead + 1 - plan.subsampling  # of the first row behind the first frame
        first = min(plan.features.first, lag)
        features = Value(chunk.with_past(x, lag - first), Span(first, lag - 1, 1))
        evaluation = self._evaluation(branch, plan, chunk, x.shape[1], chunk.start - lag)
        return evaluation.outputs(features, ivector, chunk.lengths)

    def _in_order(self, outputs: Tensors) -> Tensors:
        """The outputs in the order in which they were asked for, with the priors applied."""
        return [
            self._with_priors(outputs[index]) if name == "output" and self.priors_apply_to else outputs[index]
            for name, index in zip(self.output_names, self._order, strict=True)
        ]

    def _with_priors(self, y: Tensor) -> Tensor:
        logs = y if self.priors_apply_to == "logs" else y.clamp(min=_SMALLEST_PROBABILITY).log()
        return logs - torch.log(self.get_buffer("priors").to(y.dtype))


def _pace(plan: Plan) -> Pace:
    assert plan.stop_margin is not None
    step, right = plan.subsampling, plan.stop_margin - 1
    ahead = plan.features.last + step
    # Kaldi supplies frames to `right` past the last row, so an optional one exists only if a later row does.
    lookahead = max(ahead, round_up(ahead - right, step), 0)
    spans = [step.span for stage in plan.stages for step in stage.steps if step.span]
    longest = max(span.last + span.stride - span.first for span in spans)
    return Pace(plan.period, lookahead, max(longest + step - 1 - lookahead, -plan.features.first, 0))
