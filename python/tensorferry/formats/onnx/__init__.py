"""ONNX: the initializers and constants of a model's graphs.

Files of other formats reach `recognise` too, so the work is imported only when it is needed.
"""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import Source
from tensorferry.plugin.contract import Reader

# The tags of the fields that can follow a model's IR version, up to the graph and its operator sets.
_SECOND_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"


def recognise(source: Source) -> bool:
    head = source.head
    return len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 32 and head[2] in _SECOND_TAGS


def read(source: Source) -> Checkpoint:
    from tensorferry.formats.onnx.graphs import read_model

    return read_model(source)


def interpret(checkpoint: Checkpoint) -> Checkpoint:
    from tensorferry.formats.onnx.restoring import restore

    return restore(checkpoint)


READER = Reader(recognise, read, interpret)
