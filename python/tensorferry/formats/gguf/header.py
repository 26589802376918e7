"""The metadata of a GGUF file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorferry import _core

# A longer array is a tokenizer's, and is too large to carry along in another format's header.
_LONGEST_SHOWN = 256


class Header(Mapping[str, Any]):
    """Keys and their values, which are read only when they are asked for."""

    def __init__(self, entries: Sequence[tuple[str, _core.Span, int | None]]) -> None:
        self._values = {key: span for key, span, _ in entries}
        self._lengths = {key: length for key, _, length in entries}
        self._read: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._read:
            self._read[key] = _core.read_gguf_value(self._values[key])
        return self._read[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def as_text(self) -> dict[str, str]:
        """Each value as a string: itself, or JSON, or for a long array only its length."""
        return {_valid(key): self._text(key) for key in self if not key.startswith("split.")}

    def _text(self, key: str) -> str:
        if (length := self._lengths[key] or 0) > _LONGEST_SHOWN:
            return f"({length} values)"
        value = self[key]
        return _valid(value) if isinstance(value, str) else json.dumps(value)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
