"""Targets that are named .gz or .bz2."""

from __future__ import annotations

import bz2
import zlib
from collections.abc import Callable

from tensorferry import _core
from tensorferry.files.spool import CHUNK, Spool

_GZIP_FRAMING = 31  # Its header has no name and no time, so equal input gives equal bytes.


def write_compressed(
    plan: _core.Plan, descriptor: int, ending: str, label: str, *, cuda: bool, progress: Callable[[int], None]
) -> int:
    """Like `plan.write`. The engine fills a file out of order, so the plain one is made first."""
    with Spool(label) as spool:
        plan.write(spool.descriptor, spool.description, cuda=cuda, progress=lambda _: progress(0))
        plain = spool.finish()
    compressor = zlib.compressobj(wbits=_GZIP_FRAMING) if ending == ".gz" else bz2.BZ2Compressor()
    with open(descriptor, "wb", closefd=False) as file:
        for offset in range(0, plain.size, CHUNK):
            file.write(compressor.compress(plain.read(offset, CHUNK)))
            progress(plan.size * min(offset + CHUNK, plain.size) // plain.size)
        file.write(compressor.flush())
        return file.tell()
