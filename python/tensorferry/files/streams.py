"""Standard input and output, read and written whole even if they are unbuffered or do not block."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from tensorferry.errors import UsageError, system_errors

if TYPE_CHECKING:
    from typing_extensions import Buffer

STANDARD_OUTPUT = 1
_MOST_LINKS = 40


def read_input(most: int) -> bytes:
    """Up to `most` bytes of standard input, as soon as there are any. Only its end gives none."""
    with system_errors("read standard input"):
        stream = _bytes_of(sys.stdin)
        _wait_for(stream, "input")  # Without that, "nothing yet" would look like the end.
        data: bytes = stream.read1(most)
        return data


def write_output(data: Buffer) -> None:
    """Write all of `data` to standard output, after whatever has been printed."""
    with system_errors("write to standard output"):
        stream = _bytes_of(sys.stdout)
        sys.stdout.flush()
        write_all(getattr(stream, "raw", stream), data)


def write_all(stream: IO[bytes], data: Buffer) -> None:
    """Write to an unbuffered stream, which may take only a part at a time."""
    rest = memoryview(data).cast("B")
    while rest:
        written = stream.write(rest)
        if written is None:
            _wait_for(stream, "output")
        rest = rest[written:]


def sender_to(target: str) -> Callable[[memoryview], None]:
    """A function that writes to the descriptor that a target stands for, but no binary data to a terminal."""
    descriptor = descriptor_of(target)
    assert descriptor is not None

    def send(data: memoryview) -> None:
        if os.isatty(descriptor) and 0 in data[:4096]:
            raise UsageError("standard output is a terminal and the data is binary; redirect it")
        if descriptor == STANDARD_OUTPUT:
            write_output(data)
        else:
            with open(descriptor, "wb", buffering=0, closefd=False) as stream:
                write_all(stream, data)

    return send


def descriptor_of(target: str) -> int | None:
    """The open descriptor that a target stands for: "-", /dev/stdout, /dev/fd/3, or a link to one of them."""
    if target == "-":
        return STANDARD_OUTPUT
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(target)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(target):
            break
        target = os.path.join(folder, os.readlink(target))
    return None


def _bytes_of(stream: Any) -> Any:
    if stream is None or stream.closed:
        raise OSError(errno.EBADF, "it is closed")
    return stream.buffer


def _wait_for(stream: IO[bytes], direction: str) -> None:
    """Wait until a stream that does not block is ready."""
    try:
        if os.get_blocking(stream.fileno()):
            return
    except OSError:  # It is a stream in memory.
        return
    import select

    select.select(*(([stream], []) if direction == "input" else ([], [stream])), [])
