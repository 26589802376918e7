"""PyTorch checkpoints: the zip format and its unpacked folder, TorchScript, packages, the legacy stream,
the early tar and distributed folders.

Most files pass through `recognise`, so the unpickler is imported only when it is needed.
"""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint, description
from tensorferry.containers import signatures, zips
from tensorferry.files.source import Source
from tensorferry.plugin import Reader


def recognise(source: Source) -> bool:
    if source.is_folder:
        return _is_tar(source) or _is_distributed(source) or _is_unzipped(source)
    if _is_distributed(source):
        return True
    if zips.is_zip(source):
        from tensorferry.containers.unpickling.torch_archive import find_root

        return find_root(zips.Archive.of(source)) is not None
    return signatures.starts_stream(source.head)


def read(source: Source) -> Checkpoint:
    if _is_distributed(source):
        from tensorferry.containers import distributed_checkpoint

        return (distributed_checkpoint.read if source.is_folder else distributed_checkpoint.read_piece)(
            source
        )
    if _is_tar(source):
        from tensorferry.formats.torch import early_tar

        return early_tar.read(source)
    from tensorferry.containers.unpickling import Unpickler, embedded
    from tensorferry.containers.unpickling.torch_archive import DESCRIPTION_RECORD, ArchiveReader

    unpickler = Unpickler()
    if not source.is_folder and not zips.is_zip(source):
        return unpickler.checkpoint(embedded.read_sequence(unpickler, source.span, first="stream"))
    records = zips.UnpackedArchive(source) if source.is_folder else zips.Archive.of(source)
    reader = ArchiveReader(records, unpickler)
    return description.restore(unpickler.checkpoint(reader.read()), reader.content(DESCRIPTION_RECORD))


def _is_tar(source: Source) -> bool:
    return {"pickle", "tensors", "storages"} <= set(source.members)


def _is_distributed(source: Source) -> bool:
    """Whether it is a distributed checkpoint's folder, or one of its data files."""
    if not source.is_folder:
        return source.name.endswith(".distcp")
    return any(re.fullmatch(r"(__\d+)?\.metadata|__\d+_\d+\.distcp", name) for name in source.members)


def _is_unzipped(source: Source) -> bool:
    """Whether a folder is the inside of one archive, or has nothing but such a folder in it."""
    members = source.members
    root = min(
        (name[: -len("data.pkl")] for name in members if f"/{name}".endswith("/data.pkl")),
        default=None,
        key=len,
    )
    if root is None or not all(name.startswith(root) for name in members):
        return False
    return any(name == f"{root}version" or name.startswith(f"{root}data/") for name in members)


READER = Reader(recognise, read, piece_of=lambda file, checkpoint: file.parent)
