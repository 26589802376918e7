"""Hidden folders for files that are not finished, which do not outlive their process for long."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_PREFIX = ".tensorferry-"


def is_workspace(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(_PREFIX)}[0-9a-f]{{16}}", name) is not None


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keep other runs from publishing into a folder. Where the file system has no locks, go on without."""
    while True:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except PermissionError:  # a drop box: writable but not readable
            yield
            return
        try:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(descriptor), os.stat(folder)):
                yield
                return
        finally:
            with suppress(OSError):  # A forked child may share the descriptor, so closing is not enough.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def remove_tree(path: str) -> None:
    for parent, folders, files in os.walk(path, topdown=False):
        for name in files + folders:
            with suppress(OSError):
                entry = os.path.join(parent, name)
                (os.rmdir if name in folders and not os.path.islink(entry) else os.unlink)(entry)
    with suppress(OSError):
        os.rmdir(path)


class Workspace:
    """A folder inside `parent`, made on first use and locked while its owner lives.

    One that is not locked was left by a killed run, and the next run in that place removes it.
    """

    def __init__(self, parent: str) -> None:
        self._parent = parent
        self._path: str | None = None
        self._lock = -1

    @property
    def path(self) -> str:
        if self._path is None:
            with locked(self._parent):
                self._sweep()
                self._path = os.path.join(self._parent, _PREFIX + os.urandom(8).hex())
                os.mkdir(self._path, 0o700)
                self._lock = os.open(self._path, os.O_RDONLY)
                with suppress(OSError):
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
        return self._path

    def _sweep(self) -> None:
        with suppress(PermissionError):
            for name in filter(is_workspace, os.listdir(self._parent)):
                with suppress(OSError):
                    path = os.path.join(self._parent, name)
                    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                    try:
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        remove_tree(path)
                    finally:
                        os.close(descriptor)

    @contextmanager
    def new_file(self, name: Callable[[], str]) -> Iterator[int]:
        """Open a file for writing. Where the system allows, it has no name until it is complete."""

        def prepared() -> str:
            os.makedirs(os.path.dirname(name()), exist_ok=True)
            return name()

        descriptor = self._open_unnamed()
        unnamed = descriptor is not None
        if descriptor is None:
            descriptor = os.open(prepared(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            yield descriptor
            if unnamed:
                # A directory descriptor makes Python call linkat, which can follow this link.
                os.link(
                    f"/proc/self/fd/{descriptor}", prepared(), src_dir_fd=self._lock, follow_symlinks=True
                )
        finally:
            os.close(descriptor)

    def _open_unnamed(self) -> int | None:
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):
                return os.open(self._parent, os.O_WRONLY | os.O_TMPFILE, 0o666)
        return None

    def close(self) -> None:
        if self._path is not None:
            remove_tree(self._path)
            self._path = None
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1
