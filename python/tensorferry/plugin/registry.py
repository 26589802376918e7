"""Finding formats and network families: the built-in ones first, and then those of other packages."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import UsageError, near_miss
from tensorferry.files.names import split_compression
from tensorferry.files.source import Source
from tensorferry.files.specifier import Specifier
from tensorferry.plugin.contract import CompoundReader, Family, FamilyHooks, Format, Reader, Writer

if TYPE_CHECKING:
    from tensorferry.plugin.tables import Table

ENTRY_POINT = "tensorferry.formats"


class Registry:
    """The rows of all formats and families. Entry points are slow to read, so they are read last."""

    def __init__(self, formats: Sequence[Format], families: Sequence[Family]) -> None:
        self.built_in = formats
        self._families = families

    def formats(self) -> Iterator[Format]:
        """Every format, in the order of recognition."""
        yield from self.built_in
        yield from self.added()

    def added(self) -> list[Format]:
        """The formats of other packages."""
        return [row for row in self._plugin_rows if isinstance(row, Format)]

    def named(self, name: str) -> Format:
        for format in self.formats():
            if format.name == name:
                return format
        names = [format.name for format in self.formats()]
        raise UsageError(
            f"unknown format {name!r}{near_miss(name, names)}; the formats are {', '.join(names)}"
        )

    def specifier(self, location: str, *, is_target: bool = False) -> Specifier:
        """Take a location apart. Only the built-in formats can give words with a colon a meaning."""
        if ":" in location:
            for reference in dict.fromkeys(format.specifiers for format in self.built_in):
                found: Specifier | None = load_code(reference)(location, is_target) if reference else None
                if found:
                    return found
        return Specifier((location,))

    def for_name(self, location: str) -> Format | None:
        """The format that a location's name stands for: that of its longest suffix, under any compression."""
        specifier = self.specifier(location)
        if specifier.prefix and specifier.format:
            return self.named(specifier.format)
        name = split_compression(location)[0].lower()

        def longest(formats: Iterable[Format]) -> Format | None:
            matches = {len(suffix): f for f in formats for suffix in f.suffixes if name.endswith(suffix)}
            return matches[max(matches)] if matches else None

        return longest(self.built_in) or (longest(self.added()) if "." in name.rpartition("/")[2] else None)

    def for_folders(self) -> Format:
        """The format that a model's folder gets unless another is asked for."""
        return next(format for format in self.built_in if format.file_name)

    def recognise(self, source: Source, candidates: Iterable[Format]) -> Format | None:
        """The first of the candidates whose reader takes the source for its own."""
        for format in candidates:
            is_like = format.files and source.head.startswith(format.magic or b"")
            may_be = format.folders if source.is_folder else is_like
            if format.reader and may_be and self._works(format) and reader_of(format).recognise(source):
                return format
        return None

    def families(self) -> Iterator[FamilyHooks]:
        """The hooks of every family."""
        yield from (_load_as(FamilyHooks, row.hooks) for row in self._families)
        yield from (_load_as(FamilyHooks, row.hooks) for row in self._plugin_rows if isinstance(row, Family))

    def families_of(self, checkpoint: Checkpoint) -> Iterator[FamilyHooks]:
        """The hooks of each family that may know the checkpoint's network."""
        kind = checkpoint.network["kind"] if checkpoint.network else None

        def matching(rows: Iterable[Format | Family]) -> list[Family]:
            families = [row for row in rows if isinstance(row, Family)]
            return [f for f in families if (kind in f.kinds if kind else checkpoint.format in f.formats)]

        is_built_in = checkpoint.format is None or any(f.name == checkpoint.format for f in self.built_in)
        found = matching(self._families) or (matching(self._plugin_rows) if kind or not is_built_in else [])
        return (_load_as(FamilyHooks, family.hooks) for family in found)

    def _works(self, format: Format) -> bool:
        """Whether its reader can be imported. Another package's fault must not hide the remaining formats."""
        if format not in self.built_in:
            try:
                reader_of(format)
            except UsageError as error:
                warnings.warn(str(error), stacklevel=1)
                return False
        return True

    @cached_property
    def _plugin_rows(self) -> list[Format | Family]:
        from importlib.metadata import entry_points

        rows: list[Format | Family] = []
        for entry in sorted(entry_points(group=ENTRY_POINT), key=lambda entry: entry.name):
            try:
                offered = entry.load()
                for row in [offered] if isinstance(offered, Format | Family) else offered:
                    if not isinstance(row, Format | Family):
                        raise TypeError(f"{row!r} is neither a Format nor a Family")
                    if any(
                        (type(row), row.name) == (type(other), other.name)
                        for other in (*self.built_in, *rows)
                    ):
                        raise ValueError(f"the name {row.name!r} is taken")
                    rows.append(row)
            except Exception as error:  # Another package's code can raise anything.
                warnings.warn(f"the plugin {entry.name!r} was not loaded: {error}", stacklevel=1)
        return rows


def reader_of(format: Format) -> Reader | CompoundReader:
    if format.reader is None:
        raise UsageError(f"{format.name} can be written but not read")
    reader: Reader | CompoundReader = _load_as((Reader, CompoundReader), format.reader, format.extra)
    return reader


def writer_of(format: Format) -> Writer:
    if format.writer is None:
        raise UsageError(f"{format.name} can be read but not written; choose another format with --to")
    writer: Writer = _load_as(Writer, format.writer, format.extra)
    return writer


def table_of(format: Format) -> Table:
    from tensorferry.plugin.tables import Table

    if format.table is None:
        raise UsageError(f"{format.name} is not a table, so it cannot be streamed; use `open` or `save`")
    table: Table = _load_as(Table, format.table, format.extra)
    return table


def load_code(reference: str, extra: str | None = None) -> Any:
    """What "module:attribute" names."""
    module, _, attribute = reference.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        if reference.startswith("tensorferry.") and not (extra and isinstance(error, ImportError)):
            raise  # our own bug
        advice = f"; install the [{extra}] extra" if extra else ""
        raise UsageError(f"cannot load {reference}: {error}{advice}") from error


def _load_as(expected: type | tuple[type, ...], reference: str, extra: str | None = None) -> Any:
    code = load_code(reference, extra)
    if not isinstance(code, expected):
        raise UsageError(f"{reference} is a {type(code).__name__}, which is not what its row says")
    return code
