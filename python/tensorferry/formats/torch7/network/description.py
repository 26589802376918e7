"""The `network` of a Torch7 checkpoint: the whole Lua graph, less the data. docs/networks.md sets out its JSON."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.formats.torch7.network import graph
from tensorferry.formats.torch7.network.graph import Node, Value
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor

KIND = "torch7"

_NODE_KINDS = ("table", "object", "function", "tensor", "storage")
_FUNCTION_TAGS = (6, 8)  # the lowest and the highest
_LARGEST = 1 << 62


class Elements(NamedTuple):
    """Where the values of a tensor or storage come from. With neither `name` nor `data`, they are zeros.

    Attributes:
        shape: Its shape in Torch7.
        name: The checkpoint's tensor that holds them.
        form: How that tensor differs, beyond its shape: "frames" or "inverse_std", as in `layouts`.
        eps: For "inverse_std", the batch norm's.
        data: The values themselves; for "inverse_std", those of the original file.
        share: For zeros, a number that views of one storage have in common.
    """

    shape: tuple[int, ...]
    name: str | None = None
    form: str | None = None
    eps: float | None = None
    data: Tensor | None = None
    share: int | None = None


class Description(NamedTuple):
    """A graph whose arrays have no tensors yet. An array that is not in `elements` is empty."""

    root: Value
    nodes: list[Node]
    elements: dict[Node, Elements]
    ties: dict[str, str]  # for a tensor that has several names, each further one and the first


def has_network(checkpoint: Checkpoint) -> bool:
    return checkpoint.network is not None and checkpoint.network["kind"] == KIND


def describe(
    root: Value, elements: Callable[[Node], Elements | None], ties: Mapping[str, str]
) -> dict[str, Any]:
    """A graph as JSON data. `elements` says where each array's values come from."""
    nodes: list[Node] = []
    indices: dict[Node, int] = {}

    def encode(value: Value) -> Any:
        if isinstance(value, Node):
            if indices.setdefault(value, len(nodes)) == len(nodes):
                nodes.append(value)
            return [indices[value]]
        return {"number": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value

    encoded_root, entries = encode(root), []
    for node in nodes:
        values = list(node.values)
        if "flattenedParams" in values[:-1:2]:
            # They would no longer share the weights' storage. Torch7 flattens again when it finds none.
            values[2 * values[::2].index("flattenedParams") + 1] = Node("table")
        entry: dict[str, Any] = {
            "kind": node.kind,
            "class": node.class_name,
            "values": list(map(encode, values)),
        }
        entry = {key: part for key, part in entry.items() if part}
        if node.version != 1 and node.kind != "table":
            entry["version"] = node.version
        if node.is_array and (found := elements(node)):
            data = found.data and base64.b64encode(found.data.tobytes()).decode()
            keys = found._asdict() | {"shape": list(found.shape), "data": data}
            entry |= {key: part for key, part in keys.items() if part is not None}
        entries.append(entry)
    return {"kind": KIND, "root": encoded_root, "nodes": entries, "ties": dict(ties)}


def load(data: JsonValue) -> Description:
    """The graph that JSON data describes, checked to be one that a file can hold."""
    entries = data["nodes"].items()
    # Only the root can stand for a file of several values.
    kinds = [(*_NODE_KINDS, "file") if data["root"].data == [n] else _NODE_KINDS for n in range(len(entries))]
    nodes = [
        Node(entry["kind"].choice(allowed), entry.get("class", "").text(), entry.get("version", 1).integer())
        for entry, allowed in zip(entries, kinds, strict=True)
    ]
    elements = {}
    for node, entry in zip(nodes, entries, strict=True):
        node.values = [_load_value(value, nodes) for value in entry.get("values", []).items()]
        _check_node(node, entry)
        if node.is_array and "shape" in entry:
            elements[node] = _load_elements(entry, graph.dtype_of(node.class_name))
    ties = {name: original.text() for name, original in data["ties"].entries().items()}
    return Description(_load_value(data["root"], nodes), nodes, elements, ties)


def _load_value(data: JsonValue, nodes: list[Node]) -> Value:
    if isinstance(data.data, list):
        return nodes[data.items(1)[0].integer(0, len(nodes) - 1)]
    if isinstance(data.data, dict):
        return data["number"].number()
    if isinstance(data.data, bool | float | None):
        return data.data
    return data.text() if isinstance(data.data, str) else data.integer(-_LARGEST, _LARGEST)


def _check_node(node: Node, entry: JsonValue) -> None:
    values, count = entry.get("values", []), len(node.values)
    if any(isinstance(value, Node) and value.kind == "file" for value in node.values):
        values.fail("refers to the whole file")
    if node.is_array:
        entry["class"].choice(graph.ARRAY_CLASSES[node.kind])
        values.items(0)
    elif node.holds_pairs:
        if count % 2:
            values.expected("keys and values in turn")
    elif node.kind == "function":
        entry["version"].integer(*_FUNCTION_TAGS)
        values.items(2)[0].text()
    elif node.class_name == "tds.AtomicCounter":
        values.items(1)[0].integer(-_LARGEST, _LARGEST)
    elif node.kind == "object" and node.class_name != "tds.Vec" and not count:
        values.expected("the object's contents")


def _load_elements(entry: JsonValue, dtype: str) -> Elements:
    shape = tuple(entry["shape"].integers(0, _LARGEST))
    size = math.prod(shape) * dtypes.item_size(dtype)
    if size >= _LARGEST:
        entry["shape"].fail("is too large")
    form = entry["form"].choice(("frames", "inverse_std")) if "form" in entry else None
    data = None
    if "data" in entry or form == "inverse_std":
        if len(raw := entry["data"].base64()) != size:
            entry["data"].fail(f"has {len(raw)} bytes, but its shape needs {size}")
        data = Tensor(_core.View(_core.Span.copy(raw), dtype, shape))
    return Elements(
        shape,
        entry["name"].text() if "name" in entry else None,
        form,
        entry["eps"].number() if form == "inverse_std" else None,
        data,
        entry["share"].integer() if "share" in entry else None,
    )
