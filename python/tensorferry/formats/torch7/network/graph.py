"""Lua values. They form a graph, with cycles and of any depth, so nothing here recurses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from tensorferry.tensors.tensor import Tensor

Value: TypeAlias = "bool | int | float | str | Node | None"
Key: TypeAlias = int | float | str

ELEMENT_TYPES = {
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
}
# The narrowest type of Torch7 that holds every value of a type that it lacks.
WIDER_TYPES = {
    "bool": "uint8",
    "uint16": "int32",
    "uint32": "int64",
    "bfloat16": "float32",
    **{f"float8_{name}": "float32" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}
_DTYPES = {"": "float32", **{name: dtype for dtype, name in ELEMENT_TYPES.items()}}
_HASHES = ("tds.Hash", "tds_hash")
ARRAY_CLASSES = {
    kind: [
        f"torch.{device}{name}{kind.title()}" for name in _DTYPES for device in ("", "Cuda") if device or name
    ]
    for kind in ("tensor", "storage")
}


class Node:
    """A value with an identity.

    Attributes:
        kind: One of table, object, function, tensor and storage; or "file" for several root values.
        version: An object's class version, or a function's type tag.
        values: A table's keys and values in turn; an object's body; a function's bytecode and upvalues.
        tensor: The elements of a tensor or storage. None for Torch7's empty tensor, which has no shape.
    """

    __slots__ = ("_fields", "class_name", "kind", "tensor", "values", "version")

    def __init__(
        self,
        kind: str,
        class_name: str = "",
        version: int = 1,
        values: Iterable[Value] = (),
        tensor: Tensor | None = None,
    ) -> None:
        self.kind = kind
        self.class_name = class_name
        self.version = version
        self.values = list(values)
        self.tensor = tensor
        self._fields: dict[Key, Value] | None = None

    @property
    def is_array(self) -> bool:
        return self.kind in ("tensor", "storage")

    @property
    def holds_pairs(self) -> bool:
        """Whether its own `values` are keys and values in turn."""
        return self.kind == "table" or self.class_name in _HASHES

    def pairs(self) -> list[tuple[Value, Value]]:
        """What Lua's `pairs` would give."""
        if self.kind == "file" or self.class_name in ("tds.Vec", "tds.AtomicCounter"):
            return list(enumerate(self.values, 1))
        table = self.values[-1] if self.kind == "object" and not self.holds_pairs else self
        if not isinstance(table, Node) or not table.holds_pairs:
            return []
        return list(zip(table.values[::2], table.values[1::2], strict=True))

    @property
    def fields(self) -> dict[Key, Value]:
        """The entries that have a name: numbers in ascending order, then strings in byte order."""
        if self._fields is None:
            named: list[tuple[Any, Value]] = [p for p in self.pairs() if type(p[0]) in (int, float, str)]
            named.sort(key=lambda pair: (1, encode(pair[0])) if type(pair[0]) is str else (0, pair[0]))
            self._fields = dict(named)
        return self._fields

    def child(self, key: Key) -> Node | None:
        value = self.fields.get(key)
        return value if isinstance(value, Node) else None

    def listed(self, key: Key) -> list[Node]:
        """The nodes of the list in a field; none if it is absent."""
        table = self.child(key)
        entries = table.fields.items() if table else ()
        return [value for index, value in entries if type(index) is int and isinstance(value, Node)]


def reachable(root: Value) -> Iterator[Node]:
    """Every node once, in an order that depends only on the graph."""
    queue = [root] if isinstance(root, Node) else []
    seen = set(queue)
    for node in queue:
        yield node
        for value in node.values:
            if isinstance(value, Node) and value not in seen:
                seen.add(value)
                queue.append(value)


def number(value: float) -> int | float:
    """A Lua number, which is always a double, as an int if that loses nothing."""
    is_whole = value.is_integer() and abs(value) <= 2**53 and (value != 0 or math.copysign(1, value) > 0)
    return int(value) if is_whole else value


def encode(text: str) -> bytes:
    """A string's bytes in Lua. Those that are not UTF-8 are held as surrogates."""
    return text.encode(errors="surrogateescape")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def array_class(dtype: str, kind: str, like: str = "") -> str:
    """The class of a tensor or storage, on the device of the class `like`."""
    element = ELEMENT_TYPES[dtype]
    if like.startswith("torch.Cuda"):
        element = "Cuda" + element.removeprefix("Float")
    return f"torch.{element}{kind.title()}"


def dtype_of(class_name: str) -> str:
    element = class_name.removeprefix("torch.").removeprefix("Cuda")
    return _DTYPES[element.removesuffix("Tensor").removesuffix("Storage")]
