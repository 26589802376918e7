"""Tar and zip archives as folders. Nothing is extracted: their files are spans of the archive."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.folder import Folder, is_clutter, is_confined
from tensorferry.files.unpacking import SpanFile

if TYPE_CHECKING:
    import tarfile

_MOST_LINKS = 40  # in a chain, as in Linux


class ArchiveFolder(Folder):
    """The files of an archive. If they all lie in one folder, it stands for that folder."""

    def __init__(self, location: str, members: Mapping[str, _core.Span]) -> None:
        self.location = location
        self._members = members
        for name in members:
            _check_name(name, location)
        names = {posixpath.normpath(name): name for name in members if not is_clutter(name)}
        self._top = posixpath.commonpath([posixpath.dirname(name) for name in names] or [""])
        self._stored_names = {self._shortened(name): stored for name, stored in names.items()}

    def names(self) -> list[str]:
        return sorted(self._stored_names)

    def has(self, name: str) -> bool:
        return name in self._stored_names or self._shortened(name) in self._stored_names

    def span(self, name: str) -> _core.Span:
        span = self._members[self._stored_names.get(name) or self._stored_names[self._shortened(name)]]
        _core.verify([span])  # Nothing later would check the CRC of a file that is only parsed.
        return span

    def _shortened(self, name: str) -> str:
        return name.removeprefix(f"{self._top}/")


def is_tar(span: _core.Span) -> bool:
    if span.read(257, 6) not in (b"ustar\0", b"ustar "):
        return False
    import tarfile

    try:
        tarfile.TarInfo.frombuf(span.read(0, 512), "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def read_tar(archive: _core.Span, location: str) -> ArchiveFolder:
    import tarfile

    members: dict[str, _core.Span] = {}
    links: dict[str, str] = {}
    folders = set()
    objects = _core.Limit("objects")
    stream: Any = SpanFile(archive)
    try:
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            for count, member in enumerate(tar):
                objects.check(count, location)
                _check_name(member.name, location)
                name = posixpath.normpath(member.name)
                if member.isdir():
                    folders.add(name)
                elif is_clutter(name):
                    continue
                elif member.issym():
                    links[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), member.linkname))
                else:
                    links.pop(name, None)
                    members[name] = _content(member, archive, members, location)
            # tarfile takes a damaged or missing header for the end; a real end is a block of zeros.
            if archive.read(tar.offset, 512) != bytes(512):
                raise tarfile.ReadError(f"no valid header at offset {tar.offset}")
    except (tarfile.TarError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{location}: the tar archive is damaged or cut off ({error})") from error
    for name in links:  # A link may come before its file. As on a disk, one to a folder is not entered.
        linked = _follow(name, links)
        if linked in members:
            members[name] = members[linked]
        elif linked not in folders:
            raise InputError(f"{location}: the link {name!r} leads outside the archive, to {linked!r}")
    return ArchiveFolder(location, members)


def _content(
    member: tarfile.TarInfo, archive: _core.Span, earlier: Mapping[str, _core.Span], location: str
) -> _core.Span:
    if member.isreg() and not member.issparse():
        return archive.slice(member.offset_data, member.size)
    linked = posixpath.normpath(member.linkname)
    if not member.islnk() or linked not in earlier:
        raise InputError(f"{location}: the member {member.name!r} is no file, nor a link to an earlier one")
    return earlier[linked]


def _follow(name: str, links: Mapping[str, str]) -> str:
    for _ in range(_MOST_LINKS):
        name = links.get(name, name)
    return name


def _check_name(name: str, location: str) -> None:
    if not is_confined(name):
        raise InputError(f"{location}: the member {name!r} would lie outside the archive")
