"""A Lua graph as a tree: the walk is breadth-first, and a node that is met again keeps its first name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.tree import join
from tensorferry.errors import listing
from tensorferry.formats.torch7.network.graph import Node, Value, encode
from tensorferry.tensors.tensor import to_list

CLASS_KEY = "__class__"
SMALL = 4096  # elements. Bare storages up to this size are shapes and settings, not data.


class SpanningTree:
    """A graph as nested dicts and lists.

    `substitute(node, path)` may give a subtree to stand for a node, which is then not entered.

    Attributes:
        root: Nested dicts under Lua's own keys. A sequence with no tensor below it is a list.
        paths: The name of every node that has one.
    """

    def __init__(self, root: Value, substitute: Callable[[Node, str], Any] = lambda node, path: None) -> None:
        self.paths: dict[Node, str] = {}
        self._substitute = substitute
        self._repeats: list[str] = []
        self._functions: list[str] = []
        self._odd_keys: list[str] = []
        self._queue: list[tuple[Node, dict[Any, Any], Any, int]] = []
        self._with_tensors: set[int] = set()

        top: dict[Any, Any] = {}
        depth_limit = _core.Limit("depth")
        self._place(root, top, "", "", 0)
        for node, parent, key, depth in self._queue:
            depth_limit.check(depth, "the file")
            table, path = parent[key], self.paths[node]
            for name, value in node.fields.items():
                plain_name = _text(name) if isinstance(name, str) else name
                self._place(value, table, plain_name, join(path, plain_name), depth + 1)
            if len(node.pairs()) > len(node.fields):
                self._odd_keys.append(path)
        self._make_lists()
        self.root = top[""]

    def warnings(self) -> list[str]:
        notes = {
            "values that already have a name are None under their other names": self._repeats,
            "Lua functions are never run, and are read as None": self._functions,
            "keys that are neither numbers nor strings are left out of these tables": self._odd_keys,
        }
        return [f"{note}: {listing(paths, 3)}" for note, paths in notes.items() if paths]

    def _place(self, value: Value, parent: dict[Any, Any], key: Any, path: str, depth: int) -> None:
        parent[key] = None
        if not isinstance(value, Node):
            parent[key] = _text(value) if isinstance(value, str) else value
        elif value.kind == "function":
            self._functions.append(path)
        elif value.is_array and value.tensor is None:
            pass
        elif (numbers := small_storage(value)) is not None:
            parent[key] = numbers
        elif value in self.paths:
            self._repeats.append(path)
        else:
            self.paths[value] = path
            parent[key] = value.tensor if value.is_array else self._substitute(value, path)
            if parent[key] is not None:
                self._with_tensors.add(id(parent))
                return
            is_instance = value.kind == "object" and not value.class_name.startswith("tds")
            parent[key] = {CLASS_KEY: _text(value.class_name)} if is_instance else {}
            self._queue.append((value, parent, key, depth))

    def _make_lists(self) -> None:
        """Turn sequences into lists, unless they hold tensors, whose names must keep Lua's 1-based keys."""
        for _, parent, key, _ in reversed(self._queue):
            table = parent[key]
            if id(table) in self._with_tensors:
                self._with_tensors.add(id(parent))
            elif table and all(name == index for index, name in enumerate(table, 1)):
                parent[key] = list(table.values())


def small_storage(node: Node) -> list[int | float] | None:
    """The numbers of a storage that is small enough to be a setting, or None for any other node."""
    tensor = node.tensor
    if node.kind != "storage" or tensor is None or tensor.size > SMALL:
        return None
    return to_list(tensor)


def _text(text: str) -> str | bytes:
    try:
        text.encode()
    except UnicodeEncodeError:
        return encode(text)
    return text
