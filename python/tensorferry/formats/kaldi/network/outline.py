"""A Kaldi network's layers, sizes and context, for `inspect --network`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError, LimitError
from tensorferry.formats.kaldi.network.config import Config
from tensorferry.formats.kaldi.network.layers import STATISTICS, Layer, chain_context, chain_of, time_offsets
from tensorferry.formats.kaldi.network.nodes import NodeLine, NodeWidths, node_widths
from tensorferry.formats.kaldi.network.records import Model, Nnet1, Nnet2, Nnet3, tensor_names
from tensorferry.formats.kaldi.network.widths import widths_of
from tensorferry.plugin import Outline, OutlineLayer

_NOT_PARAMETERS = (*STATISTICS, "self_repair_config", "self_repair_prob", "kl_stats")
_RECURRENT_NNET1 = ("RecurrentComponent", "LstmProjected", "BlstmProjected")


def outline_of(model: Model, warn: Callable[[str], None]) -> Outline | None:
    """None for an object that is no network."""
    if isinstance(model.body, Nnet1):
        layers = chain_of(model.body)
        rows = list(_chain_rows(layers, "input"))
        is_recurrent = any(row.type in _RECURRENT_NNET1 for row in rows)
        return Outline(
            "nnet1", rows, sum(row.parameters for row in rows), chain_context(layers), is_recurrent
        )
    return _graph_outline(model.body, warn) if isinstance(model.body, Nnet2 | Nnet3) else None


def _chain_rows(layers: Sequence[Layer], source: str) -> Iterator[OutlineLayer]:
    for layer in layers:
        nested = layer.nested_networks()
        sizes = layer.integer("InputDim"), layer.integer("OutputDim")
        details = _frames(layer.integers("Values")) if layer.type == "Splice" else ""
        if layer.type == "Fsmn":
            details = "frames -{} to {}".format(*chain_context([layer]))
        own = (0, []) if nested else (_size(layer), tensor_names(layer.items))
        yield OutlineLayer(layer.name, layer.type, [source], *sizes, *own, details)
        for name, network in nested.items():
            yield from _chain_rows(chain_of(network, join(layer.name, name)), source)
        source = layer.name


def _graph_outline(network: Nnet2 | Nnet3, warn: Callable[[str], None]) -> Outline:
    config = Config(network)
    widths = node_widths(config.nodes, config.layers)
    rows = [_node_row(node, config, widths) for node in config.nodes.values()]
    used = {node.component for node in config.nodes.values()}
    rows += [
        _layer_row(layer)._replace(details="in no node")
        for name, layer in config.layers.items()
        if name not in used
    ]
    kind = "nnet3" if isinstance(network, Nnet3) else "nnet2"
    outline = Outline(kind, rows, sum(map(_parameters, config.layers.values())))
    if "output" not in config.nodes:
        warn("the network has no node 'output', and so no context")
        return outline
    try:
        graph = config.graph("output")
        return outline._replace(
            context=graph.context(), is_recurrent=any(map(graph.is_recurrent, graph.stages))
        )
    except LimitError:
        raise
    except InputError as error:  # The layers are still worth showing.
        warn(f"the network's context is unknown: {error}")
        return outline


def _node_row(node: NodeLine, config: Config, widths: NodeWidths) -> OutlineLayer:
    row = OutlineLayer(node.name, node.kind)
    if node.kind == "component-node":
        row = _layer_row(config.layers[node.component])
        if node.component != node.name:
            row = row._replace(details=", ".join(filter(None, [f"component {node.component}", row.details])))
    elif node.kind == "dim-range-node":
        row = row._replace(details=f"columns {node.offset} to {node.offset + node.dim - 1}")
    return row._replace(
        name=node.name,
        inputs=[node.input] if node.input else [],
        input_size=node.input_width(widths),
        output_size=widths[node.name],
    )


def _layer_row(layer: Layer) -> OutlineLayer:
    offsets = list(time_offsets(layer))
    details = _frames(offsets) if any(offsets) else ""
    if layer.short_type == "StatisticsPooling":
        details = f"frames -{layer.integer('LeftContext')} to {layer.integer('RightContext')}"
    tensors = tensor_names(layer.items)
    return OutlineLayer(layer.name, layer.type, [], *widths_of(layer), _parameters(layer), tensors, details)


def _frames(offsets: list[int]) -> str:
    if len(offsets) > 3 and offsets == list(range(offsets[0], offsets[0] + len(offsets))):
        return f"frames {offsets[0]} to {offsets[-1]}"
    return "frames " + ", ".join(map(str, offsets))


def _parameters(layer: Layer) -> int:
    """As nnet2 and nnet3 count them: only in components that have a learning rate."""
    if nested := layer.nested_layers():
        return sum(map(_parameters, nested))
    return _size(layer) if "LearningRate" in layer.settings else 0


def _size(layer: Layer) -> int:
    return sum(math.prod(array.shape) for name, array in layer.arrays.items() if name not in _NOT_PARAMETERS)
