"""`iterate` and `TableWriter`, and converting one table to another: an entry at a time, in constant memory."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Literal

from tensorferry.api import reading
from tensorferry.api.report import Entry, Report
from tensorferry.api.table_output import TableOutput
from tensorferry.api.target_files import TargetFiles
from tensorferry.errors import UsageError, check_choice
from tensorferry.files.pipes import Pipe
from tensorferry.files.source import PathLike, Source
from tensorferry.formats import registry
from tensorferry.plugin.contract import Format
from tensorferry.plugin.registry import table_of
from tensorferry.plugin.tables import Value
from tensorferry.runtime import Progress
from tensorferry.tensors.tensor import Tensor

_EXPORTS: dict[str, Callable[[Tensor], Any]] = {
    "numpy": Tensor.numpy,
    "torch": Tensor.torch,
    "lazy": lambda tensor: tensor,
}


def iterate(
    source: PathLike, framework: Literal["numpy", "torch", "lazy"] = "numpy", *, from_: str | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield the key and the value of each entry of a table, holding only one entry in memory.

    A pipe's entries are given as they arrive. Any other checkpoint gives its tensors with their names.

    Args:
        source: A table's specifier, or any location that `open` takes.
        framework: Whether values are NumPy arrays, PyTorch tensors or `Tensor`s. A posterior is a dict of them.
        from_: The name of its format. By default that is found from its specifier or its content.
    """
    check_choice("the framework", framework, _EXPORTS)
    return _iterate(os.fspath(source), _EXPORTS[framework], from_)


def _iterate(location: str, export: Callable[[Tensor], Any], from_: str | None) -> Iterator[tuple[str, Any]]:
    with ExitStack() as scope:
        source, format = _open_table(location, from_, scope)
        entries: Iterator[tuple[str, Value]]
        if format is None:
            assert isinstance(source, Source)
            checkpoint = reading.interpreted(reading.read(source, from_))
            entries, messages = iter(checkpoint.items()), checkpoint.warnings
        else:
            table = table_of(format).read(source)
            entries, messages = iter(table), table.warnings
        for key, value in entries:
            if isinstance(value, Tensor):
                yield key, export(value)
            else:
                yield key, {name: export(part) for name, part in value.items()}
    for message in messages:
        warnings.warn(f"{location}: {message}", stacklevel=2)


class TableWriter:
    """Writes a table entry by entry, as `table[key] = value`, in constant memory.

    Files appear when it is closed or its `with` block ends without an error. A pipe gets each entry at once.

    Args:
        target: A table's specifier, a file, or "-" for standard output.
        to: The name of the format. By default the target's specifier or suffix tells.
        force: Replace targets that exist.
        fsync: Flush new files to the disk. Files that replace others are always flushed.

    Attributes:
        report: The account of what was written, complete once it is closed.
    """

    def __init__(
        self, target: PathLike, *, to: str | None = None, force: bool = False, fsync: bool = False
    ) -> None:
        place = TargetFiles(os.fspath(target), to, None)
        with ExitStack() as scope:
            self._output: TableOutput | None = TableOutput(place, scope, [], force=force, fsync=fsync)
            self.report = self._output.report
            self._scope = scope.pop_all()
        self._lock = threading.Lock()

    def __setitem__(self, key: str, value: Any) -> None:
        """Add a NumPy array, a PyTorch tensor, a `Tensor`, a number, a list of numbers, or a posterior's dict."""
        if not isinstance(key, str):
            raise UsageError(f"a table's key is a string, not {key!r}")
        tensors: Value
        if isinstance(value, Mapping):
            tensors = {name: Tensor.from_array(part) for name, part in value.items()}
        else:
            tensors = Tensor.from_array(value)
        with self._lock:
            if self._output is None:
                raise UsageError("the table is closed")
            self._output.appender.add(key, tensors)
            if self._output.is_piped:
                self._output.appender.flush()

    def close(self) -> None:
        """Finish the table and put its files in place."""
        self.__exit__(None)

    def __enter__(self) -> TableWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        with self._lock, self._scope:
            output, self._output = self._output, None
            if output is not None and error_type is None:
                for message in output.finish().warnings:
                    warnings.warn(message, stacklevel=2)


def copy_table(
    location: str,
    place: TargetFiles,
    from_: str | None,
    *,
    force: bool,
    fsync: bool,
    progress: Progress | None,
) -> Report | Source:
    """Stream the source into the target if both are tables of one kind. If not, return the source, unread."""
    with ExitStack() as scope:
        source, format = _open_table(location, from_, scope)
        if format is None or format.table != place.format.table:
            return source.drain() if isinstance(source, Pipe) else source
        entries = table_of(format).read(source)
        output = TableOutput(place, scope, source.inputs.locations, force=force, fsync=fsync)
        if isinstance(source, Pipe) and output.is_piped:
            source.before_waiting = output.appender.flush
        total = source.span.size if isinstance(source, Source) else None

        def report_progress(done: int) -> None:
            if progress and total is not None:
                progress(min(done, total), total)

        report_progress(0)
        output.appender.copy(entries, report_progress)
        report_progress(total or 0)
        report = output.report
        report.source_format, report.warnings = entries.format, entries.warnings
        report.tensors = [Entry(key, "dropped", (key,), reason=why) for key, why in entries.dropped.items()]
        return output.finish()


def _open_table(location: str, from_: str | None, scope: ExitStack) -> tuple[Source | Pipe, Format | None]:
    """The source, and its format if that is a table. Only a table is left as a pipe."""
    specifier = reading.specifier_of(location)
    name = from_ or specifier.format
    format = registry.named(name) if name else None
    if pipe := Pipe.open(specifier, scope):
        for candidate in [format] if format else registry.built_in:
            if candidate.table and pipe.starts_with(table_of(candidate).begins):
                return pipe, candidate
    source = pipe.drain() if pipe else reading.locate(location)
    if source.is_folder:
        return source, None
    format = format or registry.recognise(source, registry.built_in)
    return source, format if format and format.table else None
