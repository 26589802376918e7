"""Reading a remote file by ranges: several at once, no more than is needed, and in bounded memory.

The file is cut into pieces as they are announced or asked for. Announced pieces are chained in the
order of their use, and reading one starts the download of those after it.
"""

from __future__ import annotations

import bisect
import os
import threading
import time
import weakref
from collections import OrderedDict
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass

from tensorferry.files.remote.objects import RemoteFile
from tensorferry.files.spool import Spool

_LARGEST_PIECE = 4 << 20
_HARMLESS_GAP = 512  # such as the header between two records
_SMALLEST_GUESS, _LARGEST_GUESS = 32 << 10, 1 << 20  # how far a read that was not announced goes on
_PIECES_AHEAD = 8
_MOST_HELD = 40 << 20  # in pieces that have been read from, and again in those that wait; for all files
_MOST_DOWNLOADS = 3  # of one piece; then it is kept on disk


@dataclass(eq=False)
class _Piece:
    """A range of the file that is downloaded by one request."""

    begin: int
    end: int
    unread: int = 0  # how many of its announced bytes nobody has asked for yet
    is_due: bool = False  # announced, and not requested since
    following: _Piece | None = None
    data: Future[bytes] | None = None
    arrival: float = 0.0
    downloads: int = 0
    small_reads: int = 0  # since it left memory
    place_on_disk: int | None = None


class _Memory:
    """The pieces of all files that are in memory, oldest first. Its lock guards every reader."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.waiting: OrderedDict[_Piece, weakref.ref[RangeReader]] = OrderedDict()
        self.used: OrderedDict[_Piece, weakref.ref[RangeReader]] = OrderedDict()

    def has_room_ahead(self) -> bool:
        """Whether another piece may be downloaded before it is asked for."""
        for piece in [piece for piece, reader in self.waiting.items() if reader() is None]:
            del self.waiting[piece]
        return _weight(self.waiting) < _MOST_HELD

    def use(self, piece: _Piece, reader: RangeReader) -> None:
        """Note a read of a piece, and release the pieces that have gone longest without one."""
        if piece in self.used:
            self.used.move_to_end(piece)
            return
        self.waiting.pop(piece, None)
        self.used[piece] = weakref.ref(reader)
        while _weight(self.used) > _MOST_HELD:
            oldest, owner = self.used.popitem(last=False)
            if (alive := owner()) is not None:
                alive.release(oldest)

    def abandon(self, reason: BaseException) -> None:
        """Fail the downloads under way, so that no thread goes on waiting for them."""
        for piece in (*self.waiting, *self.used):
            if piece.data is not None:
                with suppress(InvalidStateError):
                    piece.data.set_exception(reason)

    def forget_after_fork(self) -> None:
        """A child has none of the threads that were downloading."""
        self.lock = threading.RLock()
        for piece in (*self.waiting, *self.used):
            piece.data = None
        self.waiting.clear()
        self.used.clear()


def _weight(pieces: OrderedDict[_Piece, weakref.ref[RangeReader]]) -> int:
    """Their size. A small piece counts for more than it has, which bounds their number too."""
    return sum(max(piece.end - piece.begin, _LARGEST_PIECE // 8) for piece in pieces)


_memory = _Memory()
os.register_at_fork(after_in_child=_memory.forget_after_fork)


class RangeReader:
    """Serves the reads of a remote span, from any number of threads."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._pieces: list[_Piece] = []  # by offset, and not overlapping
        self._last_announced: _Piece | None = None
        self._confirmed_at = 0.0
        self._confirming = threading.Lock()
        self._disk: Spool | None = None

    def will_read(self, offset: int, size: int) -> None:
        """Note a range that is about to be read, after those announced before."""
        offset, end = max(offset, len(self._file.start)), offset + size
        with _memory.lock:
            while offset < end:
                piece = self._find(offset) or self._extend_last(offset, end) or self._insert(offset, end)
                if piece.data is None and not piece.is_due:
                    if self._last_announced is not None:
                        self._last_announced.following = piece
                    piece.is_due, piece.unread, self._last_announced = True, 0, piece
                piece.unread += min(end, piece.end) - offset
                offset = piece.end

    def read(self, offset: int, size: int) -> memoryview:
        """At least the first byte of a range, and at most all of it."""
        if offset < len(self._file.start):
            return memoryview(self._file.start)[offset : offset + size]
        with _memory.lock:
            piece = self._find(offset) or self._guess(offset, size)
            size = min(size, piece.end - offset)
            if piece.place_on_disk is not None and self._disk is not None:
                return memoryview(
                    os.pread(self._disk.descriptor, size, piece.place_on_disk + offset - piece.begin)
                )
            piece.unread -= size
            if piece.downloads and piece.data is None and not piece.is_due and size <= _SMALLEST_GUESS:
                piece.small_reads += 1
                if piece.small_reads <= _MOST_DOWNLOADS:  # such as the last bytes that a CRC lacks
                    piece = _Piece(offset, offset + size)
            data = self._request(piece)
            if piece not in _memory.used:
                self._read_ahead(piece)
            _memory.use(piece, self)
        return memoryview(self._await(piece, data))[offset - piece.begin :][:size]

    def release(self, piece: _Piece) -> None:
        """Drop a piece from memory. One that will be needed again, as in a large transpose, goes to disk."""
        data, piece.data, piece.small_reads = piece.data, None, 0
        is_needed = piece.unread > 0 or piece.downloads >= _MOST_DOWNLOADS
        if is_needed and data and data.done() and not data.exception() and piece.arrival < self._confirmed_at:
            if self._disk is None:
                self._disk = Spool(self._file.url)
                weakref.finalize(self, self._disk.close)
            self._disk.write(data.result())
            piece.place_on_disk = self._disk.size - (piece.end - piece.begin)

    def _index(self, offset: int) -> int:
        """How many pieces begin at or before an offset."""
        return bisect.bisect_right(self._pieces, offset, key=lambda piece: piece.begin)

    def _find(self, offset: int) -> _Piece | None:
        index = self._index(offset)
        return self._pieces[index - 1] if index and offset < self._pieces[index - 1].end else None

    def _room_after(self, offset: int) -> int:
        """Where the next piece begins, or else the file ends."""
        index = self._index(offset)
        return self._pieces[index].begin if index < len(self._pieces) else self._file.version.size

    def _insert(self, offset: int, end: int) -> _Piece:
        piece = _Piece(offset, min(end, offset + _LARGEST_PIECE, self._room_after(offset)))
        self._pieces.insert(self._index(offset), piece)
        return piece

    def _extend_last(self, offset: int, end: int) -> _Piece | None:
        """Let small neighbours share a request. A piece that was requested before may be on disk, and cannot grow."""
        last = self._last_announced
        if last is None or last.downloads or not 0 <= offset - last.end <= _HARMLESS_GAP:
            return None
        limit = min(last.begin + _LARGEST_PIECE, self._room_after(last.begin))
        if limit <= offset:
            return None
        last.end = min(end, limit)
        return last

    def _guess(self, offset: int, size: int) -> _Piece:
        """A piece for a read that was not announced. While reads follow each other, the pieces grow."""
        before = self._find(offset - 1)
        grown = min(2 * (before.end - before.begin), _LARGEST_GUESS) if before else 0
        return self._insert(offset, offset + max(size, grown, _SMALLEST_GUESS))

    def _read_ahead(self, piece: _Piece) -> None:
        for _ in range(_PIECES_AHEAD):
            if piece.following is None or not _memory.has_room_ahead():
                return
            piece = piece.following
            if piece.is_due and piece.place_on_disk is None:
                self._request(piece)
                _memory.waiting[piece] = weakref.ref(self)

    def _request(self, piece: _Piece) -> Future[bytes]:
        """Start a piece's download, unless it is under way or has succeeded."""
        if piece.data is None or (piece.data.done() and piece.data.exception()):
            piece.data, piece.is_due = Future(), False
            piece.downloads += 1
            # A daemon, so that a server that has stalled cannot keep the process from ending.
            threading.Thread(target=_download, args=(self._file, piece, piece.data), daemon=True).start()
        return piece.data

    def _await(self, piece: _Piece, data: Future[bytes]) -> bytes:
        """A piece's bytes, once they are known to be of the right version."""
        try:
            content = data.result()
            if self._file.is_costly_to_confirm and piece.arrival >= self._confirmed_at:
                with _memory.lock:
                    ahead = [other.data for other in _memory.waiting if other.data]
                wait(ahead)
        except KeyboardInterrupt as interrupt:
            with _memory.lock:
                _memory.abandon(interrupt)
            raise
        with self._confirming:  # One check covers every piece that arrived before it.
            if piece.arrival >= self._confirmed_at:
                now = time.monotonic()
                self._file.confirm()
                self._confirmed_at = now
        return content


def _download(file: RemoteFile, piece: _Piece, data: Future[bytes]) -> None:
    with suppress(InvalidStateError):  # It has been abandoned.
        try:
            content = file.fetch(piece.begin, piece.end)
        except Exception as error:
            data.set_exception(error)
        else:
            piece.arrival = time.monotonic()
            data.set_result(content)
