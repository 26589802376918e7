"""Reading a table, an entry at a time or as a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.deferred import DeferredCheckpoint
from tensorferry.checkpoint.tree import Namer
from tensorferry.errors import InputError, listing
from tensorferry.files.pipes import Pipe
from tensorferry.files.source import Source
from tensorferry.formats.kaldi import specifiers
from tensorferry.formats.kaldi.file.table import signatures
from tensorferry.formats.kaldi.file.table.scripts import ScriptFiles
from tensorferry.plugin.tables import Value
from tensorferry.tensors.tensor import Tensor

# The entries of a script of more bytes than this are looked up when they are asked for.
_LONG_SCRIPT = 64 << 10


class TableEntries:
    """One pass over an archive or a script. If its tensors are `lasting`, they stay lazy."""

    def __init__(self, source: Source | Pipe, *, lasting: bool = False) -> None:
        self.dropped: dict[str, str] = {}
        self.warnings: list[str] = []
        specifier = source.specifier
        is_script = specifiers.names_script(specifier)
        if is_script is None:
            head = source.head if isinstance(source, Pipe) else source.text_head + b"\n"
            is_script = signatures.begins_script(head)
        self.files = ScriptFiles(source) if is_script else None
        if isinstance(source, Pipe):
            stream = _core.Stream.of_pipe(source.read, source.location)
        elif specifier.prefix or not specifier.suffix:
            stream = _core.Stream(source.span, specifiers.offset_of(specifier))
        else:  # "x.ark:12" is what a script's line would say.
            self.files = ScriptFiles(source)
            line = os.fsencode(f"data {specifier.file}{specifier.suffix}")
            stream = _core.Stream(_core.Span.copy(line, specifier.file + specifier.suffix), 0)
        skipped = self._skip if specifiers.is_permissive(specifier) else None
        self.reader = _core.TableReader(stream, self.files.open if self.files else None, skipped, lasting)

    def __iter__(self) -> Iterator[tuple[str, Value]]:
        while entry := self.reader.next():
            key, views = entry
            if len(views) == 1:
                yield key, Tensor(views[0])
            else:
                yield key, dict(zip(_core.posterior_parts, map(Tensor, views), strict=True))

    @property
    def format(self) -> str:
        return "ark-text" if self.reader.is_text and not self.files else "ark"

    def _skip(self, key: str, reason: str) -> None:
        if key:
            self.dropped[key] = f"it cannot be read: {reason}"
        if not self.warnings:
            lost = "entries that cannot be read are" if self.files else "the rest of the archive is"
            self.warnings.append(f"as option p allows, {lost} left out: {reason}")


def read(source: Source) -> Checkpoint:
    entries = TableEntries(source, lasting=True)
    if source.specifier.suffix and not source.specifier.prefix:
        return Checkpoint(next(iter(entries))[1], format="ark")
    is_plain = not (source.specifier.suffix or specifiers.is_permissive(source.specifier))
    if entries.files and is_plain and source.span.size > _LONG_SCRIPT:
        return _index_script(source, entries, entries.files) or _read_all(source, entries)
    return _read_all(source, entries)


def _read_all(source: Source, entries: TableEntries) -> Checkpoint:
    namer, objects = Namer(), _core.Limit("objects")
    tree: dict[str, Value] = {}
    for key, value in entries:
        tree[namer(key)] = value
        objects.check(len(tree), source.location)
    checkpoint = Checkpoint(tree, format=entries.format, dropped=entries.dropped, warnings=entries.warnings)
    if namer.renamed:
        checkpoint.warn(f"keys are repeated; the later entries are {listing(namer.renamed)}")
    return checkpoint


def _index_script(script: Source, entries: TableEntries, files: ScriptFiles) -> Checkpoint | None:
    """A checkpoint that reads only the entries that are asked for, if each line is one tensor of its own name."""
    first = _core.TableReader(_core.Stream(script.span, 0), files.open, lasting=True)
    if not (first.next() and first.holds_arrays):
        return None
    starts, line_count, paths = _core.index_script(script.span)
    if len(starts) != line_count or any(isinstance(files.open(path), str) for path in paths):
        return None

    def find(key: str) -> Tensor | None:
        stream = _core.Stream(script.span, starts[key])
        try:
            entry = _core.TableReader(stream, files.open, lasting=True, only_arrays=True).next()
        except InputError:  # Only a whole pass knows the number of the line at fault.
            return None
        return Tensor(entry[1][0]) if entry else None

    def read_all() -> dict[str, Tensor]:
        reader = _core.TableReader(_core.Stream(script.span, 0), files.open, lasting=True)
        return {key: Tensor(views[0]) for key, views in iter(reader.next, None)}

    _core.Limit("objects").check(line_count, script.location)
    return DeferredCheckpoint(starts, find, read_all, entries.format)
