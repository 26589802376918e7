"""Standard input and named pipes, for readers that work on data as it arrives."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import ExitStack

from tensorferry.errors import system_errors
from tensorferry.files.source import Inputs, Source
from tensorferry.files.specifier import Specifier
from tensorferry.files.spool import drain
from tensorferry.files.streams import read_input

_LONGEST_HEAD = 4096


class Pipe:
    """A source that can be read only once, from front to back.

    Attributes:
        location: What messages call it.
        specifier: How the user named it.
        inputs: Collects the files that it refers to.
        head: The bytes that `starts_with` has looked at and `read` has not yet given.
        before_waiting: Called before each read that may have to wait.
    """

    def __init__(self, specifier: Specifier, location: str, read: Callable[[int], bytes]) -> None:
        self.location, self.specifier, self.inputs = location, specifier, Inputs(specifier.file)
        self.head = b""
        self.before_waiting: Callable[[], None] = lambda: None
        self._read = read

    @staticmethod
    def open(specifier: Specifier, scope: ExitStack) -> Pipe | None:
        """The pipe that a location names, open until `scope` ends, or None if it names something else."""
        path = specifier.file
        if path == "-":
            return Pipe(specifier, "standard input", read_input)
        if not (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)):
            return None
        with system_errors(f"open {path}"):
            return Pipe(specifier, path, scope.enter_context(open(path, "rb", buffering=0)).read)

    def starts_with(self, is_wanted: Callable[[bytes], bool]) -> bool:
        """Whether `is_wanted` accepts the first bytes. It is asked again each time that more arrive."""
        while not is_wanted(self.head):
            more = self._wait(_LONGEST_HEAD) if len(self.head) < _LONGEST_HEAD else b""
            if not more:
                return False
            self.head += more
        return True

    def read(self, most: int) -> bytes:
        """Up to `most` bytes, as soon as there are any. Only the end gives none."""
        data, self.head = self.head[:most], self.head[most:]
        return data or self._wait(most)

    def drain(self) -> Source:
        """Wait for the end, and give all the data as a file."""
        source = Source(self.location, drain(self.read, self.location), self.inputs)
        source.specifier = self.specifier
        return source

    def _wait(self, most: int) -> bytes:
        self.before_waiting()
        with system_errors(f"read {self.location}"):
            return self._read(most)
