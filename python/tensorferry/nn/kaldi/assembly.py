"""Building the module for an nnet2 or nnet3 network from its description."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from tensorferry.errors import InputError, UsageError
from tensorferry.formats.kaldi.network.config import Config
from tensorferry.formats.kaldi.network.descriptors import Combination
from tensorferry.formats.kaldi.network.graph import IVECTOR, Graph
from tensorferry.formats.kaldi.network.layers import Layer
from tensorferry.formats.kaldi.network.records import Nnet2, Nnet3
from tensorferry.nn import registry
from tensorferry.nn.kaldi import layers, nnet2, nnet3
from tensorferry.nn.kaldi.network import Branch, Network
from tensorferry.nn.kaldi.sizes import measure


def build(
    description: Nnet2 | Nnet3,
    tensors: Mapping[str, Tensor],
    outputs: Sequence[str],
    frame_subsampling: int,
    whole_utterance: bool | None,
    priors: bool,
) -> Network:
    family = nnet3.FAMILY if isinstance(description, Nnet3) else nnet2.FAMILY
    config = Config(description)
    graphs = _graphs(config, outputs, whole_utterance)
    used = {node.component for graph, _ in graphs for node in graph.nodes.values()}
    modules = {}
    for name, layer in config.layers.items():
        try:
            modules[name] = _module(family, layer, tensors)
        except InputError:
            if name in used:
                raise
    branches = [
        Branch(graph, measure(graph, config.layers, modules), graph.context(), whole)
        for graph, whole in graphs
    ]
    network = Network(branches, outputs, frame_subsampling, config.has_input(IVECTOR[0]))
    for name in sorted(modules, key=lambda name: name.count(".")):
        layers.place(network, name, modules[name])
    if priors:
        _check_priors(tensors.get("priors"), branches)
        is_log = family is nnet3.FAMILY or [*config.layers.values()][-1].short_type == "LogSoftmax"
        network.priors_apply_to = "logs" if is_log else "probabilities"
    return network


def _graphs(config: Config, outputs: Sequence[str], whole_utterance: bool | None) -> list[tuple[Graph, bool]]:
    """The graphs that compute the outputs, each with whether it gives one row for the whole utterance.

    Outputs share a graph unless that would change one: some depend on how far the features are padded.
    """
    groups: dict[tuple[bool, tuple[int, int] | None], list[Graph]] = {}
    for graph in map(config.graph, dict.fromkeys(outputs)):
        windows = [node.window for node in graph.nodes.values() if node.window]
        whole = (
            any(window.is_whole_utterance for window in windows)
            if whole_utterance is None
            else whole_utterance
        )
        parts = [part for node in graph.nodes.values() for part in node.parts()]
        sees_edges = windows or any(isinstance(part, Combination) and part.kind != "Sum" for part in parts)
        context = graph.context() if sees_edges and not whole and len(outputs) > 1 else None
        groups.setdefault((whole, context), []).append(graph)
    return [
        (graphs[0] if len(graphs) == 1 else config.graph(*(graph.outputs[0] for graph in graphs)), whole)
        for (whole, _), graphs in groups.items()
    ]


def _check_priors(priors: Tensor | None, branches: list[Branch]) -> None:
    widths = [branch.sizes.nodes["output", 0] for branch in branches if "output" in branch.graph.outputs]
    if not widths:
        raise UsageError("the priors belong to the node 'output', which is not among the chosen outputs")
    if priors is None or not priors.numel():
        raise UsageError(
            "this model has no priors to apply; chain models and raw networks are decoded without"
        )
    if priors.shape != (widths[0],):
        raise InputError(f"it has {priors.numel()} priors for {widths[0]} outputs")


def _module(family: layers.Family, layer: Layer, tensors: Mapping[str, Tensor]) -> nn.Module:
    nets = {str(index): _module(family, part, tensors) for index, part in enumerate(layer.nested_layers())}
    module = family.module(layers.with_tensors(layer, tensors), nets)
    if (
        isinstance(module, layers.Component)
        and layer.type == "BatchNormComponent"
        and not layer.settings.get("Count")
    ):
        reason = "has seen no data, so Kaldi makes up random statistics for it (train it for a step first)"
        raise registry.unsupported(family.name, layer.type, layer.name, reason)
    return module.eval()
