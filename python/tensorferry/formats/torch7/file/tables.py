"""From any checkpoint to a Lua graph that a file can hold."""

from __future__ import annotations

from typing import Any

from tensorferry import runtime
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import TorchConstant, join
from tensorferry.errors import listing
from tensorferry.formats.torch7.network import description
from tensorferry.formats.torch7.network.graph import (
    ELEMENT_TYPES,
    WIDER_TYPES,
    Node,
    Value,
    decode,
    number,
    reachable,
)
from tensorferry.formats.torch7.network.restoring import restore
from tensorferry.formats.torch7.network.state import Stored, as_stored
from tensorferry.formats.torch7.network.tree import SpanningTree
from tensorferry.plugin import Target
from tensorferry.tensors.tensor import Tensor


def graph_for(checkpoint: Checkpoint, target: Target) -> tuple[Value, dict[Node, str]]:
    """The graph, and the names of its nodes. What had to change becomes a warning."""
    if (stored := stored_graph(checkpoint)) is not None:
        return _whole_graph(checkpoint, stored.root, target)
    builder = Builder()
    for name, tensor in checkpoint.items():
        target.values(name, tensor, [*ELEMENT_TYPES, *WIDER_TYPES])
    if description.has_network(checkpoint):
        root = restore(checkpoint)
        builder.paths = SpanningTree(root).paths
    else:
        target.warn_if_network_is_lost(checkpoint)
        root = builder.value(checkpoint.tree, "")
    for node, path in builder.paths.items():
        if node.tensor is not None:
            node.tensor = builder.storable(node.tensor, path)
    for change, paths in builder.changes.items():
        target.warn(f"{change}: {listing(paths, 3)}")
    return root, builder.paths


def stored_graph(checkpoint: Checkpoint) -> Stored | None:
    """The graph that was read, or that of a --like template, whose classes and functions a tree does not show."""
    if isinstance(checkpoint, Stored):
        return checkpoint
    template = checkpoint.provenance.template
    if not isinstance(template, Stored) or any(
        checkpoint[name].dtype != t.dtype for name, t in template.items()
    ):
        return None
    tensors = {id(tensor): checkpoint[name] for name, tensor in template.items()}
    copies = {
        node: Node(node.kind, node.class_name, node.version, tensor=tensors.get(id(node.tensor), node.tensor))
        for node in reachable(template.root)
    }
    for node, copy in copies.items():
        copy.values = [copies[value] if isinstance(value, Node) else value for value in node.values]
    return as_stored(copies[template.root] if isinstance(template.root, Node) else template.root)


def _whole_graph(checkpoint: Checkpoint, root: Value, target: Target) -> tuple[Value, dict[Node, str]]:
    """A graph that was read is written with all that its tree could not show, so those notices are void."""
    tree, notices = SpanningTree(root), as_stored(root)
    target.withdrawn.update(notices.warnings, notices.dropped)
    unnamed = [n.tensor for n in reachable(root) if n.kind == "tensor" and n.tensor and n not in tree.paths]
    total = sum(tensor.nbytes for tensor in unnamed)
    runtime.check_ratio("growth", total, checkpoint.provenance.inputs.size, "the size of its unnamed tensors")
    return root, tree.paths


class Builder:
    """Makes Lua values of plain ones. `paths` lists the tensors' nodes in the order of the tree."""

    def __init__(self) -> None:
        self.paths: dict[Node, str] = {}
        self.changes: dict[str, list[str]] = {}

    def value(self, value: Any, path: str) -> Value:
        if isinstance(value, Tensor):
            node = Node("tensor", tensor=value)
            self.paths[node] = path
            return node
        if isinstance(value, dict):
            return self._table([(self._key(key, path), key, item) for key, item in value.items()], path)
        if isinstance(value, list | tuple | set) and not isinstance(value, TorchConstant):
            items = sorted(value, key=repr) if isinstance(value, set) else value
            return self._table([(index + 1, index, item) for index, item in enumerate(items)], path)
        return self._scalar(value, path)

    def storable(self, tensor: Tensor, path: str) -> Tensor:
        if wider := WIDER_TYPES.get(tensor.dtype):
            self._note(f"Torch7 has no {tensor.dtype}, so these are widened exactly to {wider}", path)
            tensor = tensor.cast(wider)
        if tensor.ndim == 0:
            self._note("Torch7 has no tensors without dimensions, so these get the shape [1]", path)
            tensor = tensor.reshape(1)
        return tensor

    def _table(self, entries: list[tuple[Value, Any, Any]], path: str) -> Node:
        table = Node("table")
        taken = set()
        for key, name, item in entries:
            if item is None:  # A table has no entry for nil.
                continue
            while (isinstance(key, bool), key) in taken:
                self._note("these keys equal earlier ones in Lua, so they end in #2", join(path, name))
                key = f"{key}#2"
            taken.add((isinstance(key, bool), key))
            table.values += [key, self.value(item, join(path, name))]
        return table

    def _key(self, key: Any, path: str) -> Value:
        """Only numbers and strings name their values when the file is read."""
        if type(key) in (int, float, str, bytes) and key == key:
            return self._scalar(key, join(path, key))
        self._note("these keys are written as strings", join(path, key))
        return str(key)

    def _scalar(self, value: Any, path: str) -> Value:
        if isinstance(value, bytes | bytearray):
            return decode(bytes(value))
        if isinstance(value, float):
            return number(value)
        if value is None or isinstance(value, str) or (isinstance(value, int) and abs(value) <= 2**53):
            return value
        self._note("Lua has no exact form for these values, so they are written as strings", path)
        if isinstance(value, TorchConstant):
            return ":".join(map(str, value.arguments)) if value.arguments else f"torch.{value.name}"
        return str(value)

    def _note(self, change: str, path: str) -> None:
        self.changes.setdefault(change, []).append(path)
