"""The lazy tensor."""

from __future__ import annotations

import math
import operator
import struct
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from tensorferry import _core
from tensorferry.errors import InputError, UsageError
from tensorferry.tensors import dtypes, exporting
from tensorferry.tensors.encodings import Encoding

if TYPE_CHECKING:
    import torch as pytorch
    from numpy.typing import NDArray


_COMPLEX_PARTS = {"complex32": "e", "complex64": "f", "complex128": "d"}


class Tensor(_core.Exporter):
    """A dtype, a shape and a recipe for the values. It is immutable, and its operations read nothing.

    Values are produced by `numpy`, `torch`, the buffer protocol and DLPack, or when the tensor is saved.
    """

    __slots__ = ("_stored",)

    def __init__(self, stored: _core.View | Encoding) -> None:
        self._stored = stored

    @staticmethod
    def from_array(array: object) -> Tensor:
        """Wrap a NumPy array or a PyTorch tensor, without a copy if it is in ordinary memory."""
        from tensorferry.tensors.adopting import adopt

        return array if isinstance(array, Tensor) else Tensor(adopt(array))

    @staticmethod
    def full(shape: Sequence[int], value: float, dtype: object = "float32") -> Tensor:
        """A tensor of this `shape` and `dtype` whose elements are all `value`. It takes no memory."""
        name = dtypes.named(dtype)
        try:
            if dtypes.kind(name) == "complex":
                stored = name
                data = struct.pack(f"<2{_COMPLEX_PARTS[name]}", value.real, value.imag)
            elif value == 0 and math.copysign(1, value) > 0:
                stored, data = name, bytes(16)
            elif dtypes.kind(name) == "float":
                stored, data = "float64", struct.pack("<d", value)
            elif name == "bool":
                stored, data = name, bytes([bool(value)])
            else:
                stored = name
                data = int(value).to_bytes(
                    dtypes.item_size(name), "little", signed=dtypes.kind(name) == "int"
                )
        except (ArithmeticError, AttributeError, TypeError, ValueError, struct.error):
            raise InputError(f"{name} cannot hold the value {value!r}") from None
        sizes = _integers([shape])
        return Tensor(_core.View(_core.Span.copy(data), stored, sizes, [0] * len(sizes))).cast(name)

    @property
    def kind(self) -> str:
        """ "dense" for a plain array of numbers, or else the name of its encoding."""
        return "dense" if isinstance(self._stored, _core.View) else self._stored.kind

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
        """Put the `axes` in this order."""
        return Tensor(view_of(self).permute([axis_of(self, axis) for axis in _integers(axes)]))

    def transpose(self, first: int = -2, second: int = -1) -> Tensor:
        """Swap the axes `first` and `second`, by default the last two."""
        axes = list(range(self.ndim))
        first, second = axis_of(self, first), axis_of(self, second)
        axes[first], axes[second] = second, first
        return self.permute(axes)

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim - 1, -1, -1))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another `shape`, of which one size may be -1."""
        sizes = _integers(shape)
        known = -math.prod(sizes)
        if sizes.count(-1) == 1 and known > 0 and self.size % known == 0:
            sizes[sizes.index(-1)] = self.size // known
        return Tensor(view_of(self).reshape(sizes))

    def flip(self, *axes: int | Sequence[int]) -> Tensor:
        """Reverse the order along each of the `axes`."""
        view = view_of(self)
        for axis in (axis_of(self, axis) for axis in _integers(axes)):
            view = view.slice(axis, view.shape[axis] - 1, view.shape[axis], -1)
        return Tensor(view)

    def narrow(self, axis: int, start: int, length: int) -> Tensor:
        """The `length` elements from `start` along an `axis`."""
        axis, start, length = _integers([axis, start, length])
        return Tensor(view_of(self).slice(axis_of(self, axis), start, length, 1))

    def __getitem__(self, index: SupportsIndex | slice | tuple[SupportsIndex | slice, ...]) -> Tensor:
        """Integers and slices, one per leading axis."""
        view, shape = view_of(self), []
        indices = index if isinstance(index, tuple) else (index,)
        for axis, item in enumerate(indices):
            try:
                chosen = range(self.shape[axis_of(self, axis)])[item]
            except (TypeError, ValueError):
                raise UsageError(
                    f"a lazy tensor takes integers and slices, not {item!r}; call .numpy() first"
                ) from None
            if isinstance(chosen, range):
                view = view.slice(axis, chosen.start, len(chosen), chosen.step)
                shape.append(len(chosen))
            else:
                view = view.slice(axis, chosen, 1, 1)
        return Tensor(view.reshape([*shape, *self.shape[len(indices) :]]))

    def cast(self, dtype: object, *, allow_overflow: bool = False) -> Tensor:
        """Convert to a `dtype`, rounding to nearest even.

        A finite value that becomes infinite is an error when it is read, unless `allow_overflow` is set.
        """
        return cast_counting(self, dtypes.named(dtype), _core.CastTally(True) if allow_overflow else None)

    def view(self, dtype: object) -> Tensor:
        """The same bits as another dtype of the same size."""
        return Tensor(view_of(self).then("reinterpret", dtypes.named(dtype)))

    def scale(self, factor: float) -> Tensor:
        """Multiply each element by a `factor`."""
        return self._arithmetic("scale", factor)

    def add(self, amount: float | Tensor | NDArray[Any] | pytorch.Tensor) -> Tensor:
        """The sum with a number, or with a floating-point tensor. Shapes and dtypes combine as in PyTorch."""
        if getattr(amount, "shape", ()) and is_array(amount):
            amount = Tensor.from_array(amount)
        if not isinstance(amount, Tensor):
            return self._arithmetic("add", amount)
        present = {self.dtype, amount.dtype}
        if others := present.difference(dtypes.FLOATS):
            raise InputError(f"cannot do arithmetic on {min(others)}; cast it to a floating-point type first")
        wide = "float64" if "float64" in present else "float32"
        terms = [
            _broadcast(view_of(term.cast(wide)), other.shape)
            for term, other in ((self, amount), (amount, self))
        ]
        return Tensor(_core.weighted_sum(terms, [1, 1])).cast(self.dtype if len(present) == 1 else wide)

    def __add__(self, other: float | Tensor) -> Tensor:
        return self.add(other) if isinstance(other, int | float | Tensor) else NotImplemented

    __radd__ = __add__

    def dense(self) -> Tensor:
        """An ordinary tensor with the values that a sparse or quantized one stands for."""
        values = self._stored if isinstance(self._stored, _core.View) else self._stored.decode()
        return self if values is None else Tensor(values)

    def _arithmetic(self, operation: str, operand: Any) -> Tensor:
        try:
            number = type(operand).__float__(operand)  # `float` would parse a string too.
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise UsageError(f"{operation} takes a number, not {operand!r}") from None
        # As in PyTorch, half precision is computed in float32 and rounded once.
        wide = self.cast("float32") if self.dtype in ("float16", "bfloat16") else self
        return Tensor(view_of(wide).then(operation, operand=number)).cast(self.dtype)

    # Values

    def numpy(self) -> NDArray[Any]:
        """The values, in the file's own mapping where they are stored aligned. Writes never reach the file."""
        stored = self._stored
        return exporting.to_numpy(stored) if isinstance(stored, _core.View) else stored.to_numpy()

    def torch(self, device: str | int | pytorch.device | None = None) -> pytorch.Tensor:
        """As `numpy`, for PyTorch, and on a `device` if one is given."""
        stored = self._stored
        return (
            exporting.to_torch(stored, device) if isinstance(stored, _core.View) else stored.to_torch(device)
        )

    def tobytes(self) -> bytes:
        """The values as little-endian bytes in C order."""
        return bytes(_core.export(view_of(self), True))

    def sha256(self) -> str | None:
        """The hash of `tobytes()`, computed in constant memory; None for a tensor with no values."""
        import hashlib

        values = self._stored if isinstance(self._stored, _core.View) else self._stored.hashed_values()
        if values is None:
            return None
        digest = hashlib.sha256()
        _core.stream(values, digest.update)
        return digest.hexdigest()

    def _export(self, contiguous: bool) -> _core.Array:
        view = view_of(self)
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
        view = view_of(self)
        array = (
            _core.export_in_place(view) if copy is False and view.count else _core.export(view, bool(copy))
        )
        if array is None:
            raise BufferError(
                "copy=False, but these values are computed, unaligned or not mapped, and need a copy"
            )
        return array.dlpack(max_version is not None and max_version[0] >= 1)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


def concat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one dtype along an axis, lazily."""
    parts = list(tensors)
    return Tensor(_core.concat([view_of(part) for part in parts], axis_of(parts[0], axis) if parts else 0))


def view_of(tensor: Tensor) -> _core.View:
    """The core's view of a dense tensor's values. An encoded tensor is refused, with what helps."""
    if isinstance(tensor._stored, _core.View):
        return tensor._stored
    raise InputError(tensor._stored.refusal)


def contents_of(tensors: Iterable[Tensor]) -> list[_core.View | Encoding]:
    """The view or the encoding that each tensor holds."""
    return [tensor._stored for tensor in tensors]


def encoding_of(tensor: Tensor) -> Encoding | None:
    """What a tensor holds if it is not dense."""
    return None if isinstance(tensor._stored, _core.View) else tensor._stored


def identity_of(tensor: Tensor) -> Hashable:
    """A key that is equal for tied tensors. Empty and encoded ones are tied only to themselves."""
    stored = tensor._stored
    return stored.identity if isinstance(stored, _core.View) and stored.count else id(tensor)


def axis_of(tensor: Tensor, axis: int) -> int:
    """An axis counted from the front, given one that may count from the back."""
    (axis,) = _integers([[axis]])
    if not -tensor.ndim <= axis < tensor.ndim:
        raise InputError(f"shape {list(tensor.shape)} has no axis {axis}")
    return axis % tensor.ndim


def cast_counting(tensor: Tensor, dtype: str, tally: _core.CastTally | None) -> Tensor:
    """`Tensor.cast`, with the values that overflow or become zero counted in `tally` as they are read."""
    stored = tensor._stored
    if dtype == stored.dtype:
        return tensor
    return Tensor(
        stored.then("cast", dtype, tally=tally)
        if isinstance(stored, _core.View)
        else stored.cast(dtype, tally)
    )


def is_array(value: object) -> bool:
    """Whether the value is a NumPy or PyTorch array, without importing either."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    return bool((torch and isinstance(value, torch.Tensor)) or (numpy and isinstance(value, numpy.ndarray)))


def torch_copy(tensor: Tensor) -> pytorch.Tensor:
    """The values in memory of their own, for a module whose parameters must not depend on the file."""
    return tensor.torch().clone(memory_format=exporting.import_torch().contiguous_format)


def same_values(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have equal values. It reads both, unless they are tied."""
    return identity_of(a) == identity_of(b) or (
        a.shape == b.shape and not _core.compare(view_of(a), view_of(b)).count
    )


def to_list(tensor: Tensor) -> list[Any]:
    """A small tensor's values as a flat list of ints or floats, without NumPy."""
    code, dtype = ("d", "float64") if dtypes.kind(tensor.dtype) == "float" else ("q", "int64")
    return list(struct.unpack(f"<{tensor.size}{code}", tensor.cast(dtype).tobytes()))


def exact_view(stored: _core.Span, dtype: str, shape: Sequence[int]) -> _core.View:
    """A tensor for which a file gives both a shape and bytes, after checking that they agree."""
    if stored.size != math.prod(shape) * dtypes.item_size(dtype):
        raise InputError(f"it is damaged: it is {dtype} {list(shape)}, but has {stored.size} bytes")
    return _core.View(stored, dtype, shape)


def bytes_of(span: _core.Span) -> _core.View:
    return _core.View(span, "uint8", [span.size])


def _broadcast(view: _core.View, other: tuple[int, ...]) -> _core.View:
    """The view repeated along the axes where it has size 1, or none, and the `other` shape has more."""
    own = (1,) * (len(other) - len(view.shape)) + view.shape
    other = (1,) * (len(own) - len(other)) + other
    shape = tuple(theirs if size == 1 else size for size, theirs in zip(own, other, strict=True))
    if shape == own:
        return view.reshape(shape)
    strides = [0 if size == 1 else math.prod(own[axis + 1 :]) for axis, size in enumerate(own)]
    return _core.View(view.values(), view.dtype, shape, strides)


def _integers(arguments: Sequence[int | Sequence[int]]) -> list[int]:
    """Accept both f(2, 3) and f([2, 3])."""
    try:
        return [
            operator.index(n)
            for argument in arguments
            for n in (argument if isinstance(argument, Sequence) else [argument])
        ]
    except TypeError:
        raise UsageError(f"sizes and axes are whole numbers, unlike {arguments!r}") from None
