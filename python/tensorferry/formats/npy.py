"""NumPy's .npy: one array."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import npy
from tensorferry.containers.unpickling import Unpickler
from tensorferry.files.source import Source
from tensorferry.formats import Target


def recognise(source: Source) -> bool:
    return source.head.startswith(npy.MAGIC)


def read(source: Source) -> Checkpoint:
    unpickler = Unpickler()
    return unpickler.checkpoint(npy.read(source.span, unpickler))


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    name, tensor = target.only_tensor(checkpoint, "use --to npz")
    header, values = npy.lay_out(name, tensor, target)
    plan = _core.Plan()
    plan.add_bytes(header)
    plan.add_tensor(values, name)
    return plan
