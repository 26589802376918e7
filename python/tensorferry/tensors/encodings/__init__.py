"""Encodings: what a tensor holds when it is more, or less, than an array of numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors import exporting

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


class Encoding(ABC):
    """Stored data that stands for a tensor's values. Only `decode` has to be written for a new one.

    Attributes:
        kind: What `Tensor.kind` and `inspect` call it.
        dtype: What `Tensor.dtype` shows, which need not be the dtype of the decoded values.
        shape: The shape of the decoded values.
        nbytes: The size of the stored data.
        refusal: Why it cannot be used as a plain array, and what helps.
    """

    kind: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    refusal: str

    @abstractmethod
    def decode(self) -> _core.View | None:
        """The values that it stands for, or None if it stands for no numbers."""

    def cast(self, dtype: str, tally: _core.CastTally | None) -> _core.View | Encoding:
        """The same with values of another dtype."""
        raise InputError(self.refusal)

    def hashed_values(self) -> _core.View | None:
        """What `Tensor.sha256` hashes."""
        return self.decode()

    def checked_values(self) -> _core.View | None:
        """What `check` reads, and searches for NaNs and infinities."""
        return self.decode()

    def details(self) -> dict[str, Any]:
        """More keys for its entry in `inspect --json`."""
        return {}

    def to_numpy(self) -> NDArray[Any]:
        raise InputError(self.refusal)

    def to_torch(self, device: str | int | torch.device | None) -> torch.Tensor:
        """PyTorch's own form of it, or else its decoded values."""
        values = self.decode()
        if values is None:
            raise InputError(self.refusal)
        return exporting.to_torch(values, device)


def checked_shape(dtype: str, shape: Any) -> tuple[int, ...]:
    """A shape from a file, held to the same rules as that of a stored array."""
    return _core.View(_core.Span.absent(16, ""), dtype, tuple(shape), [0] * len(shape)).shape
