"""From a location to a checkpoint."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from tensorferry import formats
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import shards
from tensorferry.errors import InputError, about, listing
from tensorferry.files.names import split_compression, split_specifier
from tensorferry.files.source import Inputs, PathLike, Source
from tensorferry.threads import using_threads


def open(source: PathLike | Source, *, from_: str | None = None, threads: int | None = None) -> Checkpoint:
    """Describe a checkpoint as it is stored, without reading its weights.

    `source` is a file, a folder, a shard index, a gzip, bzip2 or tar of one, a URL, or "-" for standard
    input. Its format is found from its content, unless `from_` names it.
    """
    with using_threads(threads):
        return read(source if isinstance(source, Source) else locate(source), from_)


def locate(source: PathLike, inputs: Inputs | None = None) -> Source:
    """Paddle's users name a model by the prefix that its files share, and Kaldi's put ark: or scp: first."""
    location = os.fspath(source)
    _, table = split_specifier(location)
    candidates = (location, table, f"{location}.pdparams", f"{location}.pdiparams")
    return Source.open(next(filter(os.path.exists, candidates), table), inputs)


def read(source: Source, format_name: str | None = None) -> Checkpoint:
    forced = formats.named(format_name) if format_name else None
    with about(source.location), malformed_structure():
        checkpoint = _read(source, forced)
    checkpoint._inputs = source.inputs
    return checkpoint


def interpreted(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint as PyTorch users expect it. Only a Torch7 module tree differs from how it is stored."""
    interpret = formats.hook(checkpoint.format, "interpret")
    with about(checkpoint._inputs.name), malformed_structure():
        return interpret(checkpoint) if interpret else checkpoint


@contextmanager
def malformed_structure() -> Iterator[None]:
    """A file can put any value where a format expects a certain one. None of that may end in a traceback."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        struct.error,
    ) as error:
        detail = f"{type(error).__name__}: {str(error).splitlines()[0][:200] if str(error) else ''}"
        raise InputError(f"its structure is damaged or not what its format requires ({detail})") from error


def _read(source: Source, forced: formats.Format | None) -> Checkpoint:
    if index := shards.find_index(source):
        return shards.read(index, lambda shard: _read_file(shard, forced))
    if not source.is_folder:
        return _read_file(source, forced)
    found = formats.recognise(source, [forced] if forced else formats.FORMATS)
    return _read_file(source, found) if found else _read(_only_checkpoint(source), forced)


def _read_file(source: Source, format: formats.Format | None) -> Checkpoint:
    format = format or formats.recognise(source)
    if format is None:
        from tensorferry.formats.strangers import explain

        raise InputError(f"{source.location}: {explain(source)}")
    checkpoint: Checkpoint = format.module.read(source)
    checkpoint.format = checkpoint.format or format.name
    return checkpoint


def _only_checkpoint(folder: Source) -> Source:
    """The one file that a folder's user means."""
    for name in (*shards.DEFAULT_NAMES.values(), "model_state.pdparams"):
        if name in folder.members:
            return folder.member(name)
    candidates = [name for name in folder.members if formats.for_name(name)] or folder.members
    if len(candidates) > 1:
        texts = (".txt", ".json")
        candidates = [
            name for name in candidates if not split_compression(name)[0].endswith(texts)
        ] or candidates
    if len(candidates) == 1:
        return folder.member(candidates[0])
    if not candidates:
        raise InputError(f"{folder.location}: the folder is empty")
    raise InputError(
        f"{folder.location}: cannot tell which file is the checkpoint; name one of {listing(candidates)}"
    )
