"""Publishing local files so that, whenever the process dies, the target is the old one or the whole new one."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import closing, suppress

from tensorferry import _core
from tensorferry.errors import ResourceError, TargetExistsError, system_errors
from tensorferry.files.delivery import Delivery, FindStale
from tensorferry.files.workspace import LOCK_FILE, Workspace, is_ours, locked

# A folder with more entries than this is somebody's general folder, not a model's, and is never swapped.
_MOST_MIRRORED = 2000


class LocalDelivery(Delivery):
    """Stages files beside their targets, and renames them into place under the folder's lock."""

    def identity(self, target: str) -> object:
        if not os.path.lexists(target):
            return None
        if not os.path.exists(target):
            return os.path.abspath(target)  # a dangling link
        status = os.stat(target)
        return (status.st_dev, status.st_ino)

    def names_in(self, folder: str) -> list[str]:
        with system_errors(f"list {folder}"):
            return os.listdir(folder or ".") if os.path.isdir(folder or ".") else []

    def begin(self, targets: Sequence[str]) -> None:
        for target in targets:
            if os.path.exists(target) and not os.path.isfile(target):
                raise ResourceError(f"{target} exists and is not a regular file, so it cannot be replaced")
        self._targets = list(targets)
        self._root = self._deepest_folder()
        self._workspace = Workspace(self._root)

    def _deepest_folder(self) -> str:
        """The deepest folder that exists and is above every target."""
        folder = os.path.commonpath([os.path.dirname(self._real(target)) for target in self._targets])
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        return folder

    @staticmethod
    def _real(target: str) -> str:
        """A link that is itself the target is replaced, not followed: it may point into a shared cache."""
        parent, name = os.path.split(target)
        return os.path.join(os.path.realpath(parent), name)

    def _relative(self, target: str) -> str:
        return os.path.relpath(self._real(target), self._root)

    def staged(self, target: str) -> str:
        return super().staged(self._real(target))

    def flushes(self, target: str) -> bool:
        return self._fsync or os.path.isfile(target)

    def _complete(self, descriptor: int, target: str) -> None:
        if os.path.isfile(target):
            with suppress(PermissionError):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(target).st_mode))
        if self.flushes(target):
            os.fsync(descriptor)

    def publish(self, find_stale: FindStale) -> None:
        with system_errors(f"write {self._targets[-1]}"):
            while not self._try_to_publish(find_stale):
                self._descend()
            if self._fsync:
                for folder in {self._root, *(os.path.dirname(self._real(path)) for path in self._targets)}:
                    _sync_folder(folder)

    def _try_to_publish(self, find_stale: FindStale) -> bool:
        """False if the targets' folder has appeared meanwhile: other runs take its lock, not our root's."""
        assert self._workspace is not None
        new = os.path.relpath(os.path.join(self._workspace.path, "new"), self._root)
        files = [self._relative(target) for target in self._targets]
        with closing(Workspace(os.path.dirname(self._root))) as outside, locked(self._root):
            if self._deepest_folder() != self._root:
                return False
            stale = find_stale()  # Only now, because another run may have published while this one wrote.
            self._check_before_publishing(stale)
            removals = [self._relative(target) for target in stale]
            if (
                len(files) == 1
                and not self._force
                and _link_new(self.staged(self._targets[0]), *self._targets)
            ):
                return True
            mirror = self._mirror_place(outside, files, removals)
            if mirror is None or not _swap(self._root, mirror, new, files, removals):
                _move_in(self._root, new, files, removals)
        return True

    def _descend(self) -> None:
        """Move the staged files to a workspace in the folder that has appeared."""
        assert self._workspace is not None
        root = self._deepest_folder()
        staged = self.staged(root)
        with closing(self._workspace):
            self._root, self._workspace = root, Workspace(root)
            os.rename(staged, os.path.join(self._workspace.path, "new"))

    def _mirror_place(self, outside: Workspace, files: list[str], removals: list[str]) -> str | None:
        """Where to build a copy of the folder, if one rename is not enough and the folder is ours to swap."""
        tops = {name.split(os.sep)[0] for name in files}
        single_rename = len(files) == 1 or (
            len(tops) == 1 and not os.path.lexists(os.path.join(self._root, *tops))
        )
        status = os.stat(self._root)
        shared = status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX or os.path.ismount(self._root)
        if (single_rename and not removals) or shared:
            return None
        try:  # This takes the parent's lock. Locks are only ever nested upwards, so runs cannot deadlock.
            return os.path.join(outside.path, "mirror")
        except OSError:
            return None


def _link_new(staged: str, target: str) -> bool:
    """Publish a file in a way that cannot replace another program's. False where that cannot be done."""
    try:
        os.link(staged, target)
    except FileExistsError:
        raise TargetExistsError(target) from None
    except OSError:  # There are no hard links, or its folder is new too.
        return False
    return True


def _move_in(root: str, new: str, files: list[str], removals: list[str]) -> None:
    """Rename staged files into place in order; a folder that is new goes in whole."""
    moves = []
    for name in files:
        while os.path.dirname(name) and not os.path.lexists(os.path.join(root, os.path.dirname(name))):
            name = os.path.dirname(name)
        moves.append(name)
    for name in dict.fromkeys(moves):
        os.replace(os.path.join(root, new, name), os.path.join(root, name))
    for name in removals:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(root, name))


def _swap(root: str, mirror: str, new: str, files: list[str], removals: list[str]) -> bool:
    """Change several files in one step. False, with nothing changed, where that cannot be done.

    A mirror of hard links that has the new files takes the folder's place. The real folder is updated
    out of sight and then swapped back, so that it keeps its identity for shells and open handles.
    """
    try:
        linked = _link_tree(root, mirror, skip={new.split(os.sep)[0], LOCK_FILE, *files, *removals})
        # The mirror has the same lock file, so the folder stays locked under either name.
        for origin, name in [("", LOCK_FILE), *((new, name) for name in files)]:
            os.makedirs(os.path.dirname(os.path.join(mirror, name)), exist_ok=True)
            os.link(os.path.join(root, origin, name), os.path.join(mirror, name))
            linked.add(os.lstat(os.path.join(mirror, name)).st_ino)
    except OSError:
        return False
    if not _core.exchange_paths(os.fsencode(root), os.fsencode(mirror)):
        return False
    _move_in(mirror, new, files, removals)
    _core.exchange_paths(os.fsencode(root), os.fsencode(mirror))
    for parent, _, names in os.walk(mirror):  # Keep what another program created in that instant.
        for path in (os.path.join(parent, name) for name in names):
            if os.lstat(path).st_ino not in linked:
                os.renames(path, os.path.join(root, os.path.relpath(path, mirror)))
    return True


def _link_tree(root: str, mirror: str, skip: set[str]) -> set[int]:
    """Copy a folder as hard links, and return the inodes of its files."""
    linked: set[int] = set()
    pending = [""]
    count = 0
    while pending:
        folder = pending.pop()
        os.mkdir(os.path.join(mirror, folder))
        os.chmod(os.path.join(mirror, folder), stat.S_IMODE(os.stat(os.path.join(root, folder)).st_mode))
        for name in (os.path.join(folder, entry) for entry in os.listdir(os.path.join(root, folder))):
            if name in skip:
                continue
            count += 1
            if count > _MOST_MIRRORED or is_ours(os.path.basename(name)):
                raise OSError("the folder is too large, or another run is using it")
            status = os.lstat(os.path.join(root, name))
            if stat.S_ISDIR(status.st_mode):
                pending.append(name)
            else:
                os.link(os.path.join(root, name), os.path.join(mirror, name), follow_symlinks=False)
                linked.add(status.st_ino)
    return linked


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
