"""Objects of classes that are never imported: which of them are understood, and what becomes of the rest."""

from __future__ import annotations

import re
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Blob, Global, Object, Reading, find_tensors, holds_tensors
from tensorferry.checkpoint.tree import TorchConstant
from tensorferry.containers.unpickling import modules, serializers
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.tensors import dtypes
from tensorferry.tensors.encodings.unread import Unread
from tensorferry.tensors.tensor import Tensor

_MAKES_ARRAY = (
    r"(numpy|cupy|jax\.numpy)\.(array|asarray|frombuffer|fromstring)"
    r"|torch\.(tensor|as_tensor|frombuffer|\w+Tensor|[\w.]*\._?rebuild_\w*(tensor|storage)\w*)"
)
_SMALLEST_DOUBTFUL = 64  # bytes that an unknown class must hold before they might be weights


class Instance(Object):
    """The result of a call that the unpickler does not make itself."""

    __slots__ = ("_script_source", "_unpickler")

    def __init__(self, function: Any, arguments: tuple[Any, ...], unpickler: BaseUnpickler) -> None:
        super().__init__(function, arguments)
        self._unpickler = unpickler
        self._script_source = unpickler.script_source

    @property
    def class_name(self) -> str:
        return serializers.defined_name(self.type) or super().class_name

    def read(self) -> Reading:
        name = self.class_name
        if modules.is_module(self):
            return modules.read_module(self, self._unpickler, self._script_source)
        if name.startswith("omegaconf.") and (config := self._read_config()):
            return config
        if name.startswith("scipy.sparse."):
            from tensorferry.containers.scipy_sparse import read_pickled

            if matrix := read_pickled(self):
                return matrix
        if defined := serializers.defined_name(self):
            return self._read_definition(defined)
        return self._read_unknown()

    def _read_config(self) -> Reading | None:
        """An omegaconf container or value, without its types and its links to parents."""
        attributes = self.attributes()
        return next((Reading(attributes[key]) for key in ("_content", "_val") if key in attributes), None)

    def _read_definition(self, name: str) -> Reading:
        """A class or function, of which only the tensors that it has captured are kept."""
        if tensors := [tensor for _, tensor in find_tensors(self)]:
            self._unpickler.spend(len(tensors))
            return Reading(tensors, f"the code of {name} was replaced by the tensors that it refers to")
        return Reading(None, f"the code of {name} was replaced by None")

    def _read_unknown(self) -> Reading:
        """Its data, unless that is an array which only its own library could make."""
        name, data = self.class_name, self.data()
        parts = [member for whole in (*self.arguments, self.state) for member in _members(whole)]
        raw = [part for part in parts if _is_raw_data(part)]
        if name.endswith((".NDArrayWrapper", ".ZNDArrayWrapper")):
            return Reading(
                Tensor(Unread("joblib before 0.10 saved it as a file of its own; convert that one"))
            )
        is_array = (raw and any(map(_is_dtype, parts))) or re.fullmatch(_MAKES_ARRAY, name)
        if is_array and not holds_tensors(data):
            return Reading(Tensor(Unread(f"it is an array that {name} would make, which is not understood")))
        note = f"{name} was read as plain data"
        if sizes := [blob.span.size for blob in raw if _might_be_weights(blob)]:
            note = f"{name} holds bytes that are not understood, and was read as plain data"
            self._unpickler.doubts.append(f"{name} holds {sum(sizes)} bytes that are not understood")
        if any(isinstance(part, _core.View) for part in parts):
            note = (
                f"{name} is not understood, so its storage is kept flat, without the shape that it would give"
            )
        return Reading(data, note, unplaced=[("class", self.type)] if isinstance(self.type, Object) else ())


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if type(value) is tuple else [value]


def _is_raw_data(value: Any) -> bool:
    if isinstance(value, Blob):
        return not value.kind.startswith("text") and value.content() is None
    return isinstance(value, bytes | bytearray) and len(value) > 1


def _is_dtype(value: Any) -> bool:
    if isinstance(value, Object):
        return value.class_name == "numpy.dtype"
    name = value.name if isinstance(value, TorchConstant | Global) else value
    return isinstance(name, str) and (name in _core.dtypes or name.lstrip("<>=|") in dtypes.FROM_NUMPY_CODE)


def _might_be_weights(data: Any) -> bool:
    """Whether bytes are long enough, and not text."""
    start = data.span.read(0, _SMALLEST_DOUBTFUL) if isinstance(data, Blob) else b""
    return len(start) == _SMALLEST_DOUBTFUL and any(byte < 9 or 13 < byte < 32 for byte in start)
