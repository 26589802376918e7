"""A pickle of arrays and tensors in any nesting, from Python 2 or 3, dill, cloudpickle or joblib."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import signatures, unpickling
from tensorferry.containers.array_pickling import ArrayPickler
from tensorferry.containers.unpickling import embedded
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.plugin import Reader, Target, Writer


def recognise(source: Source) -> bool:
    return unpickling.is_pickle(source) or _joblib_compression(source) is not None


def read(source: Source) -> Checkpoint:
    if compression := _joblib_compression(source):
        source = Source(source.location, embedded.unpack(source.span, compression), source.inputs)
        if not unpickling.is_pickle(source):
            raise InputError(f"it is {compression} data, but unlike joblib's it holds no pickle")
    root, unpickler = unpickling.load(source)
    return unpickler.checkpoint(root)


def _joblib_compression(source: Source) -> str | None:
    """joblib has compressions whose signatures are too short to look for in files of other formats."""
    kind = signatures.kind_of(source.head)
    return kind if kind in ("zlib", "lzma", "lz4") else None


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    target.warn_if_network_is_lost(checkpoint)
    return ArrayPickler(target, checkpoint.values()).plan(checkpoint.tree)


READER = Reader(recognise, read)
WRITER = Writer(write)
