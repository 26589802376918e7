"""A marker for weights that a file holds in a form that cannot be read."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors.encodings import Encoding


class Unread(Encoding):
    """Takes the place of such weights, so that they can be listed or excluded but never silently lost."""

    kind = "unread"
    dtype = "unknown"
    shape = ()
    nbytes = 0

    def __init__(self, reason: str) -> None:
        self.refusal = f"{reason}; to convert the rest, leave it out with --exclude or --select"

    def decode(self) -> _core.View:
        raise InputError(self.refusal)

    def hashed_values(self) -> None:
        return None
