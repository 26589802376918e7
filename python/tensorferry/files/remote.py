"""Sources and targets at fsspec URLs, staged through local temporary files."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorferry import _core
from tensorferry.errors import Error, InputError, ResourceError, UsageError
from tensorferry.files.delivery import Delivery
from tensorferry.files.source import Folder
from tensorferry.files.spool import Spool


def resolve(url: str) -> tuple[Any, str]:
    """The file system for a URL, and the path in it."""
    try:
        import fsspec
    except ImportError:
        raise UsageError(f"{url} is a URL: install the [remote] extra to use it") from None
    try:
        with remote_errors(f"reach {url}", passing=(ImportError, ValueError)):
            filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot use {url}: {error}") from error
    return filesystem, path


@contextmanager
def remote_errors(action: str, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Each back end has exceptions of its own, with no common base."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (Error, *passing)):
            raise
        raise ResourceError(f"cannot {action}: {error or type(error).__name__}") from error


def find_matches(folder: str, pattern: str) -> list[str]:
    filesystem, path = resolve(folder)
    with remote_errors(f"list {folder}"):
        return [posixpath.relpath(found, path) for found in filesystem.glob(posixpath.join(path, pattern))]


def describe_files(url: str) -> dict[str, tuple[int, float, str]]:
    """The size, modification time and version tag of a file, or of each file below a folder."""
    filesystem, path = resolve(url)
    described = {}
    with remote_errors(f"list {url}"):
        for name, info in filesystem.find(path, detail=True).items():
            time = info.get("LastModified") or info.get("mtime") or info.get("created") or 0
            tag = info.get("ETag") or info.get("etag") or info.get("blob_id") or ""
            described[name] = (
                info["size"],
                time.timestamp() if hasattr(time, "timestamp") else float(time),
                str(tag),
            )
    return described


class RemoteFolder(Folder):
    def __init__(self, location: str) -> None:
        self.location = location

    @staticmethod
    def containing(url: str) -> tuple[RemoteFolder, str]:
        parent, name = url.rstrip("/").rsplit("/", 1)
        return RemoteFolder(parent + "/"), name

    @staticmethod
    def existing(url: str) -> RemoteFolder:
        filesystem, path = resolve(url)
        with remote_errors(f"read {url}"):
            try:
                filesystem.info(path)
            except FileNotFoundError:
                raise InputError(f"{url}: no such file or folder") from None
        return RemoteFolder(url)

    def names(self) -> list[str]:
        filesystem, path = resolve(self.location)
        with remote_errors(f"list {self.location}"):
            return sorted(posixpath.relpath(found, path) for found in filesystem.find(path))

    def has(self, name: str) -> bool:
        filesystem, path = resolve(self.locate(name))
        with remote_errors(f"read {self.locate(name)}"):
            return bool(filesystem.isfile(path))

    def span(self, name: str) -> _core.Span:
        url = self.locate(name)
        filesystem, path = resolve(url)
        with Spool(url) as spool, remote_errors(f"download {url}"), filesystem.open(path, "rb") as file:
            spool.pour(file.read)
            return spool.finish()


class Upload(Delivery):
    def identity(self, target: str) -> object:
        filesystem, path = resolve(target)
        with remote_errors(f"reach {target}"):
            return filesystem.unstrip_protocol(path) if filesystem.isfile(path) else None

    def names_in(self, folder: str) -> list[str]:
        filesystem, path = resolve(folder)
        with remote_errors(f"list {folder}"):
            found = filesystem.ls(path, detail=False) if filesystem.isdir(path) else []
        return [posixpath.basename(name.rstrip("/")) for name in found]

    def _send(self, staged: str, target: str) -> None:
        filesystem, path = resolve(target)
        with remote_errors(f"upload {target}"):
            if not getattr(filesystem, "async_impl", False):  # object stores have no folders to make
                filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            filesystem.put_file(staged, path)

    def _remove(self, target: str) -> None:
        filesystem, path = resolve(target)
        with remote_errors(f"remove {target}"):
            filesystem.rm_file(path)
