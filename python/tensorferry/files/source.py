"""What a reader is given: a file as a span, or a folder of them, wherever it really lives."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Protocol

from tensorferry import _core
from tensorferry.errors import InputError, near_miss, system_errors
from tensorferry.files.archives import is_tar, read_tar
from tensorferry.files.folder import Folder, LocalFolder, is_confined
from tensorferry.files.names import is_command, is_url
from tensorferry.files.specifier import Specifier
from tensorferry.files.spool import drain
from tensorferry.files.streams import read_input
from tensorferry.files.unpacking import SpanFile, unpack

PathLike = str | os.PathLike[str]


class Checksummed(Protocol):
    """An archive whose records have stored CRCs."""

    def __iter__(self) -> Iterator[str]: ...

    def __getitem__(self, name: str, /) -> _core.Span: ...

    def crc(self, name: str, /) -> int: ...


class Inputs:
    """The files that one checkpoint was read from: no output may replace them."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.locations: list[str] = []
        self.size = 0
        # If this is set to a list, every zip among the files adds itself, so that its CRCs can be checked.
        self.archives: list[Checksummed] | None = None

    @staticmethod
    def joining(several: Iterable[Inputs]) -> Inputs:
        """The inputs of a checkpoint that is made from several others."""
        first, *others = dict.fromkeys(several)
        if not others:
            return first
        joined = Inputs(first.name)
        joined.locations = [location for inputs in (first, *others) for location in inputs.locations]
        joined.size = sum(inputs.size for inputs in (first, *others))
        return joined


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
        self.specifier = Specifier((location,))  # how the user named it
        self.cache: dict[str, Any] = {}  # lets several formats look at one parse
        self._parent = parent
        self._content = content
        if isinstance(content, _core.Span):
            span = unpack(content, location)
            self._content = read_tar(span, location) if is_tar(span) else span
            inputs.locations.append(location)
            inputs.size += max(span.size, 1)

    @staticmethod
    def open(location: PathLike, inputs: Inputs | None = None) -> Source:
        """Open a path, a URL, or "-" for standard input."""
        location = os.fspath(location)
        inputs = inputs or Inputs(location)
        if location == "-":
            return Source("standard input", drain(read_input, "standard input"), inputs)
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

    def download(self) -> None:
        """Copy a remote file into a temporary one, for a reader that goes through all of it, perhaps twice."""
        if isinstance(self._content, _core.Span) and self._content.is_remote:
            self._content.will_read()
            self._content = drain(SpanFile(self._content).read, self.location)
            self.cache.clear()

    def enter(self, files: Folder) -> None:
        """From now on, stand for the files of the archive that this file has turned out to be."""
        self._content = files
        for cached in ("head", "text_start", "text_head", "members"):
            vars(self).pop(cached, None)
        self.cache.clear()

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
        """The bytes of a file."""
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

    def has(self, name: str) -> bool:
        """Whether this is a folder with a file of that name."""
        return isinstance(self._content, Folder) and self._content.has(self._confined(name))

    def member(self, name: str) -> Source:
        """Open one of a folder's files."""
        return self._open_in(self._folder, self._confined(name))

    def raw_member(self, name: str) -> _core.Span:
        """The bytes of a folder's file as they are stored, even if they look compressed."""
        span = self._folder.span(self._confined(name))
        self.inputs.locations.append(self._folder.locate(name))
        self.inputs.size += span.size
        return span

    def subfolder(self, name: str) -> Source:
        """A folder inside this one, which need not exist."""
        folder = self._folder.subfolder(self._confined(name))
        return Source(folder.location, folder, self.inputs, (self._folder, name))

    @property
    def parent(self) -> Source | None:
        """The folder that holds this file or folder, if that is known."""
        if self._parent is not None:
            folder, name = self._parent
            folder = folder.subfolder(posixpath.dirname(name)) if "/" in name else folder
        elif isinstance(self._content, LocalFolder):
            folder = LocalFolder(os.path.normpath(os.path.join(self.location, os.pardir)))
        else:
            return None
        return Source(folder.location, folder, self.inputs)

    @property
    def _folder(self) -> Folder:
        if not isinstance(self._content, Folder):
            raise InputError(f"{self.location}: it is not a folder")
        return self._content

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
        """A name that came out of a file, normalised. It may not lead outside the folder."""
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
            return drain(pipe.read, location)
