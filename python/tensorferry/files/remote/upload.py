"""Targets at URLs: staged in a temporary folder, and uploaded when all are complete."""

from __future__ import annotations

import errno
import inspect
import os
import posixpath
from contextlib import suppress
from functools import partial
from typing import IO, Any

from tensorferry.errors import ResourceError, TargetExistsError
from tensorferry.files.delivery import Delivery, FindStale
from tensorferry.files.names import is_web_url
from tensorferry.files.remote import find_file
from tensorferry.files.remote.access import attempt, resolve

# These show a file while it is being written, so it is uploaded under a hidden name first.
_WRITTEN_IN_PLACE = {"file", "ftp", "hdfs", "sftp", "smb"}


class Upload(Delivery):
    """Without `force` it replaces nothing, and a failure removes the files that it has created."""

    def identity(self, target: str) -> object:
        if find_file(target) is None:
            return None
        filesystem, path = resolve(target)
        if "file" in _protocols(filesystem):
            status = os.stat(path)
            return (status.st_dev, status.st_ino)
        return (getattr(filesystem, "host", None), filesystem.unstrip_protocol(path))

    def names_in(self, folder: str) -> list[str]:
        filesystem, path = resolve(folder)

        def listed() -> list[str]:
            with suppress(FileNotFoundError):
                return [posixpath.basename(name.rstrip("/")) for name in filesystem.ls(path, detail=False)]
            return []

        return [] if is_web_url(folder) else attempt(f"list {folder}", listed)

    def publish(self, find_stale: FindStale) -> None:
        stale = find_stale()
        self._check_before_publishing(stale)
        for count, target in enumerate(self._targets):
            try:
                attempt(f"upload {target}", partial(self._send, target))
            except BaseException:
                for created in () if self._force else self._targets[:count]:
                    with suppress(ResourceError):
                        _remove(created)
                raise
        for target in stale:
            _remove(target)

    def _open(self, target: str) -> IO[bytes]:
        filesystem, path = resolve(target)
        file: IO[bytes] = attempt(f"read {target}", lambda: filesystem.open(path, "rb"))
        return file

    def _send(self, target: str) -> None:
        filesystem, path = resolve(target)
        if _protocols(filesystem) & _WRITTEN_IN_PLACE:
            self._send_and_rename(filesystem, path, target)
        elif self._force or not self._create(filesystem, path, target):
            filesystem.put_file(self.staged(target), path)

    def _create(self, filesystem: Any, path: str, target: str) -> bool:
        """Upload on condition that nothing is there. False if the store has no such condition."""
        put = filesystem._put_file if filesystem.async_impl else filesystem.put_file  # noqa: SLF001
        if "mode" not in inspect.signature(put).parameters:
            return False
        try:
            filesystem.put_file(self.staged(target), path, mode="create")
        except NotImplementedError:
            return False
        except OSError as error:
            if error.errno == errno.ENOSYS:
                return False
            if self.identity(target) is not None:  # Stores differ in how they say so.
                raise TargetExistsError(target) from error
            raise
        return True

    def _send_and_rename(self, filesystem: Any, path: str, target: str) -> None:
        hidden = posixpath.join(posixpath.dirname(path), f".tensorferry-{os.urandom(8).hex()}.part")
        filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
        try:
            filesystem.put_file(self.staged(target), hidden)
            if not self._force and self.identity(target) is not None:
                raise TargetExistsError(target)
            filesystem.mv(hidden, path)
        except BaseException:
            with suppress(Exception):
                filesystem.rm_file(hidden)
            raise


def _protocols(filesystem: Any) -> set[str]:
    return {filesystem.protocol} if isinstance(filesystem.protocol, str) else set(filesystem.protocol)


def _remove(target: str) -> None:
    filesystem, path = resolve(target)
    attempt(f"remove {target}", lambda: filesystem.rm_file(path))
