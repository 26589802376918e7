"""Temporary files for data that has to be decoded before it can be mapped."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tensorferry import _core, runtime
from tensorferry.errors import system_errors
from tensorferry.files.streams import write_all

if TYPE_CHECKING:
    from typing_extensions import Buffer

CHUNK = 1 << 20
_WORTH_A_THREAD = 8 * CHUNK

# A model of constant weights packs a thousandfold or more, so up to this size the ratio is not limited.
_LARGEST_CONSTANT_MODEL = 4 << 30


class Spool:
    """A file with no name, in TMPDIR, that disappears with the last span of it.

    Args:
        label: What messages call the data.
        compressed_size: If the data is being unpacked, its packed size, which limits how much may be written.
    """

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
        self._begins_blank = False

    def write(self, data: Buffer) -> None:
        """Append data."""
        view = memoryview(data)
        if not self.size:
            self._begins_blank = not any(view[:4096])  # A model begins with a header.
        self.size += view.nbytes
        if self._compressed_size is not None and (self._begins_blank or self.size > _LARGEST_CONSTANT_MODEL):
            runtime.check_ratio(
                "expansion", self.size, self._compressed_size, f"{self._label}: the unpacked data"
            )
        with system_errors(self._action):
            write_all(self._file, view)

    def pour(self, read: Callable[[int], bytes]) -> None:
        """Append all that `read` gives. Past the first chunks, a second thread writes while this one reads."""
        while self.size < _WORTH_A_THREAD or _core.thread_count() == 1:
            if not (chunk := read(CHUNK)):
                return
            self.write(chunk)
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as writer:
            chunk = read(CHUNK)
            while chunk:
                written = writer.submit(self.write, chunk)
                chunk = read(CHUNK)
                written.result()

    def finish(self) -> _core.Span:
        """What has been written, as a span that outlives the spool."""
        return _core.Span.adopt(self.descriptor, self._label)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Spool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def drain(read: Callable[[int], bytes], label: str) -> _core.Span:
    """Copy all that `read` gives into a temporary file."""
    with Spool(label) as spool, system_errors(f"read {label}"):
        spool.pour(read)
        return spool.finish()
