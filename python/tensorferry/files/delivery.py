"""Getting finished files to their targets. Nothing reaches a target before every file is complete."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorferry.errors import UsageError, system_errors
from tensorferry.files.workspace import Workspace


class Delivery(ABC):
    """Stages files in a private folder that mirrors their layout, and then publishes them."""

    def __init__(self, *, force: bool, fsync: bool) -> None:
        self._force = force
        self._fsync = fsync
        self._targets: list[str] = []
        self._root = ""
        self._workspace: Workspace | None = None

    @abstractmethod
    def identity(self, target: str) -> object:
        """None if nothing is there; otherwise equal for two names of one file."""

    def names_in(self, folder: str) -> list[str]:
        return []

    def flushes(self, target: str) -> bool:
        """Whether the file must reach the disk before it is published."""
        return False

    def begin(self, targets: Sequence[str]) -> None:
        import tempfile

        self._targets = list(targets)
        self._root = os.path.commonpath([os.path.dirname(os.path.abspath(target)) for target in targets])
        self._workspace = Workspace(tempfile.gettempdir())

    def staged(self, target: str) -> str:
        assert self._workspace is not None
        return os.path.join(self._workspace.path, "new", os.path.relpath(target, self._root))

    @contextmanager
    def create(self, target: str) -> Iterator[int]:
        """A descriptor for the new content of `target`."""
        assert self._workspace is not None
        with (
            system_errors(f"write {target}"),
            self._workspace.new_file(lambda: self.staged(target)) as descriptor,
        ):
            yield descriptor
            self._complete(descriptor, target)

    def _complete(self, descriptor: int, target: str) -> None:  # noqa: B027
        """The last chance to act on a staged file while it is open."""

    def publish(self, stale: Sequence[str]) -> None:
        for target in self._targets:
            self._send(self.staged(target), target)
        for target in stale:
            self._remove(target)

    def _send(self, staged: str, target: str) -> None:
        raise NotImplementedError

    def _remove(self, target: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        if self._workspace is not None:
            self._workspace.close()


class StandardOutput(Delivery):
    def identity(self, target: str) -> object:
        return None

    def _send(self, staged: str, target: str) -> None:
        import shutil

        with system_errors("write to standard output"), open(staged, "rb") as file:
            if sys.stdout.isatty() and b"\0" in file.peek(16)[:16]:
                raise UsageError("standard output is a terminal and the data is binary; redirect it")
            sys.stdout.flush()
            shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)
            sys.stdout.buffer.flush()
