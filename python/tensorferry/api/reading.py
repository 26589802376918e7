"""From a location to a checkpoint."""

from __future__ import annotations

import os

from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import shards
from tensorferry.errors import InputError, about, malformed_structure
from tensorferry.files.archives import ArchiveFolder
from tensorferry.files.names import is_url
from tensorferry.files.source import Inputs, PathLike, Source
from tensorferry.files.specifier import Specifier
from tensorferry.formats import registry
from tensorferry.plugin.contract import CompoundReader, Format
from tensorferry.plugin.registry import reader_of
from tensorferry.runtime import using_threads


def open(source: PathLike | Source, *, from_: str | None = None, threads: int | None = None) -> Checkpoint:
    """Describe a checkpoint as it is stored, without reading its weights.

    Args:
        source: A file, a folder, a shard index, an archive or compressed copy of one, a URL, or "-" for
            standard input.
        from_: The name of its format. By default that is found from its content.
        threads: How many threads may index a text file. By default there is one for each core.
    """
    with using_threads(threads):
        return read(source if isinstance(source, Source) else locate(source), from_)


def locate(source: PathLike, inputs: Inputs | None = None) -> Source:
    """Find the file that a location means. It may be a path, a specifier, a shared prefix, or in an archive."""
    location = os.fspath(source)
    specifier = specifier_of(location)
    path, member = specifier.file, None
    if not (os.path.exists(path) or path == "-" or is_url(path)):
        completed = (location + ending for format in registry.formats() for ending in format.prefix_endings)
        path = next(filter(os.path.exists, completed), path)
        member = None if os.path.exists(path) else _inside_archive(path, inputs)
    found = member or Source.open(path, inputs)
    found.specifier = specifier
    return found


def specifier_of(location: str) -> Specifier:
    """Take a source's location apart, unless a file has that very name."""
    return Specifier((location,)) if os.path.exists(location) else registry.specifier(location)


def read(source: Source, format_name: str | None = None) -> Checkpoint:
    """As `open`, for a source that has been located."""
    checkpoint = _read_any(source, format_name)
    if not source.is_folder:
        _warn_if_piece(source, checkpoint)
    return checkpoint


def _read_any(source: Source, format_name: str | None = None) -> Checkpoint:
    format_name = format_name or source.specifier.format
    forced = registry.named(format_name) if format_name else None
    with about(source.location), malformed_structure():
        checkpoint = _read_folder(source, forced) if source.is_folder else _read(source, forced)
        if not source.is_folder:
            checkpoint.companions = checkpoint.companions.found_in(source.parent, come_along=False)
    checkpoint.provenance.inputs = source.inputs
    return checkpoint


def interpreted(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint as `convert` and `load` give it, which for some formats is not how it is stored."""
    format = (
        next((row for row in registry.formats() if row.name == checkpoint.format), None)
        if checkpoint.format
        else None
    )
    interpret = reader_of(format).interpret if format else None
    with about(checkpoint.provenance.inputs.name), malformed_structure():
        return interpret(checkpoint) if interpret else checkpoint


def _warn_if_piece(file: Source, checkpoint: Checkpoint) -> None:
    """One rank's file can look like a whole model."""
    traits = "\n".join([file.name, *checkpoint.provenance.globals, *checkpoint.metadata])
    for format in registry.built_in:
        if any(mark in traits for mark in format.piece_marks) and (piece_of := reader_of(format).piece_of):
            with about(file.location), malformed_structure():
                folder = piece_of(file, checkpoint)
            if folder is not None:
                advice = f"for the whole model, name the folder {folder.location or '.'}"
                checkpoint.warn(f"this file is only one rank's piece of a checkpoint; {advice}")
                return


def _read_folder(source: Source, format: Format | None) -> Checkpoint:
    from tensorferry.api.folders import read_folder

    return read_folder(source, format, _read)


def _read(source: Source, format: Format | None) -> Checkpoint:
    """Read a file, the shards that an index lists, or a folder in the given format."""
    if source.head.startswith(b"PK\x03\x04"):
        found = registry.recognise(source, [format] if format else registry.formats())
        if found is None and _enter_zip(source):
            return _read_folder(source, format)
        format = format or found
    if source.is_folder or not shards.is_index(source):
        return _read_file(source, format)
    if owner := registry.recognise(
        source, [f for f in registry.built_in if source.name.endswith(f.suffixes)]
    ):
        return _read_file(source, format or owner)  # This format has an index of its own kind.
    whole = shards.read(source, lambda shard: _read_file(shard, format))
    whole.format = whole.format or (format or registry.for_folders()).name  # An index may list no shard.
    return whole


def _enter_zip(source: Source) -> bool:
    """Make a source stand for the files inside it, if it is a zip of files."""
    from tensorferry.containers import zips
    from tensorferry.formats.diagnose import is_plain_zip

    if not (zips.is_zip(source) and is_plain_zip(source)):
        return False
    source.enter(ArchiveFolder(source.location, zips.Archive.of(source)))
    return True


def _inside_archive(path: str, inputs: Inputs | None) -> Source | None:
    """The file or folder that a path such as `models.zip/policy.pth` names."""
    outer = os.path.dirname(path)
    while outer and not os.path.lexists(outer):
        outer = os.path.dirname(outer)
    if not os.path.isfile(outer):
        return None
    archive, name = Source.open(outer, inputs), os.path.relpath(path, outer)
    if not (archive.is_folder or _enter_zip(archive)):
        return None
    is_folder = not archive.has(name) and archive.subfolder(name).members
    return archive.subfolder(name) if is_folder else archive.member(name)


def _read_file(source: Source, format: Format | None) -> Checkpoint:
    if not source.is_folder and source.span.is_remote:
        indexed = [row for row in ([format] if format else registry.built_in) if row.indexed]
        if registry.recognise(source, indexed) is None:
            source.download()
    if format is not None:
        return _read_as(source, format)
    found = registry.recognise(source, registry.formats())
    if found is None:
        from tensorferry.formats.diagnose import explain

        raise InputError(f"{source.location}: {explain(source)}")
    try:
        return _read_as(source, found)
    except InputError:
        # A built-in format with no magic number may have mistaken a plugin's file for its own.
        if (added := registry.recognise(source, registry.added())) is None or added == found:
            raise
    return _read_as(source, added)


def _read_as(source: Source, format: Format) -> Checkpoint:
    reader = reader_of(format)
    checkpoint = reader.read(source, _read_any) if isinstance(reader, CompoundReader) else reader.read(source)
    checkpoint.format = checkpoint.format or format.name
    return checkpoint
