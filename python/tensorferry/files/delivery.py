"""Getting finished files to their targets. Nothing reaches a target before every file is complete."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO

from tensorferry.errors import ResourceError, TargetExistsError, system_errors
from tensorferry.files.spool import CHUNK
from tensorferry.files.streams import sender_to
from tensorferry.files.workspace import Workspace

# Lists the files of an earlier run that the new ones make obsolete, such as surplus shards.
FindStale = Callable[[], Sequence[str]]

_own_files: ContextVar[Collection[str] | None] = ContextVar("own_files", default=None)


@contextmanager
def replacing_only(own_files: Collection[str]) -> Iterator[None]:
    """Narrow `force` to these files, and to those whose bytes are the same as the new ones."""
    token = _own_files.set(own_files)
    try:
        yield
    finally:
        _own_files.reset(token)


class Delivery(ABC):
    """Stages files in a private folder that mirrors their layout, and then publishes them."""

    def __init__(self, *, force: bool, fsync: bool) -> None:
        self._force = force
        self._own_files = _own_files.get()
        self._fsync = fsync
        self._targets: list[str] = []
        self._root = ""
        self._workspace: Workspace | None = None

    @abstractmethod
    def identity(self, target: str) -> object:
        """None if nothing is there; otherwise a value that is equal for two names of one file."""

    @abstractmethod
    def publish(self, find_stale: FindStale) -> None:
        """Put the staged files at their targets, and remove the stale ones."""

    def names_in(self, folder: str) -> list[str]:
        """The entries of a folder of targets. There are none if it does not exist."""
        return []

    def flushes(self, target: str) -> bool:
        """Whether the file must reach the disk before it is published."""
        return False

    def begin(self, targets: Sequence[str]) -> None:
        """Choose where to stage these targets, which are published in this order."""
        import tempfile

        self._targets = list(targets)
        self._root = os.path.commonpath([os.path.dirname(os.path.abspath(target)) for target in targets])
        self._workspace = Workspace(tempfile.gettempdir())

    def staged(self, target: str) -> str:
        """The local path of a target's new content."""
        assert self._workspace is not None
        return os.path.join(self._workspace.path, "new", os.path.relpath(target, self._root))

    @contextmanager
    def create(self, target: str) -> Iterator[int]:
        """A descriptor for the new content of `target`. Several may be open at once."""
        assert self._workspace is not None
        with (
            system_errors(f"write {target}"),
            self._workspace.new_file(lambda: self.staged(target)) as descriptor,
        ):
            yield descriptor
            self._complete(descriptor, target)

    def close(self) -> None:
        if self._workspace is not None:
            self._workspace.close()

    def _complete(self, descriptor: int, target: str) -> None:  # noqa: B027
        """Act on a staged file that has been written and is still open."""

    def _open(self, target: str) -> IO[bytes]:
        """Open what is at a target now."""
        return open(target, "rb")

    def _check_before_publishing(self, stale: Sequence[str]) -> None:
        """Fail if a staged file is gone, or if a file would be lost that this run may not replace."""
        for target in self._targets:
            if not os.path.isfile(self.staged(target)):
                raise ResourceError(f"cannot write {target}: something removed its hidden, unfinished copy")
        for target in (*self._targets, *stale):
            if self._force and (self._own_files is None or target in self._own_files):
                continue
            if target in stale or (self.identity(target) is not None and not self._is_repeated(target)):
                raise TargetExistsError(target)

    def _is_repeated(self, target: str) -> bool:
        """Whether, under `replacing_only`, the target holds the very bytes that are staged for it."""
        if not self._force:
            return False
        with self._open(target) as old, open(self.staged(target), "rb") as new:
            while chunk := new.read(CHUNK):
                if old.read(len(chunk)) != chunk:
                    return False
            return not old.read(1)


class StreamDelivery(Delivery):
    """Writes to standard output, or to another descriptor that the process was given."""

    def identity(self, target: str) -> object:
        return None

    def publish(self, find_stale: FindStale) -> None:
        for target in self._targets:
            send = sender_to(target)
            with system_errors(f"write {target}"), open(self.staged(target), "rb") as file:
                while chunk := file.read(CHUNK):
                    send(memoryview(chunk))
