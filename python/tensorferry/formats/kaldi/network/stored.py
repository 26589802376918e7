"""Kaldi's records as the JSON of `Checkpoint.network`, and back. docs/networks.md sets out this stored format."""

from __future__ import annotations

import base64
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.formats.kaldi.network import nnet1
from tensorferry.formats.kaldi.network.records import (
    TABLE_WIDTHS,
    Array,
    Component,
    Flag,
    HmmState,
    Integer,
    IntegerVector,
    Item,
    Model,
    Nnet1,
    Nnet1Component,
    Nnet2,
    Nnet3,
    OtherObject,
    Real,
    TopologyEntry,
    TransitionModel,
    UntypedBits,
    UntypedText,
    Word,
)
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor

NETWORK_KINDS = ("nnet1", "nnet2", "nnet3")
KINDS = (*NETWORK_KINDS, "kaldi-object")

_TOO_LARGE_FOR_FLOAT32 = 2.0**128 - 2.0**103  # the first value that rounds to infinity


def model_of(checkpoint: Checkpoint) -> Model | None:
    """The Kaldi model that a checkpoint describes, if any, checked to be sound and to fit the tensors."""
    if not checkpoint.network or checkpoint.network.get("kind") not in KINDS:
        return None
    model = _load_model(JsonValue(checkpoint.network))
    check_weights(checkpoint, model.shapes(), "the network's description")
    return model


def describe(model: Model) -> dict[str, Any]:
    """The model as JSON data."""
    data: dict[str, Any]
    match model.body:
        case Nnet1() as network:
            data = _dump_nnet1(network)
        case Nnet2(components):
            data = {"kind": "nnet2", "components": [_dump_component(part) for part in components.values()]}
        case Nnet3(config, components):
            named = [{"name": name, **_dump_component(part)} for name, part in components.items()]
            data = {"kind": "nnet3", "config": config, "components": named}
        case OtherObject(items):
            data = {"kind": "kaldi-object", "items": _dump_items(items)}
    if model.suffix is not None:
        data["suffix"] = _dump_items(model.suffix)
    if model.transitions:
        data["transitions"] = _dump_transitions(model.transitions)
    return data


def _dump_nnet1(network: Nnet1) -> dict[str, Any]:
    components = [part._asdict() | {"items": _dump_items(part.items)} for part in network.components]
    return {"kind": "nnet1", "opened": network.opened, "closed": network.closed, "components": components}


def _dump_component(component: Component) -> dict[str, Any]:
    return component._asdict() | {"items": _dump_items(component.items)}


def _dump_items(items: Sequence[Item]) -> list[Any]:
    return [_dump_item(item) for item in items]


def _dump_item(item: Item) -> Any:
    match item:
        case str():
            return item
        case Real(value, is_double):
            return ["d" if is_double else "f", _dump_number(value)]
        case IntegerVector(value, is_paired):
            return ["pv" if is_paired else "iv", value]
        case Array(name, shape, dtype, is_packed):
            code = "P" if is_packed else "M" if len(shape) == 2 else "V"
            return [code, {"name": name, "shape": list(shape), "dtype": dtype}]
        case Nnet1():
            return ["net", _dump_nnet1(item)]
        case Component():
            return ["component", _dump_component(item)]
    return [_PLAIN_CODES[type(item)], item.value]


_PLAIN_CODES = {Integer: "i", Flag: "b", Word: "w", UntypedText: "n", UntypedBits: "x"}


def _dump_number(value: float) -> float | str:
    return value if math.isfinite(value) else _core.format_real(value, True)


def _dump_transitions(model: TransitionModel) -> dict[str, Any]:
    def dump_state(state: HmmState) -> list[Any]:
        arcs = [[destination, _dump_number(probability)] for destination, probability in state.arcs]
        return [state.forward_class, state.self_loop_class, arcs]

    log_probs = base64.b64encode(model.log_probs.tobytes()).decode()
    return {
        "topology": [
            {"phones": phones, "states": list(map(dump_state, states))} for phones, states in model.topology
        ],
        "table": model.table,
        "rows": model.rows,
        "log_probs": {"dtype": model.log_probs.dtype, "base64": log_probs},
    }


def _load_model(data: JsonValue) -> Model:
    kind = data["kind"].choice(KINDS)
    body: Nnet1 | Nnet2 | Nnet3 | OtherObject
    if kind == "nnet1":
        body = _load_nnet1(data, 0)
    elif kind == "nnet2":
        body = Nnet2({str(n): _load_component(part, 0) for n, part in enumerate(data["components"].items())})
    elif kind == "nnet3":
        body = _load_nnet3(data)
    else:
        body = OtherObject(_load_items(data["items"]))
    model = Model(
        body,
        _load_transitions(data["transitions"]) if "transitions" in data else None,
        _load_items(data["suffix"]) if "suffix" in data else None,
    )
    uses = Counter(array.name for array in model.arrays() if array.name is not None)
    for name in (name for name, count in uses.items() if count > 1):
        data.fail(f"names the tensor {name!r} twice")
    return model


def _load_nnet1(data: JsonValue, depth: int) -> Nnet1:
    _core.Limit("depth").check(depth, "the nesting of networks")
    components: list[Nnet1Component] = []
    for part in data["components"].items():
        component = Nnet1Component(
            part["type"].text(),
            part["marker"].text(),
            part["output_dim"].integer(0),
            part["input_dim"].integer(0),
            _load_items(part["items"], net=lambda nested: _load_nnet1(nested, depth + 1)),
            part["closed"].boolean(),
        )
        if components and components[-1].output_dim != component.input_dim:
            part["input_dim"].expected(f"{components[-1].output_dim}, which the component before it gives")
        if problem := nnet1.misfit(component):
            part.fail(problem)
        components.append(component)
    return Nnet1(components, data["opened"].boolean(), data["closed"].boolean())


def _load_nnet3(data: JsonValue) -> Nnet3:
    network = Nnet3([], {})
    for line in data["config"].items():
        if not line.text().strip() or "\n" in line.text():
            line.expected("one line of text")
        network.config.append(line.text())
    for part in data["components"].items():
        if part["name"].text() in network.components:
            part["name"].fail("is that of an earlier component")
        network.components[part["name"].text()] = _load_component(part, 0)
    return network


def _load_component(data: JsonValue, depth: int) -> Component:
    _core.Limit("depth").check(depth, "the nesting of networks")
    items = _load_items(data["items"], component=lambda nested: _load_component(nested, depth + 1))
    kind = data["type"].text()
    return Component(kind, items, data["closing"].choice([f"</{kind}>", f"<{kind}>"]))


def _load_items(data: JsonValue, **nested: Callable[[JsonValue], Item]) -> list[Item]:
    """`nested` has the loader of the one kind of nested item that may be here, under its code."""
    loaders = _LOADERS | nested
    items: list[Item] = []
    for item in data.items():
        if isinstance(item.data, str):
            items.append(item.text())
        else:
            code, value = item.items(2)
            items.append(loaders[code.choice(loaders)](value))
    return items


def _load_float32(data: JsonValue) -> float:
    if _TOO_LARGE_FOR_FLOAT32 <= abs(data.number()) < math.inf:
        data.expected("a number that float32 holds")
    return data.number()


def _load_pairs(data: JsonValue) -> IntegerVector:
    numbers = data.integers()
    if len(numbers) % 2:
        data.expected("an even count of numbers")
    return IntegerVector(numbers, is_paired=True)


def _load_array(data: JsonValue, rank: int) -> Array:
    shape = tuple(size.integer(0) for size in data["shape"].items(rank))
    name = data["name"].optional(JsonValue.text)
    if name is None and all(shape):
        data["name"].expected("a tensor's name, as the array is not empty")
    return Array(name, shape, data["dtype"].choice(dtypes.FLOATS) if name is None else data["dtype"].text())


_LOADERS: dict[str, Callable[[JsonValue], Item]] = {
    "i": lambda data: Integer(data.integer()),
    "f": lambda data: Real(_load_float32(data)),
    "d": lambda data: Real(data.number(), is_double=True),
    "b": lambda data: Flag(data.boolean()),
    "w": lambda data: Word(data.text()),
    "iv": lambda data: IntegerVector(data.integers()),
    "pv": _load_pairs,
    "M": lambda data: _load_array(data, 2),
    "V": lambda data: _load_array(data, 1),
    "P": lambda data: _load_array(data, 1)._replace(is_packed=True),
    "n": lambda data: UntypedText(data.text()),
    "x": lambda data: UntypedBits(data.integer()),
}


def _load_transitions(data: JsonValue) -> TransitionModel:
    def load_state(state: JsonValue) -> HmmState:
        forward, self_loop, arcs = state.items(3)
        pairs = [arc.items(2) for arc in arcs.items()]
        return HmmState(
            forward.integer(), self_loop.integer(), [(a.integer(), _load_float32(b)) for a, b in pairs]
        )

    topology = [
        TopologyEntry(entry["phones"].integers(), [load_state(state) for state in entry["states"].items()])
        for entry in data["topology"].items()
    ]
    table, rows = data["table"].choice(TABLE_WIDTHS), data["rows"].integers()
    if len(rows) % TABLE_WIDTHS[table]:
        data["rows"].fail(f"has {len(rows)} numbers, which are no whole rows of {table}")
    dtype, raw = (
        data["log_probs"]["dtype"].choice(("float32", "float64")),
        data["log_probs"]["base64"].base64(),
    )
    count, rest = divmod(len(raw), dtypes.item_size(dtype))
    if rest:
        data["log_probs"].fail(f"has {len(raw)} bytes, which are no whole numbers of {dtype}")
    return TransitionModel(topology, table, rows, Tensor(_core.View(_core.Span.copy(raw), dtype, [count])))
