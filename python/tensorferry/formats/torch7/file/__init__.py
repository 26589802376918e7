"""Torch7's serialisation of Lua values, binary or ASCII.

Every file that reaches `recognise` imports this module, so the work is imported only when it is needed.
"""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import Source
from tensorferry.plugin import Reader

# There is no magic number, but the first table, object or function of a file has the id 1.
_BINARY = rb"[\x03\x04\x07\x08]\0\0\0\x01\0\0\0|\x06\0\0\0...\0\x1b"
_ASCII = rb"3\r?\n1\r?\n(0\s*\Z|\d+\r?\n[1-8]\r?\n)|[478]\r?\n1\r?\n\d+\r?\n[A-Za-z_\x1b]|6\n\d+\n\x1b"
_ASCII_SCALAR = rb"[125]\r?\n\S+\r?\n"


def recognise(source: Source) -> bool:
    head = source.head
    if head[1:4] != b"\0\0\0":
        # Any column of numbers looks like a bare scalar, so that needs the suffix as well.
        pattern = _ASCII + b"|" + _ASCII_SCALAR if source.name.endswith(".t7") else _ASCII
        return head[1:2] in (b"\n", b"\r") and re.match(pattern, head) is not None
    scalar_end = {1: 12, 2: 8 + int.from_bytes(head[4:8], "little"), 5: 8}.get(head[0])
    if scalar_end is None:
        return re.match(_BINARY, head, re.DOTALL) is not None
    if scalar_end >= source.span.size:
        return scalar_end == source.span.size
    return 1 <= int.from_bytes(source.span.read(scalar_end, 4), "little") <= 8


def read(source: Source) -> Checkpoint:
    from tensorferry.formats.torch7.file.reader import read_graph
    from tensorferry.formats.torch7.network.state import as_stored

    return as_stored(read_graph(source.span))


def interpret(checkpoint: Checkpoint) -> Checkpoint:
    from tensorferry.formats.torch7.network import state

    return state.interpret(checkpoint)


READER = Reader(recognise, read, interpret)
