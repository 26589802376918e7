"""Hidden folders for unfinished files, and the locks that keep runs apart.

Every lock is on a regular file of our own. A lock on a directory would be local to one host on NFS,
and would wait for ever under `flock DIR tensorferry ...`.
"""

from __future__ import annotations

import binascii
import fcntl
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tensorferry import _core

_PREFIX = ".tensorferry-"
LOCK_FILE = f"{_PREFIX}lock"
_OWNER_FILE = "owner"

# After listing a folder of n entries, this process skips its next n / 64 sweeps, so a batch stays linear.
_ENTRIES_PER_SWEEP = 64
_sweeps_to_skip: dict[str, int] = {}


def is_ours(name: str) -> bool:
    """Whether a folder's entry is a workspace or a lock."""
    return name == LOCK_FILE or re.fullmatch(rf"{re.escape(_PREFIX)}[0-9a-f]{{16}}", name) is not None


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keep other runs from publishing into a folder. Where the file system has no locks, go on without."""
    path = os.path.join(folder, LOCK_FILE)
    while (descriptor := _open_lock(path)) is not None:
        try:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not _is_at(descriptor, path):
                continue  # Its last holder has removed it.
            try:
                yield
            finally:
                with suppress(OSError):
                    os.unlink(path)
            return
        finally:
            _release(descriptor)
    yield


def _open_lock(path: str) -> int | None:
    """Open a lock file that any user's run may have made. None if this user cannot."""
    while True:
        with suppress(FileExistsError):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            with suppress(OSError):
                os.fchmod(descriptor, 0o666)
            return descriptor
        try:
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        except OSError:
            return None


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except OSError:
        return False


def _release(descriptor: int) -> None:
    with suppress(OSError):  # A forked child may share the descriptor, so closing is not enough.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


class Workspace:
    """A folder inside `parent`, made on first use and locked while its owner lives.

    One that is not locked was left by a killed run, and a later run in that place removes it. Its name
    tells the host, and only that host removes it, because a shared disk may not share its locks.
    """

    def __init__(self, parent: str) -> None:
        self._parent = parent
        self._prefix = f"{_PREFIX}{binascii.crc32(os.fsencode(os.uname().nodename)):08x}"
        self._path: str | None = None
        self._owner = -1
        self._making = threading.Lock()

    @property
    def path(self) -> str:
        with self._making:
            if self._path is None:
                with locked(self._parent):
                    self._sweep()
                    path = os.path.join(self._parent, self._prefix + os.urandom(4).hex())
                    os.mkdir(path, 0o700)
                    self._path, self._owner = path, _open_owner(path)
                    with suppress(OSError):
                        fcntl.flock(self._owner, fcntl.LOCK_EX)
            return self._path

    def _sweep(self) -> None:
        """Remove what this host's killed runs left."""
        if skips := _sweeps_to_skip.pop(self._parent, 0):
            _sweeps_to_skip[self._parent] = skips - 1
            return
        try:
            names = os.listdir(self._parent)
        except PermissionError:  # a drop box: writable but not readable
            return
        if len(names) >= _ENTRIES_PER_SWEEP:
            _sweeps_to_skip[self._parent] = len(names) // _ENTRIES_PER_SWEEP
        for name in names:
            path = os.path.join(self._parent, name)
            if name.startswith(self._prefix) and is_ours(name) and _is_abandoned(path):
                _core.remove_tree(os.fsencode(path))

    @contextmanager
    def new_file(self, name: Callable[[], str]) -> Iterator[int]:
        """Open a file for writing. Where the system allows, it has no name until it is complete."""

        def prepared() -> str:
            os.makedirs(os.path.dirname(name()), exist_ok=True)
            return name()

        descriptor = self._open_unnamed()
        unnamed = descriptor is not None
        if descriptor is None:
            descriptor = os.open(prepared(), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            yield descriptor
            if unnamed:
                # Any src_dir_fd makes Python call linkat, which can follow this link.
                os.link(
                    f"/proc/self/fd/{descriptor}", prepared(), src_dir_fd=descriptor, follow_symlinks=True
                )
        finally:
            os.close(descriptor)

    def _open_unnamed(self) -> int | None:
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):
                return os.open(self._parent, os.O_RDWR | os.O_TMPFILE, 0o666)
        return None

    def close(self) -> None:
        if self._owner >= 0:  # First, because NFS cannot remove a folder in which a file is open.
            _release(self._owner)
            self._owner = -1
        if self._path is not None:
            _core.remove_tree(os.fsencode(self._path))
            self._path = None


def _open_owner(workspace: str) -> int:
    return os.open(os.path.join(workspace, _OWNER_FILE), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def _is_abandoned(workspace: str) -> bool:
    if os.path.islink(workspace):
        return False
    try:
        descriptor = _open_owner(workspace)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True
