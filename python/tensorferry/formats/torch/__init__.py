"""PyTorch checkpoints: the zip format, TorchScript, the legacy stream, the early tar and distributed folders."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import zips
from tensorferry.files.source import Source
from tensorferry.formats import Target
from tensorferry.formats.torch import archive

_MAGIC = 0x1950A86A20F9469CFC6C


def recognise(source: Source) -> bool:
    if source.is_folder:
        return _is_tar(source) or _is_distributed(source)
    if zips.is_zip(source):
        return archive.find_root(zips.Archive.of(source)) is not None
    start = source.head[:32]
    return _MAGIC.to_bytes(10, "little") in start or start.startswith(b"L%dL" % _MAGIC)


def read(source: Source) -> Checkpoint:
    if zips.is_zip(source):
        return archive.read(zips.Archive.of(source))
    from tensorferry.formats.torch import distributed, legacy

    if _is_distributed(source):
        return distributed.read(source)
    return legacy.read_tar(source) if _is_tar(source) else legacy.read_stream(source, _MAGIC)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    from tensorferry.formats.torch import writer

    return writer.write(checkpoint, target)


def _is_tar(source: Source) -> bool:
    return {"pickle", "tensors", "storages"} <= set(source.members)


def _is_distributed(source: Source) -> bool:
    return ".metadata" in source.members
