"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import npy, zips
from tensorferry.containers.unpickling import Unpickler
from tensorferry.errors import InputError, listing
from tensorferry.files.folder import is_confined
from tensorferry.files.source import Source
from tensorferry.plugin import Reader, Target, Writer


def recognise(source: Source) -> bool:
    if not zips.is_zip(source):
        return False
    archive = zips.Archive.of(source)
    if any(map(archive.ending_with, zips.CHECKPOINT_SUFFIXES)):
        return False
    return not archive or bool(archive.ending_with(".npy"))


def read(source: Source) -> Checkpoint:
    archive, unpickler = zips.Archive.of(source), Unpickler()
    tree = npy.read_members(archive, unpickler.load)
    if others := archive.unopened():
        unpickler.doubt(f"members that are not arrays were ignored: {listing(others)}")
    return unpickler.checkpoint(tree)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    target.warn_if_flattened(checkpoint)
    archive = _core.ZipWriter()
    for name, tensor in checkpoint.items():
        if not is_confined(name):
            raise InputError(
                f"the name {name!r} would unzip outside its folder; use --strip-prefix, --map or --exclude"
            )
        archive.add(f"{name or 'arr_0'}.npy", *npy.lay_out(name, tensor, target), label=name)
    return archive.finish()


READER = Reader(recognise, read)
WRITER = Writer(write)
