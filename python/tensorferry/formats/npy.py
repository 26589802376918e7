"""NumPy's .npy: one array."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import npy
from tensorferry.containers.unpickling import Unpickler, embedded
from tensorferry.files.source import Source
from tensorferry.plugin import Reader, Target, Writer


def recognise(source: Source) -> bool:
    return source.head.startswith(npy.MAGIC)


def read(source: Source) -> Checkpoint:
    unpickler = Unpickler()
    return unpickler.checkpoint(embedded.read_sequence(unpickler, source.span, first="npy"))


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    name, tensor = target.only_tensor(checkpoint, "use --to npz")
    header, values = npy.lay_out(name, tensor, target)
    plan = _core.Plan()
    plan.add_bytes(header)
    plan.add_tensor(values, name)
    return plan


READER = Reader(recognise, read)
WRITER = Writer(write)
