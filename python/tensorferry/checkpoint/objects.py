"""Inert stand-ins for the names, objects and long strings that a file describes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint.tree import join
from tensorferry.tensors.tensor import Tensor


class Global(NamedTuple):
    """A name that a pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Reading(NamedTuple):
    """What a stand-in becomes in a checkpoint's tree.

    Attributes:
        value: What takes its place.
        note: What the user should know about that, if anything.
        companions: Values to put beside it, each with the suffix that it adds to the name.
        transient: Named tensors that its author marked as not to be saved. They count as dropped.
        unsaved: Named attributes that its framework would not save either. Their tensors count as
            dropped, with a warning.
        unplaced: Named values that have no place in the tree. Their tensors must not get lost.
    """

    value: Any
    note: str = ""
    companions: Sequence[tuple[str, Any]] = ()
    transient: Sequence[tuple[str, Any]] = ()
    unsaved: Sequence[tuple[str, Any]] = ()
    unplaced: Sequence[tuple[str, Any]] = ()


class Object:
    """An instance that is never created: what would be called, and what would be put into the result."""

    __slots__ = ("arguments", "entries", "items", "state", "type")

    def __init__(self, type: object, arguments: tuple[Any, ...] = (), state: Any = None) -> None:
        self.type = type
        self.arguments = arguments
        self.state = state
        self.items: list[Any] | None = None
        self.entries: dict[Any, Any] | None = None

    @property
    def class_name(self) -> str:
        return str(self.type) if isinstance(self.type, str | Global) else "an object"

    def attributes(self) -> dict[Any, Any]:
        """Its state if that is a dict, or a pair of them for its `__dict__` and its slots. Otherwise empty."""
        if _is_dict_pair(self.state):
            return {**(self.state[0] or {}), **(self.state[1] or {})}
        return self.state if isinstance(self.state, dict) else {}

    def data(self) -> Any:
        """All that it holds, under the keys that its attributes would have."""
        state = self.attributes() if _is_dict_pair(self.state) else self.state
        if self.entries and isinstance(state, dict):  # Some dict classes keep each entry as an attribute too.
            state = {key: value for key, value in state.items() if self.entries.get(key, state) is not value}
        arguments = self.arguments[0] if len(self.arguments) == 1 else self.arguments or None
        parts = {"items": self.items, "entries": self.entries, "state": state, "arguments": arguments}
        if not self.items:
            parts["items"] = parts.pop("entries")
        present = [(key, part) for key, part in parts.items() if part is not None and part != {}]
        if len(present) < 2:
            return present[0][1] if present else {}
        merged: dict[Any, Any] = {}
        for key, part in present:
            clashes = not isinstance(part, dict) or key == "arguments" or not merged.keys().isdisjoint(part)
            while clashes and key in merged:
                key += "_"
            merged.update({key: part} if clashes else part)
        return merged

    def read(self) -> Reading:
        """What it becomes in a tree. This is asked only once the whole file has been parsed."""
        return Reading(self.data(), f"{self.class_name} was read as plain data")


class Blob:
    """A long string that has not been read. `kind` is bytes, bytearray, text, or python2 for text or bytes."""

    __slots__ = ("kind", "span")

    def __init__(self, kind: str, span: _core.Span) -> None:
        self.kind = kind
        self.span = span

    def value(self) -> str | bytes | bytearray:
        data = self.span.read()
        return bytearray(data) if self.kind == "bytearray" else decode_string(self.kind, data)

    def content(self) -> Any:
        """The checkpoint that its bytes are, or None."""
        return None

    def read(self) -> Reading:
        content = self.content()
        if content is None:
            return Reading(self.value())
        return Reading(content, "bytes that hold tensors were replaced by their content")


def decode_string(kind: str, data: bytes) -> str | bytes:
    if kind == "bytes":
        return data
    try:
        return data.decode("raw-unicode-escape") if kind == "text_escaped" else data.decode()
    except UnicodeDecodeError:
        return data if kind == "python2" else data.decode(errors="replace")


def find_tensors(
    root: Any, path: str = "", seen: dict[int, Any] | None = None
) -> Iterator[tuple[str, Tensor]]:
    """Every tensor that can be reached from `root` in any way, with one path that leads to it.

    `seen` has the nodes to pass over, by their ids, and gains those that are visited.
    """
    seen = {} if seen is None else seen
    pending = [(path, root)]
    while pending:
        path, node = pending.pop()
        if isinstance(node, Tensor | _core.View):
            yield path, node if isinstance(node, Tensor) else Tensor(node)
        elif id(node) not in seen:
            seen[id(node)] = node
            below = [(key, value) for key, value in _links(node) if isinstance(value, _HOLDERS)]
            pending += [(_step(path, key), value) for key, value in reversed(below)]


def holds_tensors(value: Any) -> bool:
    return next(find_tensors(value), None) is not None


_HOLDERS = (Tensor, _core.View, dict, list, tuple, set, Object, Blob)
_LONGEST_PATH = 500


def _links(node: Any) -> Iterable[tuple[Any, Any]]:
    """All that a node refers to, each with its key, or with None if it adds nothing to the path."""
    if isinstance(node, dict):
        return [*node.items(), *(("key", key) for key in node)]
    if isinstance(node, Object):
        return [(None, node.data()), ("class", node.type)]
    if isinstance(node, Blob):
        return [(None, node.content())]
    return enumerate(node) if isinstance(node, list | tuple | set) else ()


def _step(path: str, key: Any) -> str:
    return join(path, key)[:_LONGEST_PATH] if type(key) in (str, int) else path


def _is_dict_pair(state: Any) -> bool:
    return type(state) is tuple and len(state) == 2 and all(isinstance(part, dict | None) for part in state)
