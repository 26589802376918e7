"""A component by what it means, not by how it is written: its settings and arrays by name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from tensorferry import _core
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError
from tensorferry.formats.kaldi.network import records
from tensorferry.formats.kaldi.network.records import (
    Array,
    Component,
    Item,
    Nnet1,
    Nnet1Component,
    UntypedText,
)

# Arrays that training gathers for diagnosis. No output depends on them, and Kaldi accepts them empty.
STATISTICS = ("value_avg", "deriv_avg", "oderiv_rms", "value_sum", "deriv_sum", "avg_input")


class Layer(NamedTuple):
    """A component at its place in a network.

    Attributes:
        type: Its type, such as "TdnnComponent".
        name: What the names of its tensors begin with.
        settings: Each token's value, without the brackets: True for a bare flag, and a list where there are
            several. nnet1's header gives InputDim and OutputDim, and its unlabelled values are under Values.
        arrays: Those that are not empty, nested ones too, by their names less the layer's.
        items: All that it holds, as written.
    """

    type: str
    name: str
    settings: dict[str, Any]
    arrays: dict[str, Array]
    items: list[Item]

    @staticmethod
    def of(component: Nnet1Component | Component, name: str) -> Layer:
        settings = _settings(component.items)
        if isinstance(component, Nnet1Component):
            settings.update(InputDim=component.input_dim, OutputDim=component.output_dim)
        arrays = {a.name.removeprefix(f"{name}."): a for a in records.arrays(component.items) if a.name}
        return Layer(component.type, name, settings, arrays, component.items)

    @property
    def short_type(self) -> str:
        return self.type.removesuffix("Component")

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"layer {self.name!r}, of type {self.type}, {problem}")

    def integer(self, token: str, default: int | None = None) -> int:
        value = self.settings.get(token, default)
        if type(value) is not int:
            self.fail(f"needs a whole number after <{token}>")
        return value

    def positive(self, token: str, default: int | None = None) -> int:
        if self.integer(token, default) < 1:
            self.fail(f"needs a positive number after <{token}>")
        return self.integer(token, default)

    def integers(self, token: str) -> list[int]:
        values = self.settings.get(token)
        if not isinstance(values, list) or not all(type(value) is int for value in values):
            self.fail("needs a vector of whole numbers" + ("" if token == "Values" else f" after <{token}>"))
        return values

    def length(self, array: str, axis: int = 0) -> int:
        if array not in self.arrays or axis >= len(self.arrays[array].shape):
            self.fail(f"lacks the {'matrix' if axis else 'array'} {array!r}")
        return self.arrays[array].shape[axis]

    def nested_networks(self) -> dict[str, Nnet1]:
        """The networks in an nnet1 component, by the names that their tensors get."""
        networks = [item for item in self.items if isinstance(item, Nnet1)]
        return {nested_name(self.type, index): network for index, network in enumerate(networks)}

    def nested_layers(self) -> list[Layer]:
        """The layers of an nnet3 CompositeComponent."""
        components = [item for item in self.items if isinstance(item, Component)]
        return [Layer.of(component, join(self.name, index)) for index, component in enumerate(components)]


def nested_name(component_type: str, index: int) -> str:
    if component_type != "MultiBasisComponent":
        return f"nested{index}"
    return f"basis{index - 1}" if index else "selector"


def _settings(items: Sequence[Item]) -> dict[str, Any]:
    settings = {token: _collapsed(values) for token, values in _values_by_token(items)}
    return {token: value for token, value in settings.items() if (token, value) != ("Values", True)}


def _values_by_token(items: Sequence[Item]) -> Iterator[tuple[str, list[Any]]]:
    """Tokens that only label an array or a nested network are left out."""
    token: str | None = "Values"
    values: list[Any] = []
    for item in [*items, ""]:
        if isinstance(item, str):
            if token is not None:
                yield token, values
            token, values = item.strip("<>"), []
        elif isinstance(item, Array | Nnet1 | Component):
            token = token if values else None
        else:
            values.append(_number(item.value) if isinstance(item, UntypedText) else item.value)


def _collapsed(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values or True


def _number(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def time_offsets(layer: Layer) -> dict[int, bool]:
    """The frames that a layer of nnet2 or nnet3 reads, relative to its own, and whether each must exist."""
    if "TimeOffsets" in layer.settings:
        return dict.fromkeys(layer.integers("TimeOffsets"), True)
    if layer.short_type in ("Splice", "SpliceMax"):
        if "Context" in layer.settings:
            return dict.fromkeys(layer.integers("Context"), True)
        return dict.fromkeys(_span(layer, "LeftContext", "RightContext"), True)
    if layer.short_type == "TimeHeightConvolution":
        required = layer.integers("RequiredTimeOffsets")
        return {time: time in required for time in sorted(set(layer.integers("Offsets")[::2]))}
    if layer.short_type == "RestrictedAttention":
        needed = _span(layer, "NumLeftInputsRequired", "NumRightInputsRequired")
        stride = layer.integer("TimeStride")
        return {step * stride: step in needed for step in _span(layer, "NumLeftInputs", "NumRightInputs")}
    return {}


def _span(layer: Layer, left: str, right: str) -> range:
    steps = range(-layer.integer(left), layer.integer(right) + 1)
    _core.Limit("objects").check(len(steps), "a component's context")
    return steps


def chain_of(network: Nnet1, prefix: str = "") -> list[Layer]:
    """An nnet1 network's layers. `prefix` is the name of a nested network."""
    return [Layer.of(component, join(prefix, index)) for index, component in enumerate(network.components)]


def chain_context(layers: Sequence[Layer]) -> tuple[int, int]:
    """How many frames before and after its own a frame's output depends on, in nnet1. Recurrences do not count."""
    left = right = 0
    for layer in layers:
        offsets = [0]
        for name, network in layer.nested_networks().items():
            before, after = chain_context(chain_of(network, join(layer.name, name)))
            offsets += [-before, after]
        if layer.type == "Splice":
            offsets += layer.integers("Values")
        elif layer.type == "Fsmn":
            left_taps, right_taps = (
                layer.length(n) if n in layer.arrays else 0 for n in ("l_filter", "r_filter")
            )
            offsets.append(-max(left_taps - 1, 0) * layer.integer("LStride", 1))
            offsets.append(right_taps * layer.integer("RStride", 1))
        left, right = left - min(offsets), right + max(offsets)
    return left, right
