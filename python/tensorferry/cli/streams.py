"""The command line's standard streams: a closed, broken or full one never gives a wrong exit status."""

from __future__ import annotations

import io
import os
import sys
from typing import TYPE_CHECKING, Any, TextIO

from tensorferry.errors import ResourceError
from tensorferry.files.streams import STANDARD_OUTPUT, write_all

if TYPE_CHECKING:
    from typing_extensions import Buffer


class OutputError(ResourceError):
    """Standard output cannot be written."""


class _WholeWriter(io.RawIOBase):
    """Writes all that it is given. Only standard output reports a failure, and only its first."""

    def __init__(self, descriptor: int) -> None:
        self._file = io.FileIO(descriptor, "w", closefd=False)
        self._failed = False

    def write(self, data: Buffer) -> int:
        try:
            if not self._failed:
                write_all(self._file, data)
        except OSError as error:
            self._failed = True
            if self.fileno() == STANDARD_OUTPUT:
                raise OutputError(f"cannot write to standard output: {error.strerror}") from error
        return memoryview(data).nbytes

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()


def guard_streams() -> None:
    """Put writers in place of standard output and error that lose nothing unnoticed."""
    for descriptor, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)):
        if stream is None:  # It was closed. Hold its number, or the next file opened would get its data.
            os.dup2(os.open(os.devnull, os.O_RDONLY if descriptor else os.O_WRONLY), descriptor)
    sys.stdout, sys.stderr = _text_writer(1, sys.stdout), _text_writer(2, sys.stderr)


def _text_writer(descriptor: int, original: TextIO | None) -> TextIO:
    writer: Any = _WholeWriter(descriptor)
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(writer, encoding, "backslashreplace", write_through=True)
