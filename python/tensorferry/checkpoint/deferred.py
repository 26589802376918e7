"""A checkpoint with so many tensors that describing them all should wait until someone needs them all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.tensors.tensor import Tensor


class DeferredCheckpoint(Checkpoint):
    """A flat checkpoint that lists names and looks up tensors without building its tree.

    Args:
        names: The names of the tensors, in order.
        find: Describes one tensor. If it returns None, `read_all` is left to give it or to say why it cannot.
        read_all: Describes them all.
        format: The name of the format.
    """

    def __init__(
        self,
        names: Collection[str],
        find: Callable[[str], Tensor | None],
        read_all: Callable[[], dict[str, Tensor]],
        format: str,
    ) -> None:
        super().__init__(None, format=format)
        del self.tree, self._tensors
        self._names, self._find, self._read_all = names, find, read_all

    def __getattr__(self, name: str) -> Any:
        """Python calls this only for attributes that are missing, as these two are until they are first used."""
        if name not in ("tree", "_tensors"):
            raise AttributeError(name)
        self._tensors = self._read_all()
        self.tree = dict(self._tensors)
        return getattr(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are ordinary checkpoints."""
        state = {"tree": self.tree, **vars(self)}
        return Checkpoint, (None,), {key: state[key] for key in vars(Checkpoint(None))}

    def __getitem__(self, name: str) -> Tensor:
        if self._is_deferred:
            if name not in self._names:
                raise KeyError(name)
            if (tensor := self._find(name)) is not None:
                return tensor
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names) if self._is_deferred else super().__iter__()

    def __len__(self) -> int:
        return len(self._names) if self._is_deferred else super().__len__()

    @property
    def _is_deferred(self) -> bool:
        return "_tensors" not in vars(self)
