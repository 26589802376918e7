"""The lazy tensor."""

from __future__ import annotations

import math
import struct
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tensorferry import _core, dtypes
from tensorferry.errors import InputError, UsageError

if TYPE_CHECKING:
    import torch as pytorch
    from numpy.typing import NDArray


class Tensor(_core.Exporter):
    """A dtype, a shape and a recipe for the values. It is immutable, and its operations read nothing.

    Values are produced by `numpy`, `torch`, the buffer protocol and DLPack, or when the tensor is saved.
    """

    __slots__ = ("_stored",)

    kind = "dense"

    def __init__(self, view: _core.View) -> None:
        self._stored = view

    @staticmethod
    def from_array(array: object) -> Tensor:
        """Wrap a NumPy array or a PyTorch tensor, without a copy if it is in ordinary memory."""
        from tensorferry import interop

        return interop.adopt(array)

    @staticmethod
    def full(shape: Sequence[int], value: float, dtype: object = "float32") -> Tensor:
        """A constant tensor, which takes no memory."""
        name = dtypes.named(dtype)
        if value == 0 and math.copysign(1, value) > 0:
            stored, data = name, bytes(16)
        elif dtypes.kind(name) == "float":
            stored, data = "float64", struct.pack("<d", value)
        else:
            stored, data = "int64", struct.pack("<q", int(value))
        return Tensor(_core.View(_core.Span.copy(data), stored, shape, [0] * len(shape))).cast(name)

    @property
    def _view(self) -> _core.View:
        """The values. Kinds of tensor that are more than an array of numbers refuse."""
        return self._stored

    @property
    def _identity(self) -> Hashable:
        """Equal for tied tensors. Empty ones are never tied."""
        return self._stored.identity if self._stored.count else id(self)

    @property
    def dtype(self) -> str:
        return sys.intern(self._stored.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._stored.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._stored.nbytes

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {list(self.shape)}{'' if self.kind == 'dense' else ', ' + self.kind})"

    # Lazy operations

    def permute(self, *axes: int | Sequence[int]) -> Tensor:
        return Tensor(self._view.permute([self._axis(axis) for axis in _integers(axes)]))

    def transpose(self, first: int = -2, second: int = -1) -> Tensor:
        """Swap two axes, by default the last two."""
        axes = list(range(self.ndim))
        first, second = self._axis(first), self._axis(second)
        axes[first], axes[second] = second, first
        return self.permute(axes)

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim - 1, -1, -1))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """One size may be -1."""
        sizes = _integers(shape)
        known = -math.prod(sizes)
        if sizes.count(-1) == 1 and known > 0 and self.size % known == 0:
            sizes[sizes.index(-1)] = self.size // known
        return Tensor(self._view.reshape(sizes))

    def flip(self, *axes: int | Sequence[int]) -> Tensor:
        view = self._view
        for axis in map(self._axis, _integers(axes)):
            view = view.slice(axis, view.shape[axis] - 1, view.shape[axis], -1)
        return Tensor(view)

    def narrow(self, axis: int, start: int, length: int) -> Tensor:
        return Tensor(self._view.slice(self._axis(axis), start, length, 1))

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> Tensor:
        """Integers and slices, one per leading axis."""
        view, shape = self._view, []
        indices = index if isinstance(index, tuple) else (index,)
        for axis, item in enumerate(indices):
            if not isinstance(item, int | slice):
                raise UsageError(
                    f"a lazy tensor takes integers and slices, not {item!r}; call .numpy() first"
                )
            chosen = range(self.shape[self._axis(axis)])[item]
            if isinstance(chosen, range):
                view = view.slice(axis, chosen.start, len(chosen), chosen.step)
                shape.append(len(chosen))
            else:
                view = view.slice(axis, chosen, 1, 1)
        return Tensor(view.reshape([*shape, *self.shape[len(indices) :]]))

    def cast(self, dtype: object, *, allow_overflow: bool = False) -> Tensor:
        """Round to nearest even. A finite value that overflows is an error when it is read, unless allowed."""
        return self._cast(dtypes.named(dtype), _core.CastTally(True) if allow_overflow else None)

    def view(self, dtype: object) -> Tensor:
        """The same bits as another dtype of the same size."""
        return Tensor(self._view.then("reinterpret", dtypes.named(dtype)))

    def scale(self, factor: float) -> Tensor:
        return self._arithmetic("scale", factor)

    def add(self, amount: float) -> Tensor:
        return self._arithmetic("add", amount)

    def dense(self) -> Tensor:
        """An ordinary tensor with the values that a sparse or quantized one stands for."""
        return Tensor(self._view)

    def _cast(self, dtype: str, tally: _core.CastTally | None) -> Tensor:
        return self if dtype == self.dtype else Tensor(self._view.then("cast", dtype, tally=tally))

    def _arithmetic(self, operation: str, operand: float) -> Tensor:
        # As in PyTorch, half precision is computed in float32 and rounded once.
        wide = self.cast("float32") if self.dtype in ("float16", "bfloat16") else self
        return Tensor(wide._view.then(operation, operand=operand)).cast(self.dtype)

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise InputError(f"shape {list(self.shape)} has no axis {axis}")
        return axis % self.ndim

    # Values

    def numpy(self) -> NDArray[Any]:
        """The values, in the file's own mapping where they are stored aligned. Writes never reach the file."""
        from tensorferry import interop

        return interop.to_numpy(self._view)

    def torch(self, device: str | pytorch.device | None = None) -> pytorch.Tensor:
        """As `numpy`, for PyTorch."""
        from tensorferry import interop

        return interop.to_torch(self._view, device)

    def tobytes(self) -> bytes:
        """The values as little-endian bytes in C order."""
        return bytes(_core.export(self._view, True))

    def sha256(self) -> str | None:
        """The hash of `tobytes()`, computed in constant memory; None for a tensor with no values."""
        import hashlib

        digest = hashlib.sha256()
        _core.stream(self._view, digest.update)
        return digest.hexdigest()

    def _export(self, contiguous: bool) -> _core.Array:
        view = self._view
        return _core.export(_core.View(view.values(), view.dtype, view.shape) if contiguous else view, False)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("a lazy tensor exports to the CPU; use .torch(device=...) for another device")
        return _core.export(self._view, bool(copy)).dlpack(max_version is not None and max_version[0] >= 1)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


def concat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one dtype along an axis, lazily."""
    parts = list(tensors)
    return Tensor(_core.concat([part._view for part in parts], parts[0]._axis(axis) if parts else 0))


def same_values(a: Tensor, b: Tensor) -> bool:
    """Reads both, unless they are tied."""
    return a._identity == b._identity or (a.shape == b.shape and not _core.compare(a._view, b._view).count)


def to_list(tensor: Tensor) -> list[Any]:
    """A small tensor's values as a flat list of ints or floats, without NumPy."""
    code, dtype = ("d", "float64") if dtypes.kind(tensor.dtype) == "float" else ("q", "int64")
    return list(struct.unpack(f"<{tensor.size}{code}", tensor.cast(dtype).tobytes()))


def bytes_of(span: _core.Span) -> _core.View:
    return _core.View(span, "uint8", [span.size])


def _integers(arguments: Sequence[int | Sequence[int]]) -> list[int]:
    """Accept both f(2, 3) and f([2, 3])."""
    return [n for argument in arguments for n in (argument if isinstance(argument, Sequence) else [argument])]
