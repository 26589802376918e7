"""Choosing how each target gets to its place, and checking that it may go there."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing

from tensorferry.errors import TargetExistsError, UsageError
from tensorferry.files.delivery import Delivery, StreamDelivery
from tensorferry.files.names import is_url, is_web_url
from tensorferry.files.publish import LocalDelivery
from tensorferry.files.streams import descriptor_of


class Deliveries:
    """One delivery for each kind of place. What they have not published is removed when `scope` ends."""

    def __init__(self, scope: ExitStack, *, force: bool, fsync: bool) -> None:
        self._scope, self._force, self._fsync = scope, force, fsync
        self._by_kind: dict[type[Delivery], Delivery] = {}

    def of(self, target: str, *, is_input: bool = False) -> Delivery:
        kind: type[Delivery] = LocalDelivery if is_input or descriptor_of(target) is None else StreamDelivery
        if is_url(target):
            from tensorferry.files.remote.upload import Upload

            kind = Upload
        if kind not in self._by_kind:
            delivery = kind(force=self._force, fsync=self._fsync)
            self._by_kind[kind] = self._scope.enter_context(closing(delivery))
        return self._by_kind[kind]

    def check(self, targets: Iterable[str], protected: Iterable[str]) -> None:
        """Fail if a target is one of the `protected` inputs, or if it exists and may not be replaced."""
        identities = {target: self.of(target).identity(target) for target in targets}
        existing = {target: identity for target, identity in identities.items() if identity is not None}
        if not existing:
            return
        # Each web input would cost a download, and none is a file of another kind.
        if not any(map(is_web_url, existing)):
            protected = [path for path in protected if not is_web_url(path)]
        inputs = {self.of(path, is_input=True).identity(path): path for path in protected}
        for target, identity in existing.items():
            if identity in inputs:
                same = "" if inputs[identity] == target else f" (as {inputs[identity]})"
                raise UsageError(
                    f"{target} is also an input{same}, and inputs are never changed; choose another target"
                )
        if not self._force:
            raise TargetExistsError(*existing)

    def begin(self, targets: Iterable[str]) -> list[Delivery]:
        """Prepare to stage these targets, and return the deliveries that will publish them."""
        groups: dict[Delivery, list[str]] = {}
        for target in targets:
            groups.setdefault(self.of(target), []).append(target)
        for delivery, own_targets in groups.items():
            delivery.begin(own_targets)
        return list(groups)


def check_name(target: str, earlier: Iterable[str]) -> None:
    """Fail unless `target` can name a file, and one that no `earlier` target names."""
    if not target or "\0" in target:
        raise UsageError(f"{target!r} is not a file name")
    folder, name = os.path.split(target)
    for other_folder, other_name in map(os.path.split, earlier):
        if other_name == name and os.path.realpath(other_folder) == os.path.realpath(folder):
            raise UsageError(f"two outputs would both be written to {target}")
