"""Putting a checkpoint's tensors back into the Lua graph that it describes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping

from tensorferry import runtime
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.errors import about, problem_list
from tensorferry.formats.torch7.network import description, graph
from tensorferry.formats.torch7.network.description import Description, Elements
from tensorferry.formats.torch7.network.graph import Value
from tensorferry.formats.torch7.network.layouts import inverse_std
from tensorferry.formats.torch7.network.modules import COUNTER
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, same_values


def restore(checkpoint: Checkpoint) -> Value:
    """The Lua graph with the checkpoint's tensors in it, in their dtypes."""
    described = description.load(JsonValue(checkpoint.network))
    _check_fit(checkpoint, described)
    # After a cast, buffers and gradients must have the weights' new type, or Torch7 cannot run the network.
    casts = {
        graph.dtype_of(node.class_name): _storable(checkpoint[elements.name].dtype)
        for node, elements in described.elements.items()
        if elements.name is not None
    }
    casts = {old: new for old, new in casts.items() if dtypes.kind(old) == "float" and new in dtypes.FLOATS}
    made: dict[Hashable, Tensor] = {}  # Equal entries give one tensor, so that ties survive.
    for node in described.nodes:
        if elements := described.elements.get(node):
            is_shared = elements.name is not None or elements.share is not None
            key = (node.class_name, elements._replace(data=None)) if is_shared else node
            if key not in made:
                made[key] = _values(elements, checkpoint, graph.dtype_of(node.class_name), casts)
            node.tensor = made[key]
        if node.is_array:
            node.class_name = _after_cast(node.class_name, casts)
        elif "_type" in node.values[:-1:2]:
            position = 2 * node.values[::2].index("_type") + 1
            if node.values[position] in graph.ARRAY_CLASSES["tensor"]:
                node.values[position] = _after_cast(str(node.values[position]), casts)
    total, weights = (sum(t.nbytes for t in group) for group in (made.values(), checkpoint.values()))
    runtime.check_ratio("growth", total, weights, "the size of the network that it describes")
    return described.root


def _check_fit(checkpoint: Checkpoint, described: Description) -> None:
    shapes = {each.name: each.shape for each in described.elements.values() if each.name is not None}
    ties = {name: first for name, first in described.ties.items() if first in shapes}
    shapes |= {name: shapes[first] for name, first in ties.items()}
    for name, tensor in checkpoint.items():
        # Torch7 keeps some kernels as matrices.
        if len(shapes.get(name, ())) == 2 and tensor.ndim > 2 and tensor.size == math.prod(shapes[name]):
            shapes[name] = tensor.shape
    # PyTorch's batch norms count their batches, and Torch7's do not.
    weights = {name: t for name, t in checkpoint.items() if name in shapes or not name.endswith(COUNTER)}
    check_weights(weights, shapes, "the Torch7 network")
    if different := [pair for pair in ties.items() if not same_values(*(checkpoint[name] for name in pair))]:
        problems = [
            f"{name!r} and {first!r} are one tensor in the network, but differ" for name, first in different
        ]
        raise problem_list("the tensors do not fit the Torch7 network", problems)


def _storable(dtype: str) -> str:
    return graph.WIDER_TYPES.get(dtype, dtype)


def _after_cast(class_name: str, casts: Mapping[str, str]) -> str:
    dtype = graph.dtype_of(class_name)
    kind = "storage" if class_name.endswith("Storage") else "tensor"
    return graph.array_class(casts.get(dtype, dtype), kind, class_name)


def _values(elements: Elements, checkpoint: Checkpoint, dtype: str, casts: Mapping[str, str]) -> Tensor:
    original = elements.data or Tensor.full(elements.shape, 0, dtype)
    if elements.name is None:
        return original.cast(casts.get(dtype, dtype), allow_overflow=True)
    tensor = checkpoint[elements.name]
    with about(f"tensor {elements.name!r}"):
        tensor = (tensor.transpose() if elements.form == "frames" else tensor).reshape(elements.shape)
        if elements.eps is not None:
            return inverse_std(tensor.cast(_storable(tensor.dtype)), elements.eps, original)
        return tensor
