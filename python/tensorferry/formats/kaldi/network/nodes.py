"""The nodes of an nnet2 or nnet3 network, as its config lines or its order give them, and their widths."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorferry.errors import InputError, about, listing, near_miss
from tensorferry.formats.kaldi.network import descriptors
from tensorferry.formats.kaldi.network.descriptors import ONES, Read
from tensorferry.formats.kaldi.network.layers import Layer
from tensorferry.formats.kaldi.network.records import Nnet2, Nnet3
from tensorferry.formats.kaldi.network.widths import widths_of

_REQUIRED_KEYS = {
    "input-node": ("name", "dim"),
    "component-node": ("name", "component", "input"),
    "dim-range-node": ("name", "input-node", "dim-offset", "dim"),
    "output-node": ("name", "input"),
}

NodeWidths = Mapping[str, int | None]  # None for a node whose component is unknown and does not say


class NodeLine(NamedTuple):
    """One line of the config. Which fields it uses depends on its kind."""

    kind: str  # a key of `_REQUIRED_KEYS`
    name: str
    input: str = ""  # the descriptor that feeds it
    component: str = ""
    dim: int = 0
    offset: int = 0

    def source_widths(self, widths: NodeWidths) -> list[list[int | None]]:
        """For each term that its descriptor appends, the widths of the nodes that are added up in that term."""
        with about(f"node {self.name!r}"):
            terms = descriptors.parse(self.input, 0) if self.input else []
        reads = [[part.source for part in term.parts() if isinstance(part, Read)] for term in terms]
        if unknown := [name for term in reads for name, _ in term if name != ONES and name not in widths]:
            raise InputError(f"node {unknown[0]!r} is read but never defined{near_miss(unknown[0], widths)}")
        return [[x if name == ONES else widths[name] for name, x in term] for term in reads]

    def input_width(self, widths: NodeWidths) -> int | None:
        firsts = [term[0] for term in self.source_widths(widths)]
        return sum(filter(None, firsts)) if firsts and None not in firsts else None


def layers_of(network: Nnet2 | Nnet3) -> dict[str, Layer]:
    return {name: Layer.of(component, name) for name, component in network.components.items()}


def nodes_of(network: Nnet2 | Nnet3, layers: Mapping[str, Layer]) -> dict[str, NodeLine]:
    """The nodes by name. nnet2 gets one for each component, named by its number."""
    lines = _parse(network.config) if isinstance(network, Nnet3) else _chain(layers)
    nodes: dict[str, NodeLine] = {}
    for line in lines:
        if nodes.setdefault(line.name, line) is not line:
            raise InputError(f"two nodes are named {line.name!r}")
    return nodes


def layer_at(node: NodeLine, layers: Mapping[str, Layer]) -> Layer:
    if node.component not in layers:
        raise InputError(f"node {node.name!r}: there is no component {node.component!r}")
    return layers[node.component]


def node_widths(nodes: Mapping[str, NodeLine], layers: Mapping[str, Layer]) -> dict[str, int | None]:
    """How wide each node is, by what its own line or component says."""
    widths = {
        name: widths_of(layer_at(node, layers)).output if node.kind == "component-node" else node.dim
        for name, node in nodes.items()
    }
    return widths | {
        name: node.input_width(widths) for name, node in nodes.items() if node.kind == "output-node"
    }


def _parse(config: Sequence[str]) -> list[NodeLine]:
    return [_parse_line(text) for line in config if (text := line.partition("#")[0].strip())]


def _parse_line(line: str) -> NodeLine:
    kind, *rest = re.split(r"\s+([\w-]+)=", line)
    values = {key: value.strip("\"' \t") for key, value in zip(rest[::2], rest[1::2], strict=True)}
    if kind not in _REQUIRED_KEYS:
        raise InputError(f"the config line {line[:200]!r} is none of {listing(_REQUIRED_KEYS)}")
    if missing := [key for key in _REQUIRED_KEYS[kind] if not values.get(key)]:
        raise InputError(f"the config line {line[:200]!r} lacks {listing(missing)}")
    try:
        dim, offset = (int(values.get(key, 0)) for key in ("dim", "dim-offset"))
    except ValueError:
        raise InputError(f"the config line {line[:200]!r} has a size that is no whole number") from None
    source = values.get("input-node" if kind == "dim-range-node" else "input", "")
    return NodeLine(kind, values["name"], source, values.get("component", ""), dim, offset)


def _chain(layers: Mapping[str, Layer]) -> list[NodeLine]:
    if not layers:
        raise InputError("the network has no components")
    width = widths_of(layers["0"]).input
    if not width:
        layers["0"].fail("does not tell the size of the features")
    names = ["input", *layers]
    return [
        NodeLine("input-node", "input", dim=width),
        *(NodeLine("component-node", name, names[index], name) for index, name in enumerate(layers)),
        NodeLine("output-node", "output", names[-1]),
    ]
