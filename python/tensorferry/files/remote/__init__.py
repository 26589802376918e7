"""Sources and targets at fsspec URLs."""

from __future__ import annotations

import posixpath
import time

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.folder import Folder, is_clutter
from tensorferry.files.names import is_web_url
from tensorferry.files.remote.access import AccessError, attempt, resolve
from tensorferry.files.remote.objects import RemoteFile, StoredFile, Version, find_info
from tensorferry.files.remote.ranges import RangeReader
from tensorferry.files.remote.web import WebFile


def find_file(url: str) -> RemoteFile | None:
    """The file at a URL, or None if the server says that there is none. Any other answer is an error."""
    return WebFile.find(url) if is_web_url(url) else StoredFile.find(url)


def find_matches(folder: str, pattern: str) -> list[str]:
    """The paths below a folder that match a glob."""
    filesystem, path = resolve(folder)
    found = attempt(f"list {folder}", lambda: filesystem.glob(posixpath.join(path, pattern)))
    return [posixpath.relpath(name, path) for name in found]


def describe_files(url: str) -> dict[str, Version]:
    """The version of a file, or of each file below a folder."""
    if is_web_url(url):
        file = WebFile.find(url)
        if file and not (file.version.tag or file.version.modified):  # It may have changed at any time.
            return {"": file.version._replace(modified=time.time())}
        return {"": file.version} if file else {}
    if (info := find_info(url)) is None:
        return {}
    filesystem, path = resolve(url)
    is_folder = info["type"] == "directory"
    found = attempt(f"list {url}", lambda: filesystem.find(path, detail=True)) if is_folder else {path: info}
    return {name: Version.of(info) for name, info in found.items()}


class RemoteFolder(Folder):
    """The files below a URL. Those that can be read by ranges are not downloaded when they are opened."""

    def __init__(self, location: str, *, is_signed: bool = False) -> None:
        self.location = location
        self._is_signed = is_signed
        self._found: dict[str, RemoteFile | None] = {}

    @staticmethod
    def containing(url: str) -> tuple[RemoteFolder, str]:
        """The folder of what a URL names, and its name there. A query belongs to the name."""
        path, mark, query = url.partition("?") if is_web_url(url) else (url, "", "")
        parent, name = path.rstrip("/").rsplit("/", 1)
        return RemoteFolder(parent + "/", is_signed=bool(query)), name + mark + query

    @staticmethod
    def existing(url: str) -> RemoteFolder:
        """The folder at a URL that is known not to be a file."""
        if is_web_url(url) or find_info(url) is None:
            raise InputError(f"{url}: no such file or folder")
        return RemoteFolder(url)

    def names(self) -> list[str]:
        if is_web_url(self.location):  # HTTP has no listings.
            return []
        filesystem, path = resolve(self.location)
        found = attempt(f"list {self.location}", lambda: filesystem.find(path))
        names = (posixpath.relpath(name, path) for name in found if not name.endswith("/"))
        return sorted(name for name in names if not is_clutter(name))

    def has(self, name: str) -> bool:
        if name not in self._found:
            try:
                self._found[name] = find_file(self.locate(name))
            except AccessError:
                if not self._is_signed or "?" in name:
                    raise
                self._found[name] = None  # A signed URL opens one file, and none beside it.
        return self._found[name] is not None

    def span(self, name: str) -> _core.Span:
        file = self._found[name] if self.has(name) else None
        if file is None:
            raise InputError(f"{self.locate(name)}: no such file")
        if not file.has_ranges:
            return file.download()
        return _core.Span.remote(RangeReader(file), file.version.size, file.url)

    def subfolder(self, name: str) -> Folder:
        return RemoteFolder(self.locate(name), is_signed=self._is_signed)
