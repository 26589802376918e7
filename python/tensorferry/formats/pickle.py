"""A plain pickle of NumPy arrays in any nesting, from Python 2 or 3."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import unpickling
from tensorferry.containers.array_pickling import ArrayPickler
from tensorferry.files.source import Source
from tensorferry.formats import Target


def recognise(source: Source) -> bool:
    return unpickling.is_pickle(source)


def read(source: Source) -> Checkpoint:
    root, unpickler = unpickling.load(source)
    return unpickler.checkpoint(root)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    target.warn_if_network_is_lost(checkpoint)
    return ArrayPickler(target, checkpoint.values()).plan(checkpoint.tree)
