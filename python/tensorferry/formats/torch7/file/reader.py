"""From the native parser's flat list to a graph."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.formats.torch7.network.graph import Node, Value, number
from tensorferry.tensors.tensor import Tensor


def read_graph(span: _core.Span) -> Value:
    roots, records = _core.read_torch7(span)
    if not roots:
        raise InputError("the file is empty; its download or copy may have failed")
    nodes = [
        Node(kind, class_name, version, tensor=None if view is None else Tensor(view))
        for kind, class_name, version, _, view in records
    ]

    def linked(values: list[bool | float | str | int | None]) -> list[Value]:
        return [nodes[v] if type(v) is int else number(v) if type(v) is float else v for v in values]

    for node, record in zip(nodes, records, strict=True):
        if not node.is_array:  # A tensor's view already holds its storage.
            node.values = linked(record[3])
    return linked(roots)[0] if len(roots) == 1 else Node("file", values=linked(roots))
