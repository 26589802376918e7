"""An nnet2 or nnet3 network as a module."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from tensorferry.errors import InputError, UsageError
from tensorferry.networks import kaldi as networks
from tensorferry.networks.kaldi import Description
from tensorferry.nn import registry
from tensorferry.nn.kaldi import layers, nnet2, nnet3, schedule, sliding
from tensorferry.nn.kaldi.config import Config, chain_lines
from tensorferry.nn.kaldi.descriptors import ONES, Key
from tensorferry.nn.kaldi.graph import FEATURES, IVECTOR, RESULT, Graph
from tensorferry.nn.kaldi.schedule import Gather, Stage, Step
from tensorferry.nn.kaldi.sizes import Sizes, measure
from tensorferry.tree import join

Values = dict[Key, list[Tensor]]

_PLANS_KEPT = 32


class Network(layers.Container):
    """Computes what nnet3-compute does on one chunk, or with `whole_utterance` what nnet3-xvector-compute does."""

    def __init__(
        self, graph: Graph, sizes: Sizes, frame_subsampling: int, whole_utterance: bool, has_ivector: bool
    ) -> None:
        super().__init__()
        self.left_context, self.right_context = graph.context()
        self.frame_subsampling = frame_subsampling
        self.whole_utterance = whole_utterance
        self._graph, self._sizes, self._has_ivector = graph, sizes, has_ivector
        self._sliding = sliding.plan(graph)
        self._plans: dict[tuple[range, range, int], list[Stage]] = {}

    def forward(self, feats: Tensor, ivector: Tensor | None = None) -> Tensor:
        x = layers.as_batch(feats, self._sizes.nodes.get(FEATURES))
        nodes = self._graph.nodes
        values: Values = {key: [x.new_ones(x.shape[0], 1, key[1])] for key in nodes if key[0] == ONES}
        values[FEATURES] = [x]
        if IVECTOR in nodes:
            values[IVECTOR] = [self._ivector_rows(ivector, x)]
        elif ivector is not None and not self._has_ivector:
            raise UsageError("this network has no i-vector input; if it takes one, append it to each frame")
        modules = {key: layers.find(self, node.component) for key, node in nodes.items() if node.component}
        if self._sliding and self.frame_subsampling == 1 and not self.whole_utterance:
            stages = self._sliding.stages
            for key, (first, last) in self._sliding.inputs.items():
                times = torch.arange(first, x.shape[1] + last, device=x.device)
                values[key] = [values[key][0][:, times.clamp(0, values[key][0].shape[1] - 1)]]
        else:
            stages = self._plan(int(x.shape[1]))
        for stage in stages:
            for step in stage.steps:
                block = self._input_of(step, values, x)
                if step.key in modules:
                    block = modules[step.key](block)
                assert isinstance(block, Tensor)
                values.setdefault(step.key, []).append(block)
            for key in stage.spent:
                values.pop(key, None)
        return values[RESULT][0] if feats.ndim == 3 else values[RESULT][0][0]

    def _ivector_rows(self, ivector: Tensor | None, x: Tensor) -> Tensor:
        dim = self._sizes.nodes[IVECTOR]
        shapes = (
            [(x.shape[0], dim), (1, dim)] if isinstance(ivector, Tensor) and ivector.ndim == 2 else [(dim,)]
        )
        if not isinstance(ivector, Tensor) or ivector.shape not in shapes:
            found = list(ivector.shape) if isinstance(ivector, Tensor) else type(ivector).__name__
            raise UsageError(
                f"this network needs ivector=, a tensor of [{dim}] or [batch, {dim}], not {found}"
            )
        return ivector.to(x.dtype).reshape(-1, 1, dim).expand(x.shape[0], 1, dim)

    def _plan(self, frames: int) -> list[Stage]:
        if self.whole_utterance:
            inputs, outputs = range(frames), range(1)
        else:
            outputs = range(0, frames, self.frame_subsampling)
            inputs = range(-self.left_context, outputs[-1] + 1 + self.right_context)
        plan = self._plans.get((inputs, outputs, frames))
        if plan is None:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            plan = self._plans[inputs, outputs, frames] = schedule.plan(self._graph, frames, inputs, outputs)
        return plan

    def _input_of(self, step: Step, values: Values, like: Tensor) -> Tensor | list[Tensor]:
        node = self._graph.nodes[step.key]
        terms = [
            _add_up(gathers, values) if gathers else like.new_zeros(like.shape[0], step.rows, dim)
            for gathers, dim in zip(step.terms or [[]], self._sizes.terms[step.key] or [0], strict=True)
        ]
        if node.takes_taps:
            return terms
        x = _joined(terms, -1)
        if step.windows:
            # In doubles, since the difference of two long sums would lose the digits of a short window.
            totals = functional.pad(x.cumsum(1, dtype=torch.float64), (0, 0, 1, 0))
            x = (totals[:, step.windows[1]] - totals[:, step.windows[0]]).to(x.dtype)
        return x.narrow(-1, *node.columns) if node.columns else x


def build(
    description: Description,
    tensors: Mapping[str, Tensor],
    output: str | None,
    frame_subsampling: int,
    whole_utterance: bool | None,
) -> Network:
    family = nnet3.FAMILY if description["kind"] == "nnet3" else nnet2.FAMILY
    components = {part.get("name", str(index)): part for index, part in enumerate(description["components"])}
    described = {name: layers.describe(part, name, tensors) for name, part in components.items()}
    config = Config(description["config"] if family is nnet3.FAMILY else chain_lines(described), described)
    graph = config.graph(output or "output")
    used = {node.component for node in graph.nodes.values()}
    modules = {}
    for name, component in components.items():
        try:
            modules[name] = _module(family, component, described[name], tensors)
        except InputError:
            if name in used:
                raise
    if whole_utterance is None:
        whole_utterance = any(node.window and node.window.is_whole_utterance for node in graph.nodes.values())
    sizes = measure(graph, described, modules)
    network = Network(graph, sizes, frame_subsampling, whole_utterance, config.has_input(IVECTOR[0]))
    for name in sorted(modules, key=lambda name: name.count(".")):
        layers.place(network, name, modules[name])
    return network


def _module(
    family: layers.Family, component: Description, layer: registry.Layer, tensors: Mapping[str, Tensor]
) -> nn.Module:
    nets = {
        str(index): _module(family, part, layers.describe(part, join(layer.name, index), tensors), tensors)
        for index, part in enumerate(networks.values(component["items"], "component"))
    }
    module = family.module(layer, nets)
    if (
        isinstance(module, layers.Component)
        and layer.type == "BatchNormComponent"
        and not layer.attributes["Count"]
    ):
        reason = "has seen no data, so Kaldi makes up random statistics for it (train it for a step first)"
        raise registry.unsupported(family.name, layer.type, layer.name, reason)
    return module.eval()


def _joined(tensors: list[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)


def _add_up(gathers: list[Gather], values: Values) -> Tensor:
    # An unscaled one goes first, so that a scaled bypass costs one pass over the data.
    first, *others = sorted(gathers, key=lambda gather: gather.scale != 1)
    total = _rows(first, values) if first.scale == 1 else _rows(first, values) * first.scale
    for gather in others:
        total = torch.add(total, _rows(gather, values), alpha=gather.scale)
    return total


def _rows(gather: Gather, values: Values) -> Tensor:
    x = _joined(values[gather.source][gather.blocks], 1)
    if gather.has_gaps:  # ABSENT, as an index, is the last row.
        x = functional.pad(x, (0, 0, 0, 1))
    return x[:, gather.rows]
