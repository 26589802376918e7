"""One version of a remote file. Bytes of another version are never mixed in: a change is an error."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.remote.access import TransientError, attempt, resolve
from tensorferry.files.spool import Spool

# What the back ends call a file's time, and its version tag.
_TIMES = ("LastModified", "mtime", "last_modified", "created")
_TAGS = ("ETag", "etag", "blob_id", "modify")


class Version(NamedTuple):
    """What changes when a file does. What the server does not tell is 0 or empty."""

    size: int
    modified: float
    tag: str

    @staticmethod
    def of(info: dict[str, Any]) -> Version:
        """From what an fsspec file system says about a file."""
        time, tag = (next(filter(None, map(info.get, keys)), 0) for keys in (_TIMES, _TAGS))
        seconds = time.timestamp() if hasattr(time, "timestamp") else time
        return Version(info["size"], 0.0 if isinstance(seconds, str) else float(seconds), str(tag or ""))


class RemoteFile(ABC):
    """A file as it was when it was found.

    Attributes:
        has_ranges: Whether `fetch` works, on several threads at once.
        start: Its first bytes, if they came with the answer that found it.
        is_costly_to_confirm: Whether `confirm` calls a service that limits its requests.
    """

    is_costly_to_confirm = False

    def __init__(self, url: str, version: Version, has_ranges: bool, start: bytes = b"") -> None:
        self.url, self.version, self.has_ranges, self.start = url, version, has_ranges, start

    def fetch(self, begin: int, end: int) -> bytes:
        """A range of its bytes, which may be used once a later `confirm` has passed."""

        def whole() -> bytes:
            data = self._get_range(begin, end)
            if len(data) != end - begin:
                self.confirm()
                raise TransientError(f"asked for {end - begin} bytes and got {len(data)}")
            return data

        return attempt(f"download {self.url}", whole)

    def download(self) -> _core.Span:
        """All of it, by one request, in a temporary file."""

        def spooled() -> _core.Span:
            with Spool(self.url) as spool:
                self._get_all(spool)
                return spool.finish()

        return attempt(f"download {self.url}", spooled)

    @abstractmethod
    def confirm(self) -> None:
        """Fail unless all that has been fetched so far is of this version."""

    @abstractmethod
    def _get_range(self, begin: int, end: int) -> bytes: ...

    @abstractmethod
    def _get_all(self, spool: Spool) -> None: ...

    def _expect_unchanged(self, now: Version | None) -> None:
        if now != self.version:
            raise InputError(
                f"{self.url}: the file changed while it was being read; try again when nothing is replacing it"
            )


class StoredFile(RemoteFile):
    """A file of any fsspec back end but HTTP."""

    def __init__(self, url: str, version: Version, has_ranges: bool) -> None:
        super().__init__(url, version, has_ranges)
        # Threads share this one, since a back end such as hf:// makes requests for each new instance.
        self._filesystem, self._path = resolve(url)
        self.is_costly_to_confirm = not self._filesystem.async_impl

    @staticmethod
    def find(url: str) -> StoredFile | None:
        info = find_info(url)
        if info is None or info["type"] == "directory":
            return None
        version = Version.of(info)
        # Only object stores give tags. Other back ends, such as SFTP, have a single connection.
        return StoredFile(url, version, has_ranges=bool(version.tag) and "modify" not in info)

    def confirm(self) -> None:
        info = find_info(self.url)
        self._expect_unchanged(Version.of(info) if info else None)

    def _get_range(self, begin: int, end: int) -> bytes:
        try:
            if self._filesystem.async_impl:  # A forked child needs an instance of its own.
                return bytes(resolve(self.url)[0].cat_file(self._path, start=begin, end=end))
            # Here cat_file would ask for the size, and read ahead.
            with self._filesystem.open(self._path, "rb", cache_type="none", size=self.version.size) as file:
                file.seek(begin)
                return bytes(file.read(end - begin))
        except OSError:
            self.confirm()  # It may have gone or shrunk.
            raise

    def _get_all(self, spool: Spool) -> None:
        with self._filesystem.open(self._path, "rb") as file:
            spool.pour(file.read)
        self.confirm()
        if spool.size < (self.version.size or 0):
            raise TransientError(f"it ended after {spool.size} of {self.version.size} bytes")


def find_info(url: str) -> dict[str, Any] | None:
    """What is at a URL, or None. fsspec's `isfile` and `exists` would take any error for a "no"."""
    filesystem, path = resolve(url)

    def ask() -> dict[str, Any] | None:
        try:
            return dict(filesystem.info(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    return attempt(f"reach {url}", ask)
