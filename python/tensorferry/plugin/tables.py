"""The contract for a format whose files are tables: keyed entries that can be read and written one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tensorferry.files.source import Source
from tensorferry.plugin.target import Target
from tensorferry.tensors.tensor import Tensor

if TYPE_CHECKING:
    from tensorferry.files.pipes import Pipe

# The value of one key: a tensor, or a few named ones.
Value = Tensor | Mapping[str, Tensor]
# Takes the next bytes of a file. They are valid only during the call.
Sink = Callable[[memoryview], object]


class Entries(Protocol):
    """One pass over a table. Iterating gives each key and its value, in memory of its own."""

    dropped: dict[str, str]  # the keys that were skipped so far, each with the reason
    warnings: list[str]

    def __iter__(self) -> Iterator[tuple[str, Value]]: ...

    @property
    def format(self) -> str:
        """The name of the format, which is certain once all entries are read."""


class Sinks(NamedTuple):
    """Where a table is written to.

    Attributes:
        table: Its own file.
        listing: The file at `Target.index`, if there is one.
        log: Is given a line "name dtype size size..." for each tensor that is written, for the report.
    """

    table: Sink
    listing: Sink | None
    log: Sink


class Appender(Protocol):
    """Writes a table entry by entry. Nothing needs to reach the sinks before `flush`."""

    def add(self, key: str, value: Value) -> None: ...

    def copy(self, entries: Entries, progress: Callable[[int], None]) -> None:
        """Add all the entries that the same `Table` reads, and tell how many bytes of their file are done."""

    def flush(self) -> None: ...


class Table(NamedTuple):
    """How a format's files are streamed.

    Attributes:
        begins: Whether a pipe's first bytes are those of a table. It is asked again when more have arrived.
        read: Start a pass over a file or a pipe.
        write: Start a table.
    """

    begins: Callable[[bytes], bool]
    read: Callable[[Source | Pipe], Entries]
    write: Callable[[Target, Sinks], Appender]
