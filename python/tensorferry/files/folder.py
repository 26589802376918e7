"""A set of named files: a directory, an archive or a remote prefix."""

from __future__ import annotations

import os
import posixpath
from abc import ABC, abstractmethod

from tensorferry import _core
from tensorferry.errors import system_errors


class Folder(ABC):
    """The names of its files are relative, with forward slashes."""

    location: str

    @abstractmethod
    def names(self) -> list[str]:
        """Every file below it, sorted."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether it has a file of this name."""

    @abstractmethod
    def span(self, name: str) -> _core.Span:
        """The bytes of one of its files."""

    def locate(self, name: str) -> str:
        """The location of one of its files."""
        return posixpath.join(self.location, name)

    def subfolder(self, name: str) -> Folder:
        """The files below one of its folders, which need not exist."""
        return _Subfolder(self, name)


class _Subfolder(Folder):
    def __init__(self, outer: Folder, name: str) -> None:
        self.location = outer.locate(name)
        self._outer, self._prefix = outer, name + "/"

    def names(self) -> list[str]:
        return [
            name.removeprefix(self._prefix) for name in self._outer.names() if name.startswith(self._prefix)
        ]

    def has(self, name: str) -> bool:
        return self._outer.has(self._prefix + name)

    def span(self, name: str) -> _core.Span:
        return self._outer.span(self._prefix + name)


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
        return sorted(name for name in found if not is_clutter(name))

    def has(self, name: str) -> bool:
        return os.path.isfile(self.locate(name))

    def span(self, name: str) -> _core.Span:
        return _core.Span.open(os.fsencode(self.locate(name)))

    def subfolder(self, name: str) -> Folder:
        return LocalFolder(self.locate(name))


def is_confined(name: str) -> bool:
    """Whether a name that came out of a file stays below the folder that it is relative to."""
    return not (name.startswith("/") or ".." in name.split("/") or "\0" in name or "://" in name)


def is_clutter(name: str) -> bool:
    """Whether a path is one of those in which macOS keeps attributes, or one of our own hidden files."""
    return any(
        part in ("__MACOSX", ".DS_Store") or part.startswith(("._", ".tensorferry-"))
        for part in name.split("/")
    )
