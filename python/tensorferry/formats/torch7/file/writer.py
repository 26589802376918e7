"""A graph as a binary file with 8-byte longs."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Mapping

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.formats.torch7.file.read_back import read_back
from tensorferry.formats.torch7.file.tables import graph_for
from tensorferry.formats.torch7.network.graph import Node, Value, array_class, encode
from tensorferry.plugin import Target, Writer
from tensorferry.tensors.tensor import identity_of, view_of

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _FUNCTION_WITHOUT_ID = range(7)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    return write_graph(*graph_for(checkpoint, target))


def write_graph(root: Value, names: Mapping[Node, str]) -> _core.Plan:
    """`names` are for the errors that reading a tensor may bring."""
    writer = _Writer(names)
    pending = [root]
    while pending:
        pending += reversed(writer.begin(pending.pop()))
    writer.flush()
    return writer.plan


class _Writer:
    def __init__(self, names: Mapping[Node, str]) -> None:
        self.plan = _core.Plan()
        self._names = names
        self._last_id = 0
        self._buffer = bytearray()
        self._ids: dict[Hashable, int] = {}

    def begin(self, value: Value) -> list[Value]:
        """Write the start of a value, and return the values that must follow it."""
        if value is None:
            self._pack("i", _NIL)
        elif isinstance(value, bool):
            self._pack("ii", _BOOLEAN, value)
        elif isinstance(value, str):
            self._pack("i", _STRING)
            self._string(value)
        elif isinstance(value, Node):
            return self._node(value)
        else:
            self._pack("id", _NUMBER, value)
        return []

    def flush(self) -> None:
        self.plan.add_bytes(bytes(self._buffer))
        self._buffer.clear()

    def _node(self, node: Node) -> list[Value]:
        if node.kind == "file":
            return node.values
        if node.kind == "function":
            if node.version == _FUNCTION_WITHOUT_ID and node not in self._ids:
                self._ids[node] = 0
                self._pack("i", node.version)
            elif not self._is_new(node.version, node):
                return []
            self._string(str(node.values[0]))
            return node.values[1:]
        if not self._is_new(_TABLE if node.kind == "table" else _OBJECT, node):
            return []
        if node.kind == "table":
            self._pack("i", len(node.values) // 2)
        elif node.kind == "storage":
            self._storage(node)
        elif node.kind == "tensor":
            self._tensor(node)
        else:
            return self._object(node)
        return node.values

    def _object(self, node: Node) -> list[Value]:
        self._class(node.class_name, node.version)
        if node.class_name == "tds.AtomicCounter":
            self._pack("q", node.values[0])
            return []
        if node.class_name in ("tds.Vec", "tds.Hash", "tds_hash"):
            self._pack("q", len(node.pairs()))
        return node.values

    def _tensor(self, node: Node) -> None:
        """Each gets a storage of its own elements, which tied tensors share."""
        tensor, class_name = node.tensor, node.class_name
        self._class(class_name if tensor is None else array_class(tensor.dtype, "tensor", class_name))
        shape = () if tensor is None else tensor.shape
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._pack(f"i{2 * len(shape) + 1}q", len(shape), *shape, *strides, 1)
        if tensor is None or tensor.size == 0:
            self._pack("i", _NIL)
        elif self._is_new(_OBJECT, (identity_of(tensor), class_name)):
            self._storage(node)

    def _storage(self, node: Node) -> None:
        tensor, class_name = node.tensor, node.class_name
        self._class(class_name if tensor is None else array_class(tensor.dtype, "storage", class_name))
        self._pack("q", 0 if tensor is None else tensor.size)
        if tensor is not None:
            self.flush()
            self.plan.add_tensor(view_of(tensor), self._names.get(node, ""))

    def _is_new(self, tag: int, key: Hashable) -> bool:
        is_new = key not in self._ids
        if is_new:
            self._last_id += 1
            self._ids[key] = self._last_id
        self._pack("ii", tag, self._ids[key])
        return is_new

    def _class(self, name: str, version: int = 1) -> None:
        self._string(f"V {version}")
        self._string(name)

    def _string(self, text: str) -> None:
        data = encode(text)
        self._pack("i", len(data))
        self._buffer += data

    def _pack(self, layout: str, *values: object) -> None:
        self._buffer += struct.pack("<" + layout, *values)


WRITER = Writer(write, read_back)
