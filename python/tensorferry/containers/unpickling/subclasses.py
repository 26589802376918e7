"""Tensors that are more than their values: those with attributes, and subclasses that wrap other tensors."""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint.components import HINT, Component, Whole
from tensorferry.checkpoint.objects import Global, Object, Reading, holds_tensors
from tensorferry.checkpoint.tree import Size, join
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.containers.unpickling.torch_tensors import PLAIN_CLASSES, dtype_name
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes
from tensorferry.tensors.encodings.unread import Unread
from tensorferry.tensors.tensor import Tensor, identity_of, view_of

_MOST_WRAPPERS = 8  # that make up one tensor


def from_type(unpickler: BaseUnpickler, function: Any, kind: Any, arguments: Any, state: Any) -> Any:
    """A tensor of a subclass, or a plain one with attributes."""
    if isinstance(function, Global) and function.name.startswith("_rebuild_from_type"):
        raise TypeError("a tensor subclass is made by another")
    made = unpickler.call(function, arguments)
    return (
        Annotated(kind, (made,), state)
        if isinstance(made, Tensor) and state
        else _given(unpickler, made, state)
    )


def parameter_with_state(unpickler: BaseUnpickler, data: Any, needs_grad: Any, hooks: Any, state: Any) -> Any:
    return _given(unpickler, data, state)


def wrapper(unpickler: BaseUnpickler, kind: Any, dtype: Any, shape: Any, *rest: Any) -> Wrapper:
    return Wrapper(kind, dtype, shape)


def with_state(tensor: Tensor, state: Any) -> Any:
    """The tensor after a pickle has set its state."""
    if type(state) is tuple and len(state) == 5 and isinstance(state[0], Tensor):  # a Variable of 2017
        return state[0]
    annotated = Annotated("torch.Tensor", (tensor,), state)
    return annotated if annotated.attributes() else tensor


def is_coded(tensor: Tensor) -> bool:
    """Whether weights of this kind stand for other values, so that they cannot do without scales."""
    is_narrow = tensor.kind == "dense" and dtypes.item_size(tensor.dtype) == 1
    return tensor.kind == "dense" and (is_narrow or dtypes.kind(tensor.dtype) not in ("float", "complex"))


def _given(unpickler: BaseUnpickler, target: Any, state: Any) -> Any:
    return unpickler.build(target, state) if state else target


class Annotated(Object):
    """A tensor, which is the only argument, with attributes."""

    __slots__ = ()

    def read(self) -> Reading:
        tensor = self.arguments[0]
        attributes = self.attributes() or {"state": self.state}
        if isinstance(state := attributes.get("quant_state"), Object) and state.class_name.endswith(
            ".QuantState"
        ):
            from tensorferry.containers.unpickling.bitsandbytes import read_4bit

            return read_4bit(tensor, state)
        others = [
            (str(key), value)
            for key, value in attributes.items()
            if not (isinstance(value, Tensor) and identity_of(value) == identity_of(tensor))
        ]
        stands_alone = self.class_name in PLAIN_CLASSES and tensor.size and not is_coded(tensor)
        kept = (
            [] if stands_alone else [item for item in others if _is_data(item[1]) and holds_tensors(item[1])]
        )
        note = "tensors that are attributes of another were put beside it" if kept else ""
        return Reading(tensor, note, companions=kept, unsaved=others)


def _is_data(value: Any) -> bool:
    """Whether an attribute is the tensor's own, and not the module that it belongs to."""
    return not (isinstance(value, Object) and "_modules" in value.attributes())


class Wrapper(Object):
    """A tensor subclass that has no data of its own, only other tensors among its attributes.

    Attributes:
        dtype: The `TorchConstant` for the dtype that it claims.
        shape: The shape that it claims.
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, kind: Any, dtype: Any, shape: Any) -> None:
        super().__init__(kind)
        self.dtype = dtype
        self.shape = shape

    def read(self) -> Reading:
        if self.class_name.startswith("torch.distributed."):  # One rank's part, which is joined with others.
            return super().read()

        if not holds_tensors(self.data()):
            return Reading(Tensor(Unread(f"it is a {self.class_name}, whose values are not in the file")))
        whole = Whole(self.class_name.partition(".")[0], self._values)
        return Reading(_as_components(self, "", whole, []), f"{self.class_name} {HINT}")

    def _values(self) -> Tensor:
        from tensorferry.containers.unpickling.torchao import dequantize

        if type(self.shape) not in (tuple, Size):
            raise InputError(f"the shape of a {self.class_name} is damaged")
        return dequantize(self, dtype_name(self.dtype), tuple(self.shape))


def _as_components(value: Any, role: str, whole: Whole, wrappers: list[Wrapper]) -> Any:
    """The attributes of a wrapper, and of those inside it, with each tensor marked as part of the whole."""
    if isinstance(value, Tensor) and value.kind == "dense":
        return Component(view_of(value), role, whole)
    if not isinstance(value, Wrapper):
        return value
    if value in wrappers or len(wrappers) > _MOST_WRAPPERS:
        return value
    wrappers.append(value)
    parts = value.attributes().items()
    return {
        key: _as_components(part, join(role, key), whole, wrappers) for key, part in parts
    } or value.data()
