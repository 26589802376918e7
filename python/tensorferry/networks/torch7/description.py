"""The `network` of a Torch7 checkpoint: the whole Lua graph, less the data. This is a stored format.

    {"kind": "torch7", "root": VALUE, "nodes": [NODE, ...], "ties": {name: earlier name}}

A VALUE is null, a boolean, a number, a string, [index into "nodes"], or {"number": "inf"} for what JSON
lacks. A NODE has the "kind" of a `graph.Node`, and its "class", "version" and "values" unless they are "", 1
and []. A tensor or storage has a "shape" unless it is empty, and then gets its elements from one of:

    "name"   the checkpoint's tensor, reshaped. With "form": "frames" its last two axes are swapped first.
             With "form": "inverse_std" it is a variance, "eps" is given, and "data" is the original.
    "data"   little-endian bytes in base64
    neither  zeros. Nodes with the same "share" are views of one storage.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any

from tensorferry import _core, dtypes, limits
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about, problem_list
from tensorferry.networks.torch7 import graph
from tensorferry.networks.torch7.graph import Node, Value
from tensorferry.networks.torch7.layouts import inverse_std
from tensorferry.networks.torch7.modules import COUNTER
from tensorferry.tensor import Tensor, same_values

KIND = "torch7"

Description = dict[str, Any]


def has_network(checkpoint: Checkpoint) -> bool:
    return checkpoint.network is not None and checkpoint.network["kind"] == KIND


def inline(tensor: Tensor) -> Description:
    return {"shape": list(tensor.shape), "data": base64.b64encode(tensor.tobytes()).decode()}


def describe(root: Value, elements: Callable[[Node], Description], ties: Mapping[str, str]) -> Description:
    """`elements` gives the keys that say where the elements of a tensor or storage come from."""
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
        if "flattenedParams" in values[::2]:
            # They would no longer share the weights' storage. Torch7 flattens again when it finds none.
            values[2 * values[::2].index("flattenedParams") + 1] = Node("table")
        entry: Description = {
            "kind": node.kind,
            "class": node.class_name,
            "values": list(map(encode, values)),
        }
        entry = {key: part for key, part in entry.items() if part}
        if node.version != 1 and node.kind != "table":
            entry["version"] = node.version
        entries.append(entry | elements(node) if node.is_array else entry)
    return {"kind": KIND, "root": encoded_root, "nodes": entries, "ties": dict(ties)}


def restore(checkpoint: Checkpoint) -> Value:
    """The Lua graph with the checkpoint's tensors in it, in their dtypes."""
    network = checkpoint.network or {}
    entries: list[Description] = network["nodes"]
    _check_fit(checkpoint, entries, network["ties"])
    # After a cast, buffers and gradients must have the weights' new type, or Torch7 cannot run the network.
    recast = {
        graph.dtype_of(entry["class"]): _storable(checkpoint[entry["name"]].dtype)
        for entry in entries
        if "name" in entry
    }
    recast = {old: new for old, new in recast.items() if dtypes.kind(old) == "float" and new in dtypes.FLOATS}
    nodes = [Node(entry["kind"], entry.get("class", ""), int(entry.get("version", 1))) for entry in entries]

    def decode(value: Any) -> Value:
        if isinstance(value, list):
            return nodes[int(value[0])]
        return float(value["number"]) if isinstance(value, dict) else value

    made: dict[str, Tensor] = {}  # Equal entries give one tensor, so that ties survive.
    for node, entry in zip(nodes, entries, strict=True):
        node.values = [decode(value) for value in entry.get("values", ())]
        if node.is_array:
            node.class_name, stored = _recast(node.class_name, recast), graph.dtype_of(node.class_name)
            if "shape" in entry:
                key = repr(entry) if "name" in entry or "share" in entry else str(len(made))
                made[key] = made[key] if key in made else _elements(entry, checkpoint, stored, recast)
                node.tensor = made[key]
        elif "_type" in node.values[::2]:
            position = 2 * node.values[::2].index("_type") + 1
            if str(node.values[position]).endswith("Tensor"):
                node.values[position] = _recast(str(node.values[position]), recast)
    total, weights = (sum(t.nbytes for t in group) for group in (made.values(), checkpoint.values()))
    limits.check_ratio("growth", total, weights, "the size of the network that it describes")
    return decode(network["root"])


def _check_fit(checkpoint: Checkpoint, entries: list[Description], ties: Mapping[str, str]) -> None:
    expected = dict.fromkeys([*(entry["name"] for entry in entries if "name" in entry), *ties])
    problems = [f"missing: {name!r}" for name in expected if name not in checkpoint]
    problems += [
        f"has no place: {name!r}"
        for name in checkpoint
        if name not in expected and not name.endswith(COUNTER)
    ]
    problems = problems or [
        f"{name!r} and {original!r} are one tensor in the network, but differ"
        for name, original in ties.items()
        if not same_values(checkpoint[name], checkpoint[original])
    ]
    if problems:
        raise problem_list("the tensors do not fit the Torch7 network", problems)


def _storable(dtype: str) -> str:
    return graph.WIDER_TYPES.get(dtype, dtype)


def _recast(class_name: str, recast: Mapping[str, str]) -> str:
    dtype = graph.dtype_of(class_name)
    kind = "storage" if class_name.endswith("Storage") else "tensor"
    return graph.array_class(recast.get(dtype, dtype), kind, class_name)


def _elements(entry: Description, checkpoint: Checkpoint, stored: str, recast: Mapping[str, str]) -> Tensor:
    shape = entry["shape"]
    if "data" in entry:
        original = Tensor(_core.View(_core.Span.copy(base64.b64decode(entry["data"])), stored, shape))
    else:
        original = Tensor.full(shape, 0, stored)
    if "name" not in entry:
        return original.cast(recast.get(stored, stored), allow_overflow=True)
    tensor, form = checkpoint[entry["name"]], entry.get("form")
    with about(f"tensor {entry['name']!r}"):
        if tensor.size != original.size:
            raise InputError(f"its shape {list(tensor.shape)} does not fit {shape} in the Torch7 network")
        tensor = (tensor.transpose() if form == "frames" else tensor).reshape(shape)
        if form == "inverse_std":
            return inverse_std(tensor.cast(_storable(tensor.dtype)), entry["eps"], original)
        return tensor
