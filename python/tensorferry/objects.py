"""Inert stand-ins for what a file describes."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorferry import _core


class Global(NamedTuple):
    """A name that a pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Object:
    """An instance that is never created: what would be called, and what would be put into the result."""

    __slots__ = ("arguments", "entries", "items", "omitted", "state", "type")

    def __init__(self, type: object, arguments: tuple[Any, ...] = (), state: Any = None) -> None:
        self.type = type
        self.arguments = arguments
        self.state = state
        self.items: list[Any] | None = None
        self.entries: dict[Any, Any] | None = None
        self.omitted: dict[str, str] | None = None  # tensors that are not part of its data, and why

    @property
    def class_name(self) -> str:
        return str(self.type) if isinstance(self.type, str | Global) else "an object"

    def data(self) -> Any:
        """What it holds, under the keys that its attributes would have."""
        state = self.state
        if type(state) is tuple and len(state) == 2 and all(isinstance(part, dict | None) for part in state):
            state = {**(state[0] or {}), **(state[1] or {})}  # its dict and its slots
        arguments = self.arguments[0] if len(self.arguments) == 1 else self.arguments or None
        parts = {"items": self.items or self.entries, "state": state, "arguments": arguments}
        present = [(key, part) for key, part in parts.items() if part is not None and part != {}]
        if len(present) < 2:
            return present[0][1] if present else {}
        merged: dict[Any, Any] = {}
        for key, part in present:
            clashes = not isinstance(part, dict) or key == "arguments" or not merged.keys().isdisjoint(part)
            merged.update({key: part} if clashes else part)
        return merged


class Blob:
    """A long string or bytes value that has not been read. `kind` is bytes, text, or python2 for either."""

    __slots__ = ("kind", "span")

    def __init__(self, kind: str, span: _core.Span) -> None:
        self.kind = kind
        self.span = span

    def value(self) -> str | bytes:
        return decode_string(self.kind, self.span.read())


def decode_string(kind: str, data: bytes) -> str | bytes:
    if kind == "bytes":
        return data
    try:
        return data.decode("raw-unicode-escape") if kind == "text_escaped" else data.decode()
    except UnicodeDecodeError:
        return data if kind == "python2" else data.decode(errors="replace")
