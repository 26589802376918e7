"""Reading compressed files: each is unpacked into a temporary file, which can then be mapped."""

from __future__ import annotations

import importlib
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorferry import _core
from tensorferry.errors import Error, InputError
from tensorferry.files.spool import CHUNK, Spool

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MOST_LAYERS = 3  # of compression around one file

# Each has an `open`, as the standard library's gzip does.
_MODULES = {"gzip": "isal.igzip", "bzip2": "bz2", "xz": "lzma", "lzma": "lzma", "zstd": ZSTD_MODULE}
_SIGNATURES = {
    "gzip": (b"\x1f\x8b\x08",),
    "bzip2": tuple(
        b"BZh%d%s" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90")
    ),
    "xz": (b"\xfd7zXZ\0",),
    "zstd": (b"\x28\xb5\x2f\xfd", b"P*M\x18"),  # pzstd writes the second
}


class SpanFile(io.RawIOBase):
    """A span as a file object, for libraries that read one."""

    def __init__(self, span: _core.Span) -> None:
        self._span = span
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        data = self._span.read(self._offset, size if size >= 0 else None)
        self._offset += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._span.size)[whence]
        return self._offset

    def tell(self) -> int:
        return self._offset


class _LastByteApart(SpanFile):
    """Gives its last byte in a read of its own, so `tell` shows whether a decoder really got to the end.

    The bz2 and lzma modules take a later stream that is damaged for junk, and stop without an error.
    """

    def read(self, size: int = -1) -> bytes:
        return super().read(max(1, min(size, self._span.size - 1 - self._offset)))


def unpack(span: _core.Span, label: str) -> _core.Span:
    """The content of a compressed file, or the span itself if it is not compressed."""
    packed_size = span.size
    for _ in range(_MOST_LAYERS):
        head = span.read(0, 10)
        codec = next((name for name, signatures in _SIGNATURES.items() if head.startswith(signatures)), None)
        # A file may begin with the length of a JSON header, and that may look like a signature.
        if codec is None or head[4:9] == b"\0\0\0\0{":
            break
        span = decompress(span, label, codec, packed_size)
    return span


def decompress(span: _core.Span, label: str, codec: str, packed_size: int | None = None) -> _core.Span:
    """The content of data in a codec that is known. `packed_size` is that of the outermost file."""
    with Spool(label, compressed_size=packed_size or span.size) as spool:
        unpack_into(spool, span, codec, label)
        return spool.finish()


def unpack_into(spool: Spool, span: _core.Span, codec: str, label: str) -> None:
    """As `decompress`, appending to a spool."""
    if codec == "zlib":
        inflate(span, spool, label, framed=True)
        return
    span.will_read()
    packed = _LastByteApart(span)
    with _reporting_damage(label, codec), importlib.import_module(_MODULES[codec]).open(packed) as file:
        spool.pour(file.read)
        if packed.tell() < span.size:
            raise OSError("one of its streams is followed by something else")


def inflate(packed: _core.Span, spool: Spool, label: str, *, framed: bool = False) -> None:
    """Append the content of deflate data, bare as in a zip or `framed` by zlib. Neither has a file class."""
    from isal import igzip_lib

    decoder = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB if framed else igzip_lib.DECOMP_DEFLATE)
    packed.will_read()
    file = SpanFile(packed)
    with _reporting_damage(label, "deflate"):
        while not decoder.eof:
            if decoder.needs_input and file.tell() == packed.size:
                raise EOFError
            spool.write(decoder.decompress(file.read(CHUNK if decoder.needs_input else 0), CHUNK))


@contextmanager
def _reporting_damage(label: str, codec: str) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise InputError(f"{label}: the {codec} data ends early; the file may be cut off") from None
    except (Error, ImportError, MemoryError):
        raise
    except Exception as error:  # Each library has a class of its own.
        raise InputError(f"{label}: the {codec} data is damaged ({error})") from error
