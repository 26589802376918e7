"""The graph that an nnet3 network's config lines, or an nnet2 network's order, describe."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tensorferry import _core
from tensorferry.errors import InputError, UsageError, about, listing, near_miss
from tensorferry.nn.kaldi import descriptors
from tensorferry.nn.kaldi.descriptors import Combination, Key, Read, Term
from tensorferry.nn.kaldi.graph import Graph, Node, Window
from tensorferry.nn.kaldi.layers import short_type
from tensorferry.nn.registry import Layer

_REQUIRED_KEYS = {
    "input-node": ("name", "dim"),
    "component-node": ("name", "component", "input"),
    "dim-range-node": ("name", "input-node", "dim-offset", "dim"),
    "output-node": ("name", "input"),
}
_INNER = " input"  # ends the name of the node that feeds a component that looks across time
_LARGEST_X = 4096  # A recurrence along x would otherwise unfold forever.


class Config:
    def __init__(self, lines: Sequence[str], layers: Mapping[str, Layer]) -> None:
        self._layers = layers
        self._lines: dict[str, tuple[str, dict[str, str]]] = {}
        self._inner: dict[Key, Node] = {}
        for line in lines:
            if text := line.partition("#")[0].strip():
                self._add(text)

    def has_input(self, name: str) -> bool:
        return name in self._lines and self._lines[name][0] == "input-node"

    def graph(self, output: str) -> Graph:
        if output not in self._lines:
            outputs = [name for name, (kind, _) in self._lines.items() if kind == "output-node"]
            raise UsageError(
                f"the network has no node {output!r}{near_miss(output, self._lines)}; "
                f"output= takes any node, such as {listing(outputs or self._lines)}"
            )
        return Graph(output, self._define)

    def _add(self, line: str) -> None:
        kind, *rest = re.split(r"\s+([\w-]+)=", line)
        values = {key: value.strip("\"' \t") for key, value in zip(rest[::2], rest[1::2], strict=True)}
        if kind not in _REQUIRED_KEYS:
            raise InputError(f"the config line {line[:200]!r} is none of {listing(_REQUIRED_KEYS)}")
        if missing := [key for key in _REQUIRED_KEYS[kind] if key not in values]:
            raise InputError(f"the config line {line[:200]!r} lacks {listing(missing)}")
        if values["name"] in self._lines:
            raise InputError(f"two nodes are named {values['name']!r}")
        self._lines[values["name"]] = kind, values

    def _define(self, key: Key) -> Node:
        name, x = key
        if key in self._inner:
            return self._inner[key]
        if name not in self._lines:
            raise InputError(f"node {name!r} is read but never defined{near_miss(name, self._lines)}")
        kind, values = self._lines[name]
        with about(f"node {name!r}"):
            if abs(x) > _LARGEST_X:
                raise InputError(f"its x index grows beyond {_LARGEST_X}")
            if kind == "input-node":
                return Node(input_dim=int(values["dim"]))
            if kind == "dim-range-node":
                columns = int(values["dim-offset"]), int(values["dim"])
                return Node([Read((values["input-node"], x))], columns=columns)
            if kind == "output-node":
                return Node(descriptors.parse(values["input"], x))
            if values["component"] not in self._layers:
                raise InputError(f"there is no component {values['component']!r}")
            return self._apply(self._layers[values["component"]], values["input"], key)

    def _apply(self, layer: Layer, descriptor: str, key: Key) -> Node:
        kind, fields = short_type(layer), layer.attributes
        name, x = key
        if kind in ("Constant", "DropoutMask"):
            return Node((), layer.name)
        if kind == "Distribute":
            x, block = divmod(x, fields["InputDim"] // fields["OutputDim"])
            columns = block * fields["OutputDim"], fields["OutputDim"]
            return Node(descriptors.parse(descriptor, x), columns=columns)
        terms = descriptors.parse(descriptor, x)
        inner = name + _INNER, x
        if kind == "StatisticsExtraction":
            self._inner[inner] = Node(terms, layer.name)
            period = fields["OutputPeriod"]
            window = _checked(Window(0, period - 1, fields["InputPeriod"], period))
            return Node([Read(inner)], window=window if period > 1 else None)
        if kind == "StatisticsPooling":
            self._inner[inner] = Node(terms)
            window = Window(fields["LeftContext"], fields["RightContext"], fields["InputPeriod"])
            return Node([Read(inner)], layer.name, window=_checked(window))
        if taps := _taps(layer):
            self._inner[inner] = Node(terms)
            return Node([_tap(inner, *tap) for tap in taps.items()], layer.name, takes_taps=True)
        return Node(terms, layer.name)


def chain_lines(layers: Mapping[str, Layer]) -> list[str]:
    """nnet2 in nnet3's terms: a node for each component, named by its number."""
    if not layers:
        raise InputError("the network has no components")
    names = ["input", *layers]
    return [
        f"input-node name=input dim={_input_dim(layers['0'])}",
        *(f"component-node name={name} component={name} input={names[int(name)]}" for name in layers),
        f"output-node name=output input={names[-1]}",
    ]


def _input_dim(layer: Layer) -> int:
    fields, tensors = layer.attributes, layer.tensors
    if dim := fields.get("InputDim", fields.get("Dim")):
        return int(dim)
    if "weight" in tensors:
        return int(tensors["weight"].shape[1] * fields.get("NumBlocks", 1))
    if "filter_params" in tensors:
        return int(tensors["filter_params"].shape[1] // fields["PatchDim"] * fields["PatchStride"])
    if "Sizes" in fields:
        return int(sum(fields["Sizes"]))
    if columns := [*tensors.values(), *([fields["Reorder"]] if "Reorder" in fields else [])]:
        return len(columns[0])
    raise InputError(f"layer {layer.name!r}, of type {layer.type}, does not tell the size of the features")


def _taps(layer: Layer) -> dict[int, bool]:
    """The time offsets that a component reads, and whether each must exist."""
    kind, fields = short_type(layer), layer.attributes
    if "TimeOffsets" in fields:
        return dict.fromkeys(fields["TimeOffsets"], True)
    if kind in ("Splice", "SpliceMax"):
        offsets = fields.get("Context") or _span(fields["LeftContext"], fields["RightContext"])
        return dict.fromkeys(offsets, True)
    if kind == "TimeHeightConvolution":
        return {time: time in fields["RequiredTimeOffsets"] for time in sorted(set(fields["Offsets"][::2]))}
    if kind == "RestrictedAttention":
        required = _span(fields["NumLeftInputsRequired"], fields["NumRightInputsRequired"])
        steps = _span(fields["NumLeftInputs"], fields["NumRightInputs"])
        return {step * fields["TimeStride"]: step in required for step in steps}
    return {}


def _span(left: int, right: int) -> range:
    _core.Limit("objects").check(abs(left) + abs(right), "a component's context")
    return range(-left, right + 1)


def _tap(source: Key, offset: int, required: bool) -> Term:
    read = Read(source, (("Offset", offset),))
    return read if required else Combination("IfDefined", (read,))


def _checked(window: Window) -> Window:
    if window.step < 1 or min(window.left, window.right) < 0:
        raise InputError("the periods of its statistics must be positive, and the contexts not negative")
    return window
