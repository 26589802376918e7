"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import npy, zips
from tensorferry.containers.unpickling import Unpickler
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source, is_confined
from tensorferry.formats import Target


def recognise(source: Source) -> bool:
    if not zips.is_zip(source):
        return False
    archive = zips.Archive.of(source)
    return not archive or any(name.endswith(".npy") for name in archive)


def read(source: Source) -> Checkpoint:
    archive, unpickler, tree = zips.Archive.of(source), Unpickler(), {}
    for member in archive:
        if member.endswith(".npy"):
            with about(f"member {member!r}"):
                tree[member.removesuffix(".npy")] = npy.read(archive[member], unpickler)
    if others := [member for member in archive if not member.endswith(".npy")]:
        unpickler.warnings.append(f"members that are not arrays were ignored: {listing(others)}")
    return unpickler.checkpoint(tree)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    target.warn_if_flattened(checkpoint)
    archive = zips.ArchiveWriter()
    for name, tensor in checkpoint.items():
        if not is_confined(name):
            raise InputError(
                f"the name {name!r} would unzip outside its folder; use --strip-prefix, --map or --exclude"
            )
        archive.add(f"{name or 'arr_0'}.npy", *npy.lay_out(name, tensor, target), label=name)
    return archive.finish()
