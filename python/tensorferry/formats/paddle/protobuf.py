"""As much of the protobuf wire format as a program needs."""

from __future__ import annotations

from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """The fields of a message by number. Nested messages are parsed when they are asked for."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[Any]] = {}
        offset = count = 0
        while offset < len(data):
            tag, offset = _varint(data, offset)
            value: int | bytes
            if tag & 7 == _VARINT:
                value, offset = _varint(data, offset)
            elif tag & 7 == _BYTES or tag & 7 in _FIXED_SIZES:
                size, start = _varint(data, offset) if tag & 7 == _BYTES else (_FIXED_SIZES[tag & 7], offset)
                value, offset = data[start : start + size], start + size
            else:
                raise InputError(f"the program is damaged: it has a protobuf field of wire type {tag & 7}")
            self._fields.setdefault(tag >> 3, []).append(value)
            count += 1
            if count % 4096 == 0:
                _core.Limit("objects").check(count, "the program")
        if offset > len(data):
            raise InputError("the program is cut off or damaged: a protobuf field runs past its end")

    def messages(self, number: int) -> list[Message]:
        return [Message(data) for data in self._fields.get(number, [])]

    def message(self, number: int) -> Message:
        return Message(self._fields.get(number, [b""])[-1])

    def texts(self, number: int) -> list[str]:
        return [data.decode(errors="surrogateescape") for data in self._fields.get(number, [])]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def integers(self, number: int) -> list[int]:
        """Signed, whether they are packed or not."""
        found = []
        for value in self._fields.get(number, []):
            if isinstance(value, int):
                found.append(value)
                continue
            offset = 0
            while offset < len(value):
                item, offset = _varint(value, offset)
                found.append(item)
        return [item - (1 << 64) if item >> 63 else item for item in found]

    def integer(self, number: int) -> int:
        return sum(self.integers(number)[-1:])


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise InputError("the program is cut off or damaged: a protobuf integer does not end")
