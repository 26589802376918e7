"""HDF5, as Keras 1, 2 and 3 and other programs write it, with Keras 3's .keras archives and shards.

Files of other formats reach `recognise` too, so h5py is imported only to read one.
"""

from __future__ import annotations

import re

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError
from tensorferry.files.source import Source
from tensorferry.plugin.contract import Reader

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ARCHIVED = "model.weights.h5"
_SHARD_INDEX = ".weights.json"


def recognise(source: Source) -> bool:
    if source.is_folder or source.name.endswith(_SHARD_INDEX):
        return _shard_index(source) is not None
    if source.head.startswith(b"PK"):
        from tensorferry.containers import zips

        return zips.is_zip(source) and _ARCHIVED in zips.Archive.of(source)
    # A program may put a block of its own in front, of 512 bytes or any power of two above.
    starts = [0, *(1 << power for power in range(9, source.span.size.bit_length()))]
    return any(source.span.read(start, len(_SIGNATURE)) == _SIGNATURE for start in starts)


def read(source: Source) -> Checkpoint:
    try:
        from tensorferry.formats.hdf5.reader import read_files
    except ImportError as error:
        raise UsageError(f"reading HDF5 needs h5py ({error}); pip install 'tensorferry[hdf5]'") from error

    if index := _shard_index(source):
        return read_files(_shards(index), source.inputs)
    return read_files([_archived(source) if source.head.startswith(b"PK") else source.span], source.inputs)


def _archived(source: Source) -> _core.Span:
    from tensorferry.containers import zips

    archive = zips.Archive.of(source)
    if _ARCHIVED not in archive:
        raise InputError(f"it is a zip archive without {_ARCHIVED}")
    _core.verify([archive[name] for name in archive if name.endswith(".json")])
    return archive[_ARCHIVED]


def _shard_index(source: Source) -> Source | None:
    """The list of shards that a source is, holds or belongs to."""
    if source.is_folder:
        names = [name for name in source.members if name.endswith(_SHARD_INDEX) and "/" not in name]
        return source.member(names[0]) if len(names) == 1 else None
    if shard := re.fullmatch(r"(.*)_\d{5}\.weights\.h5", source.name):
        return source.sibling(shard[1] + _SHARD_INDEX)
    return source if source.name.endswith(_SHARD_INDEX) and b'.weights.h5"' in source.head else None


def _shards(index: Source) -> list[_core.Span]:
    from tensorferry.files.text import read_json

    match read_json(index):
        case {"weight_map": dict(places)}:
            names = [
                name for each in places.values() for name in (each if isinstance(each, list) else [each])
            ]
        case _:
            raise InputError(f"{index.location}: a list of Keras shards needs a weight_map")
    shards = []
    for name in sorted(set(map(str, names))):
        shard = index.sibling(name)
        if shard is None:
            raise InputError(f"{index.location}: the shard {name!r} is missing")
        shards.append(shard.span)
    return shards


READER = Reader(recognise, read)
