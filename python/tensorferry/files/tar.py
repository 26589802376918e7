"""A tar archive as a folder. Nothing is extracted: members are spans of the archive."""

from __future__ import annotations

import io
import posixpath
import tarfile
from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.source import Folder, is_confined


class _SpanReader(io.RawIOBase):
    def __init__(self, span: _core.Span) -> None:
        self._span = span
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        data = self._span.read(self._offset, size if size >= 0 else None)
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = offset
        return offset

    def tell(self) -> int:
        return self._offset


class TarFolder(Folder):
    def __init__(self, archive: _core.Span, location: str) -> None:
        self.location = location
        self.size = archive.size
        self._members: dict[str, _core.Span] = {}
        objects = _core.Limit("objects")
        stream: Any = _SpanReader(archive)
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                for count, member in enumerate(tar):
                    objects.check(count, location)
                    self._add(archive, member)
                # tarfile takes a damaged or missing header for the end; a real end is a block of zeros.
                if archive.read(tar.offset, 512) != bytes(512):
                    raise tarfile.ReadError(f"no valid header at offset {tar.offset}")
        except (tarfile.TarError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"{location}: the tar archive is damaged or cut off ({error})") from error
        while (
            len(tops := {name.split("/")[0] for name in self._members}) == 1
            and not tops & self._members.keys()
        ):
            self._members = {name.split("/", 1)[1]: span for name, span in self._members.items()}

    @staticmethod
    def begins(span: _core.Span) -> bool:
        try:
            tarfile.TarInfo.frombuf(span.read(0, 512), "utf-8", "surrogateescape")
        except tarfile.HeaderError:
            return False
        return True

    def _add(self, archive: _core.Span, member: tarfile.TarInfo) -> None:
        if not is_confined(member.name):
            raise InputError(f"{self.location}: the member {member.name!r} would lie outside the archive")
        name = posixpath.normpath(member.name)
        if member.isdir() or posixpath.basename(name).startswith("._"):  # macOS keeps attributes in these
            return
        if member.isreg() and not member.issparse():
            self._members[name] = archive.slice(member.offset_data, member.size)
            return
        linked = posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname)
        if not (member.issym() or member.islnk()) or posixpath.normpath(linked) not in self._members:
            raise InputError(
                f"{self.location}: the member {member.name!r} is no file, nor a link to an earlier one"
            )
        self._members[name] = self._members[posixpath.normpath(linked)]

    def names(self) -> list[str]:
        return sorted(self._members)

    def has(self, name: str) -> bool:
        return name in self._members

    def span(self, name: str) -> _core.Span:
        return self._members[name]
