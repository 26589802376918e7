"""From a network's nodes and components to the graph that computes an output."""

from __future__ import annotations

from tensorferry.errors import InputError, UsageError, about, listing, near_miss
from tensorferry.formats.kaldi.network import descriptors
from tensorferry.formats.kaldi.network.descriptors import Combination, Key, Read, Term
from tensorferry.formats.kaldi.network.graph import Graph, Node, Window
from tensorferry.formats.kaldi.network.layers import Layer, time_offsets
from tensorferry.formats.kaldi.network.nodes import layer_at, layers_of, nodes_of
from tensorferry.formats.kaldi.network.records import Nnet2, Nnet3

_INNER = " input"  # ends the name of the node that feeds a component that looks across time
_LARGEST_X = 4096  # A recurrence along x would otherwise unfold forever.


class Config:
    """An nnet2 or nnet3 network's `layers` and `nodes`, each by name."""

    def __init__(self, network: Nnet2 | Nnet3) -> None:
        self.layers = layers_of(network)
        self.nodes = nodes_of(network, self.layers)
        self._inner: dict[Key, Node] = {}

    def has_input(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].kind == "input-node"

    def graph(self, *outputs: str) -> Graph:
        if unknown := [output for output in outputs if output not in self.nodes]:
            usual = [name for name, node in self.nodes.items() if node.kind == "output-node"]
            raise UsageError(
                f"the network has no node {unknown[0]!r}{near_miss(unknown[0], self.nodes)}; "
                f"output= takes any node, such as {listing(usual or self.nodes)}"
            )
        return Graph(outputs, self._define)

    def _define(self, key: Key) -> Node:
        name, x = key
        if key in self._inner:
            return self._inner[key]
        if name not in self.nodes:
            raise InputError(f"node {name!r} is read but never defined{near_miss(name, self.nodes)}")
        line = self.nodes[name]
        with about(f"node {name!r}"):
            if abs(x) > _LARGEST_X:
                raise InputError(f"its x index grows beyond {_LARGEST_X}")
            if line.kind == "input-node":
                return Node(input_dim=line.dim)
            if line.kind == "dim-range-node":
                return Node([Read((line.input, x))], columns=(line.offset, line.dim))
            if line.kind == "output-node":
                return Node(descriptors.parse(line.input, x))
            return self._apply(layer_at(line, self.layers), line.input, key)

    def _apply(self, layer: Layer, descriptor: str, key: Key) -> Node:
        """The node that passes what a descriptor reads through a layer."""
        kind, (name, x) = layer.short_type, key
        if kind in ("Constant", "DropoutMask"):
            return Node((), layer.name)
        if kind == "Distribute":
            width = layer.positive("OutputDim")
            x, block = divmod(x, max(layer.positive("InputDim") // width, 1))
            return Node(descriptors.parse(descriptor, x), columns=(block * width, width))
        terms = descriptors.parse(descriptor, x)
        inner = name + _INNER, x
        if kind == "StatisticsExtraction":
            self._inner[inner] = Node(terms, layer.name)
            period = layer.integer("OutputPeriod")
            window = _checked(Window(0, period - 1, layer.integer("InputPeriod"), period))
            return Node([Read(inner)], window=window if period > 1 else None)
        if kind == "StatisticsPooling":
            self._inner[inner] = Node(terms)
            left, right, step = map(layer.integer, ("LeftContext", "RightContext", "InputPeriod"))
            return Node([Read(inner)], layer.name, window=_checked(Window(left, right, step)))
        if taps := time_offsets(layer):
            self._inner[inner] = Node(terms)
            return Node([_tap(inner, *tap) for tap in taps.items()], layer.name, takes_taps=True)
        return Node(terms, layer.name)


def _tap(source: Key, offset: int, required: bool) -> Term:
    read = Read(source, (("Offset", offset),))
    return read if required else Combination("IfDefined", (read,))


def _checked(window: Window) -> Window:
    if window.step < 1 or min(window.left, window.right) < 0:
        raise InputError("the periods of its statistics must be positive, and the contexts not negative")
    return window
