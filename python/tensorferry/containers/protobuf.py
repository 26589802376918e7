"""Protobuf messages without a schema. Payloads stay spans of the file; see `cpp/formats/protobuf.hpp`."""

from __future__ import annotations

from tensorferry import _core
from tensorferry._core import Message
from tensorferry.tensors import dtypes

__all__ = ["Message", "repeated_numbers"]


def repeated_numbers(message: Message, number: int, dtype: str, *, varints: bool) -> _core.Span:
    """A repeated field as the little-endian bytes of `dtype`, decoded when they are read.

    With `varints`, each value is a varint whose low bits are one element. Otherwise the values have a fixed size.
    """
    packed = message.packed(number)
    return _core.decode_varints(packed, dtypes.item_size(dtype)) if varints else packed
