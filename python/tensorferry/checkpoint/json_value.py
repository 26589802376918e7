"""Reading a network's stored description, which any file can bring, with a check of every value."""

from __future__ import annotations

import base64
import re
import reprlib
from collections.abc import Callable, Collection
from typing import Any, NoReturn, TypeVar

from tensorferry.errors import InputError, listing

_T = TypeVar("_T")
_INT32 = 1 << 31
_ABSENT: Any = object()
# Bytes that are not UTF-8 are held as the other surrogates, so only these cannot be written.
_STRAY_SURROGATE = "[\ud800-\udc7f\udd00-\udfff]"


class JsonValue:
    """A piece of JSON data that knows its place. Each method gives it as one type, or an error that says where."""

    __slots__ = ("_key", "_parent", "data")

    def __init__(self, data: Any, parent: JsonValue | None = None, key: str | int = "network") -> None:
        self.data, self._parent, self._key = data, parent, key

    @property
    def place(self) -> str:
        """Such as network.components[2].items."""
        if self._parent is None:
            return str(self._key)
        return self._parent.place + (f"[{self._key}]" if isinstance(self._key, int) else f".{self._key}")

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"the network's description is damaged: {self.place} {problem}")

    def expected(self, wanted: str) -> NoReturn:
        self.fail(f"should be {wanted}, not {reprlib.repr(self.data)}")

    def __contains__(self, key: str) -> bool:
        return key in self._mapping()

    def __getitem__(self, key: str) -> JsonValue:
        return self.get(key, _ABSENT)

    def get(self, key: str, default: Any) -> JsonValue:
        """An entry of an object, with `default` as its data if it is left out."""
        value = JsonValue(self._mapping().get(key, default), self, key)
        if value.data is _ABSENT:
            value.fail("is missing")
        return value

    def entries(self) -> dict[str, JsonValue]:
        return {key: JsonValue(value, self, key) for key, value in self._mapping().items()}

    def items(self, count: int | None = None) -> list[JsonValue]:
        """The items of a list, which must be `count` many if that is given."""
        if not isinstance(self.data, list | tuple) or count not in (None, len(self.data)):
            self.expected("a list" if count is None else f"a list of {count}")
        return [JsonValue(item, self, index) for index, item in enumerate(self.data)]

    def optional(self, read: Callable[[JsonValue], _T]) -> _T | None:
        """None for null, and otherwise what `read` makes of it."""
        return None if self.data is None else read(self)

    def text(self) -> str:
        if not isinstance(self.data, str) or (
            not self.data.isascii() and re.search(_STRAY_SURROGATE, self.data)
        ):
            self.expected("text")
        return self.data

    def choice(self, choices: Collection[str]) -> str:
        if self.text() not in choices:
            self.expected(f"one of {listing(choices, 20)}")
        return self.text()

    def boolean(self) -> bool:
        if not isinstance(self.data, bool):
            self.expected("true or false")
        return self.data

    def integer(self, least: int = -_INT32, most: int = _INT32 - 1) -> int:
        if type(self.data) is not int or not least <= self.data <= most:
            self.expected(f"a whole number from {least} to {most}")
        return self.data

    def integers(self, least: int = -_INT32, most: int = _INT32 - 1) -> list[int]:
        # These lists are the long ones, so places are made only if something is wrong.
        if isinstance(self.data, list) and all(type(n) is int and least <= n <= most for n in self.data):
            return list(self.data)
        return [item.integer(least, most) for item in self.items()]

    def number(self) -> float:
        """A number, or the text of one that JSON lacks, such as "inf"."""
        try:
            return float(self.data)
        except (TypeError, ValueError, OverflowError):
            self.expected("a number")

    def base64(self) -> bytes:
        try:
            return base64.b64decode(self.text(), validate=True)
        except ValueError:
            self.expected("base64")

    def _mapping(self) -> dict[str, Any]:
        if not isinstance(self.data, dict):
            self.expected("an object")
        return self.data
