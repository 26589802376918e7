"""Temporary files for data that has to be decoded before it can be mapped."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tensorferry import _core, limits
from tensorferry.errors import InputError, system_errors

if TYPE_CHECKING:
    from typing_extensions import Buffer

CHUNK = 1 << 20


class Spool:
    """A file with no name, in TMPDIR, that disappears with the last span of it."""

    def __init__(self, label: str, *, compressed_size: int | None = None) -> None:
        import tempfile

        self._label = label
        self._compressed_size = compressed_size
        self.description = (
            f"a temporary file for {label} in {tempfile.gettempdir()} (TMPDIR chooses the folder)"
        )
        self._action = f"write {self.description}"
        with system_errors(self._action):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        self.size = 0

    def write(self, data: Buffer) -> None:
        rest = memoryview(data)
        self.size += rest.nbytes
        if self._compressed_size is not None:
            limits.check_ratio(
                "expansion", self.size, self._compressed_size, f"{self._label}: the unpacked data"
            )
        with system_errors(self._action):
            while rest:
                rest = rest[self._file.write(rest) :]

    def pour(self, read: Callable[[int], bytes]) -> None:
        while chunk := read(CHUNK):
            self.write(chunk)

    def inflate(self, packed: _core.Span, method: str) -> None:
        """Append the content of deflate, gzip or bzip2 data. The last two may have several streams."""
        import bz2
        import zlib

        offset, pending = 0, b""
        while True:
            decoder = (
                bz2.BZ2Decompressor()
                if method == "bzip2"
                else zlib.decompressobj(31 if method == "gzip" else -15)
            )
            starved = not pending
            while not decoder.eof:
                if starved:
                    pending = packed.read(offset, CHUNK)
                    offset += len(pending)
                    if not pending:
                        raise InputError(
                            f"{self._label}: the {method} data ends early; the file may be cut off"
                        )
                try:
                    chunk = decoder.decompress(pending, CHUNK)
                except (zlib.error, OSError) as error:
                    raise InputError(f"{self._label}: the {method} data is damaged ({error})") from error
                self.write(chunk)
                pending = getattr(decoder, "unconsumed_tail", b"")
                starved = not chunk and not pending
            pending = decoder.unused_data
            if method == "deflate" or not (pending + packed.read(offset, 2)).startswith((b"\x1f\x8b", b"BZ")):
                return

    def finish(self) -> _core.Span:
        return _core.Span.adopt(self.descriptor, self._label)

    def __enter__(self) -> Spool:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
