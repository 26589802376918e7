"""What a reader is given: a file as a span, or a folder of them, wherever it really lives."""

from __future__ import annotations

import os
import posixpath
import sys
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError, near_miss, system_errors
from tensorferry.files.names import is_command, is_url
from tensorferry.files.spool import Spool

if TYPE_CHECKING:
    from tensorferry.containers.zips import Archive

PathLike = str | os.PathLike[str]

_MOST_LAYERS = 3  # of compression around one file


class Inputs:
    """The files that one checkpoint was read from: no output may replace them."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.locations: list[str] = []
        self.size = 0
        self.archives: list[Archive] | None = None  # `check` sets a list, to be given every zip among them


class Folder(ABC):
    """A directory, a tar archive or a remote prefix. Names are relative, with forward slashes."""

    location: str

    @abstractmethod
    def names(self) -> list[str]:
        """Every file below it, sorted."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def span(self, name: str) -> _core.Span: ...

    def locate(self, name: str) -> str:
        return posixpath.join(self.location, name)


class LocalFolder(Folder):
    def __init__(self, location: str) -> None:
        self.location = location

    def names(self) -> list[str]:
        def refuse(error: OSError) -> None:
            raise error

        top = self.location or "."
        found = []
        with system_errors(f"list {top}"):
            for parent, folders, files in os.walk(top, onerror=refuse):
                folders[:] = [name for name in folders if not name.startswith(".")]
                found += [os.path.relpath(os.path.join(parent, name), top) for name in files]
        return sorted(found)

    def has(self, name: str) -> bool:
        return os.path.isfile(self.locate(name))

    def span(self, name: str) -> _core.Span:
        return _core.Span.open(os.fsencode(self.locate(name)))


class Source:
    """A file, already decompressed, or a folder. A tar archive is a folder."""

    def __init__(
        self,
        location: str,
        content: _core.Span | Folder,
        inputs: Inputs,
        parent: tuple[Folder, str] | None = None,
    ) -> None:
        self.location = location
        self.inputs = inputs
        self.cache: dict[str, Any] = {}  # lets several formats look at one parse
        self._parent = parent
        self._content = _unpack(content, location) if isinstance(content, _core.Span) else content
        if isinstance(content, _core.Span):
            inputs.locations.append(location)
            inputs.size += max(getattr(self._content, "size", 0), 1)

    @staticmethod
    def open(location: PathLike, inputs: Inputs | None = None) -> Source:
        """Open a path, a URL, or "-" for standard input."""
        location = os.fspath(location)
        inputs = inputs or Inputs(location)
        if location == "-":
            return Source("standard input", _drain(sys.stdin.buffer, "standard input"), inputs)
        folder: Folder
        if is_url(location):
            from tensorferry.files.remote import RemoteFolder

            folder, name = RemoteFolder.containing(location)
            if not folder.has(name):
                return Source(location, RemoteFolder.existing(location), inputs)
        elif os.path.isdir(location):
            return Source(location, LocalFolder(location), inputs)
        elif not os.path.isfile(location):
            return Source(location, _read_special_file(location), inputs)
        else:
            folder, name = LocalFolder(os.path.dirname(location)), os.path.basename(location)
        return Source(location, folder.span(name), inputs, (folder, name))

    @property
    def is_folder(self) -> bool:
        return isinstance(self._content, Folder)

    @property
    def is_local(self) -> bool:
        """False for a file inside an archive or at a URL, which may refer only to its own neighbours."""
        return self._parent is None or isinstance(self._parent[0], LocalFolder)

    @property
    def name(self) -> str:
        return posixpath.basename(self.location.rstrip("/"))

    @property
    def span(self) -> _core.Span:
        if isinstance(self._content, Folder):
            raise InputError(f"{self.location}: this format is a single file, not a folder or an archive")
        return self._content

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file; empty for a folder."""
        return b"" if self.is_folder else self.span.read(0, 4096)

    @cached_property
    def text_start(self) -> int:
        """The offset of the first byte that is neither a byte order mark nor white space."""
        cursor = _core.Cursor(self.span)
        cursor.accept(b"\xef\xbb\xbf")
        cursor.skip_space()
        return cursor.offset

    @cached_property
    def text_head(self) -> bytes:
        return b"" if self.is_folder else self.span.read(self.text_start, 4096)

    @cached_property
    def members(self) -> list[str]:
        """The files below a folder; empty for a file."""
        return self._content.names() if isinstance(self._content, Folder) else []

    def member(self, name: str) -> Source:
        if not isinstance(self._content, Folder):
            raise InputError(f"{self.location}: it is not a folder")
        return self._open_in(self._content, self._confined(name))

    def sibling(self, name: str) -> Source | None:
        """The file with this name relative to this file's folder, if there is one."""
        name = self._confined(name)
        if self._parent is None:
            return None
        folder, own_name = self._parent
        name = posixpath.join(posixpath.dirname(own_name), name)
        return self._open_in(folder, name) if folder.has(name) else None

    def _open_in(self, folder: Folder, name: str) -> Source:
        if not folder.has(name):
            raise InputError(f"{self.location}: it has no file {name!r}")
        return Source(folder.locate(name), folder.span(name), self.inputs, (folder, name))

    def _confined(self, name: str) -> str:
        if not is_confined(name):
            raise InputError(f"{self.location}: it refers to {name!r}, which is outside its folder")
        return posixpath.normpath(name)


def open_raw(location: PathLike) -> _core.Span:
    """A file's own bytes, compressed or not."""
    location = os.fspath(location)
    if not is_url(location):
        return _core.Span.open(os.fsencode(location))
    from tensorferry.files.remote import RemoteFolder

    folder, name = RemoteFolder.containing(location)
    return folder.span(name)


def is_confined(name: str) -> bool:
    """Whether a name that came out of a file stays below the folder that it is relative to."""
    return not (name.startswith("/") or ".." in name.split("/") or "\0" in name or "://" in name)


def _unpack(span: _core.Span, label: str) -> _core.Span | Folder:
    packed_size = span.size
    for _ in range(_MOST_LAYERS):
        head = span.read(0, 10)
        is_bzip2 = head.startswith(b"BZh") and head[4:] in (b"1AY&SY", b"\x17rE8P\x90")
        # A safetensors header's length can begin like gzip, but its '{' is no valid flags byte there.
        if not is_bzip2 and not (head.startswith(b"\x1f\x8b\x08") and head[8:9] != b"{"):
            break
        with Spool(label, compressed_size=packed_size) as spool:
            spool.inflate(span, "bzip2" if is_bzip2 else "gzip")
            span = spool.finish()
    if span.read(257, 6) in (b"ustar\0", b"ustar "):
        from tensorferry.files.tar import TarFolder

        if TarFolder.begins(span):
            return TarFolder(span, label)
    return span


def _drain(stream: Any, label: str) -> _core.Span:
    with Spool(label) as spool, system_errors(f"read {label}"):
        spool.pour(stream.read)
        return spool.finish()


def _read_special_file(location: str) -> _core.Span:
    """Read a pipe, such as a shell's <(...), or explain why there is nothing to read."""
    import stat

    if is_command(location):
        raise InputError(
            f"{location!r} is a shell command, and tensorferry runs none; pipe its output to '-' instead"
        )
    with system_errors(f"open {location}"):
        try:
            mode = os.stat(location).st_mode
        except (FileNotFoundError, NotADirectoryError, ValueError):
            parent, name = os.path.split(location)
            others = os.listdir(parent or ".") if os.path.isdir(parent or ".") else []
            raise InputError(f"{location}: no such file or folder{near_miss(name, others[:5000])}") from None
        if not stat.S_ISFIFO(mode):
            raise InputError(f"{location}: it is a device or a socket, not a file")
        with open(location, "rb") as pipe:
            return _drain(pipe, location)
