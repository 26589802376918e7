"""The files of a table that is written entry by entry, and the report on it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from tensorferry import _core
from tensorferry.api.deliveries import Deliveries, check_name
from tensorferry.api.report import Entry, Report
from tensorferry.api.target_files import TargetFiles
from tensorferry.errors import system_errors
from tensorferry.files.spool import CHUNK, Spool
from tensorferry.files.streams import descriptor_of, sender_to, write_all
from tensorferry.plugin.registry import table_of
from tensorferry.plugin.tables import Sink, Sinks
from tensorferry.plugin.target import Target


class TableOutput:
    """Files appear when `finish` is called, or not at all. Standard output gets the entries as they come.

    Attributes:
        appender: Takes the entries.
        protected: The inputs so far, which no target may replace.
        is_piped: Whether some reader is waiting for the entries.
        report: Complete after `finish`.
    """

    def __init__(
        self, place: TargetFiles, scope: ExitStack, protected: list[str], *, force: bool, fsync: bool
    ) -> None:
        table = table_of(place.format)
        self.protected = protected
        self.report = Report()
        self._started = time.monotonic()
        self._targets = [file for file in (place.file, place.index) if file is not None]
        for count, target in enumerate(self._targets):
            check_name(target, self._targets[:count])
        staged = [target for target in self._targets if descriptor_of(target) is None]
        self.is_piped = staged != self._targets
        self._deliveries = Deliveries(scope, force=force, fsync=fsync)
        self._deliveries.check(self._targets, protected)
        self._publishers = self._deliveries.begin(staged)
        self._open_files = scope.enter_context(ExitStack())
        self._spools = {target: scope.enter_context(Spool(target)) for target in place.compressed}
        self._log = _Log(scope)
        self._target = Target(place.format.name, place.file)
        self._target.index = place.index
        index = self._open(place.index) if place.index else None
        self.appender = table.write(self._target, Sinks(self._open(place.file), index, self._log.write))

    def finish(self) -> Report:
        self.appender.flush()
        self._open_files.close()
        for target, spool in self._spools.items():
            from tensorferry.files.compressing import compress

            with self._deliveries.of(target).create(target) as descriptor:
                self.report.bytes_written += compress(spool.finish(), descriptor, target, lambda _: None)
        self._deliveries.check(self._targets, self.protected)  # A script names its archives as it is read.
        for delivery in self._publishers:
            delivery.publish(list)
        report = self.report
        report.target_format, report.outputs = self._target.format, self._targets
        report.inputs = list(dict.fromkeys(self.protected))
        report.warnings += self._target.warnings
        report.list_on_demand(self._log.count, partial(_entries_of, self._log.finish()))
        report.seconds = round(time.monotonic() - self._started, 3)
        return report

    def _open(self, target: str) -> Sink:
        if target in self._spools:
            return self._spools[target].write
        if descriptor_of(target) is None:
            descriptor = self._open_files.enter_context(self._deliveries.of(target).create(target))
            file = self._open_files.enter_context(open(descriptor, "wb", buffering=0, closefd=False))  # noqa: SIM115
            send: Sink = partial(write_all, file)
        else:
            send = sender_to(target)

        def write(data: memoryview) -> None:
            with system_errors(f"write {target}"):
                send(data)
            self.report.bytes_written += data.nbytes

        return write


class _Log:
    """A line for each tensor that was written. A long log goes to a temporary file."""

    def __init__(self, scope: ExitStack) -> None:
        self.count = 0
        self._scope = scope
        self._recent = b""
        self._spool: Spool | None = None

    def write(self, lines: memoryview) -> None:
        data = bytes(lines)
        self.count += data.count(b"\n")
        self._recent += data
        if len(self._recent) > CHUNK:
            self._spool = self._spool or self._scope.enter_context(Spool("the report"))
            self._spool.write(self._recent)
            self._recent = b""

    def finish(self) -> _core.Span:
        if self._spool is None:
            return _core.Span.copy(self._recent)
        self._spool.write(self._recent)
        return self._spool.finish()


def _entries_of(log: _core.Span) -> Iterator[Entry]:
    cursor = _core.Cursor(log)
    while cursor.remaining:
        name, dtype, *sizes = cursor.line().split(" ")
        yield Entry(name, "written", (name,), dtype, tuple(map(int, sizes)))
