"""The width of every node, found by trying each component on one frame."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import nn

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.formats.kaldi.network.descriptors import Key, Read
from tensorferry.formats.kaldi.network.graph import Graph, Node
from tensorferry.formats.kaldi.network.layers import Layer
from tensorferry.formats.kaldi.network.widths import widths_of
from tensorferry.nn.kaldi import layers


class Sizes(NamedTuple):
    nodes: dict[Key, int]
    terms: dict[Key, list[int]]


def measure(graph: Graph, described: Mapping[str, Layer], modules: Mapping[str, nn.Module]) -> Sizes:
    sizes = Sizes({}, {})
    for stage in graph.stages:
        pending = {key: graph.nodes[key] for key in stage}
        if graph.is_recurrent(stage):  # It has no first node, so start from the widths that are declared.
            declared = {key: _declared(node, described) for key, node in pending.items()}
            sizes.nodes.update({key: dim for key, dim in declared.items() if dim})
        while pending:
            ready = [
                key for key, node in pending.items() if all(read in sizes.nodes for read in node.sources())
            ]
            if not ready:
                raise InputError(
                    f"nothing in the recurrence through node {stage[0][0]!r} says how wide it is"
                )
            for key in ready:
                node = pending.pop(key)
                sizes.terms[key] = _term_dims(key[0], node, sizes.nodes)
                dim = _node_dim(key[0], node, sizes.terms[key])
                if node.component:
                    dim = _output_dim(described[node.component], modules[node.component], node, dim)
                if sizes.nodes.setdefault(key, dim) != dim:
                    raise InputError(f"node {key[0]!r} should be {sizes.nodes[key]} wide, but is {dim}")
    return sizes


def _declared(node: Node, described: Mapping[str, Layer]) -> int | None:
    if node.component is None:
        return node.columns[1] if node.columns else None
    return widths_of(described[node.component]).output


def _term_dims(name: str, node: Node, dims: Mapping[Key, int]) -> list[int]:
    found = [{dims[part.source] for part in term.parts() if isinstance(part, Read)} for term in node.terms]
    if mixed := [sorted(widths) for widths in found if len(widths) > 1]:
        raise InputError(f"node {name!r} combines values of different widths: {mixed[0]}")
    return [widths.pop() for widths in found]


def _node_dim(name: str, node: Node, terms: list[int]) -> int:
    """The width before the component."""
    dim = node.input_dim or (terms[0] if node.takes_taps else sum(terms))
    if dim < 1 and node.component is None:
        raise InputError(f"node {name!r} has the width {dim}")
    _core.Limit("objects").check(dim, f"the width of node {name!r}")
    if node.columns is None:
        return dim
    first, count = node.columns
    if not 0 <= first < first + count <= dim:
        raise InputError(
            f"node {name!r} takes {count} columns from column {first} on, but there are only {dim}"
        )
    return count


def _output_dim(layer: Layer, module: nn.Module, node: Node, dim: int) -> int:
    fields = layer.settings
    for token, value in fields.items():
        if token.endswith(("Dim", "Out", "Features")) and isinstance(value, int):
            _core.Limit("objects").check(abs(value), f"<{token}> of layer {layer.name!r}")
    with layers.explaining_failure(layer, dim):
        wanted = fields.get("InputDim", fields.get("Dim", dim))
        if node.terms and wanted != dim:
            raise ValueError(f"it takes {wanted}")
        frame = torch.ones(1, 1, dim)
        return int(module([frame] * len(node.terms) if node.takes_taps else frame).shape[-1])
