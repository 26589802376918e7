"""Writing compressed targets on all threads.

The data is cut at fixed places, and no name or time is stored, so equal input gives equal bytes.
"""

from __future__ import annotations

import importlib
import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, TypeVar

from tensorferry import _core
from tensorferry.files.names import split_compression
from tensorferry.files.spool import CHUNK, Spool
from tensorferry.files.unpacking import ZSTD_MODULE

Packed = TypeVar("Packed")

_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(6) + b"\xff"
_LAST_DEFLATE_BLOCK = b"\x03\x00"  # It is empty.
_IN_ZIP64_FIELD = 0xFFFFFFFF


def write_compressed(
    plan: _core.Plan, descriptor: int, target: str, *, gpu: int | None, progress: Callable[[int], None]
) -> int:
    """Write a plan, compressed as the target's name says, and return the size of the file."""
    with Spool(target) as spool:  # The engine fills a file out of order, so the plain one is made first.
        _core.write_plans([(plan, spool.descriptor, spool.description, False)], gpu, lambda _: progress(0))
        return compress(spool.finish(), descriptor, target, lambda share: progress(int(share * plan.size)))


def compress(plain: _core.Span, descriptor: int, target: str, progress: Callable[[float], None]) -> int:
    """Write a span to an empty file, and return the file's size. `progress` is told the share that is done."""
    inner, ending = split_compression(target)
    with open(descriptor, "wb", closefd=False) as file:
        _WRITERS[ending](_Content(plain, os.path.basename(inner), progress), file)
        return file.tell()


class _Content:
    """The data to compress, and the name that it would have as a plain file."""

    def __init__(self, span: _core.Span, name: str, progress: Callable[[float], None]) -> None:
        self.size, self.name = span.size, name
        self._span, self._progress = span, progress

    def pieces(self, size: int) -> Iterator[bytes]:
        """The data in order. There is at least one piece."""
        for offset in range(0, max(self.size, 1), size):
            yield self._span.read(offset, size)
            self._progress(min((offset + size) / max(self.size, 1), 1))

    def packed_pieces(self, pack: Callable[[bytes], Packed], size: int) -> Iterator[Packed]:
        """What `pack` makes of each piece, in order. All threads work a few pieces ahead."""
        threads = _core.thread_count()
        pending: deque[Future[Packed]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for piece in self.pieces(size):
                pending.append(pool.submit(pack, piece))
                if len(pending) > threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)


def _deflate(content: _Content, file: IO[bytes]) -> int:
    """Write one deflate stream, whose pieces end on byte boundaries, and return the content's CRC-32."""
    from isal import isal_zlib

    def pack(piece: bytes) -> tuple[bytes, int, int]:
        compressor = isal_zlib.compressobj(wbits=-isal_zlib.MAX_WBITS)
        packed = compressor.compress(piece) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
        return packed, isal_zlib.crc32(piece), len(piece)

    crc = 0
    for packed, piece_crc, size in content.packed_pieces(pack, CHUNK):
        file.write(packed)
        crc = isal_zlib.crc32_combine(crc, piece_crc, size)
    file.write(_LAST_DEFLATE_BLOCK)
    return crc


def _write_gzip(content: _Content, file: IO[bytes]) -> None:
    file.write(_GZIP_HEADER)
    crc = _deflate(content, file)
    file.write(struct.pack("<II", crc, content.size % (1 << 32)))


def _write_zip(content: _Content, file: IO[bytes]) -> None:
    """An archive of one file, in zip64 form. The standard library would compress it on one thread."""
    name = os.fsencode(content.name)

    def entry(crc: int, packed_size: int, directory_fields: bytes = b"") -> bytes:
        # Version 4.5, a name in UTF-8, deflate, and midnight on 1980-01-01.
        fields = (45, 0x800, 8, 0, 0x21, crc, _IN_ZIP64_FIELD, _IN_ZIP64_FIELD, len(name), 20)
        sizes = struct.pack("<HHQQ", 1, 16, content.size, packed_size)
        return struct.pack("<5H3I2H", *fields) + directory_fields + name + sizes

    start = file.write(b"PK\x03\x04" + entry(0, 0))
    crc = _deflate(content, file)
    end = file.tell()
    length = file.write(b"PK\x01\x02\x2d\x00" + entry(crc, end - start, bytes(14)))
    file.write(struct.pack("<4sQ2H2I4Q", b"PK\x06\x06", 44, 45, 45, 0, 0, 1, 1, length, end))
    file.write(struct.pack("<4sIQI", b"PK\x06\x07", 0, end + length, 1))
    file.write(struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 1, 1, length, min(end, _IN_ZIP64_FIELD), 0))
    file.seek(4)
    file.write(entry(crc, end - start))
    file.seek(0, os.SEEK_END)


def _write_bzip2(content: _Content, file: IO[bytes]) -> None:
    import bz2

    file.writelines(content.packed_pieces(bz2.compress, 4 * CHUNK))


def _write_xz(content: _Content, file: IO[bytes]) -> None:
    import lzma

    filters = [{"id": lzma.FILTER_LZMA2, "dict_size": CHUNK}]  # The usual 8 MiB take 94 MiB on each thread.
    file.writelines(content.packed_pieces(lambda piece: lzma.compress(piece, filters=filters), 4 * CHUNK))


def _write_zstd(content: _Content, file: IO[bytes]) -> None:
    """One frame, because some readers stop after the first. The library has threads of its own."""
    zstd = importlib.import_module(ZSTD_MODULE)
    option = zstd.CompressionParameter
    compressor = zstd.ZstdCompressor(
        options={option.nb_workers: _core.thread_count(), option.job_size: 4 * CHUNK, option.checksum_flag: 1}
    )
    compressor.set_pledged_input_size(content.size)
    file.writelines(map(compressor.compress, content.pieces(CHUNK)))
    file.write(compressor.flush())


_WRITERS = {
    ".gz": _write_gzip,
    ".bz2": _write_bzip2,
    ".xz": _write_xz,
    ".zst": _write_zstd,
    ".zstd": _write_zstd,
    ".zip": _write_zip,
}
