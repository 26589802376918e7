"""Reading pickles, whichever library wrote them. Only exact, known names are interpreted, and nothing is run.

`base` answers the native machine. This module routes each call to the module that knows its library:
`torch_tensors`, `torch_stream`, `serializers` (dill, cloudpickle, joblib) and `arrays` (NumPy). Any other call
becomes an `Instance`, which is interpreted once the whole file has been parsed.
"""

from __future__ import annotations

import importlib
from typing import Any, ClassVar

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.objects import Blob, Global, Object, Reading
from tensorferry.checkpoint.tree import TORCH_NAMES, TorchConstant
from tensorferry.containers import arrays, signatures
from tensorferry.containers.unpickling import embedded, torch_tensors
from tensorferry.containers.unpickling.base import BaseUnpickler, Functions
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source
from tensorferry.tensors.tensor import Tensor

# Calls that need the unpickler itself, as their first argument, with the module and the function that make them.
_ROUTES = {
    "torch.storage._load_from_bytes": "torch_stream.load_from_bytes",
    "torch._utils._rebuild_parameter_with_state": "subclasses.parameter_with_state",
    "torch._utils._rebuild_wrapper_subclass": "subclasses.wrapper",
    "torch._tensor._rebuild_from_type": "subclasses.from_type",
    "torch._tensor._rebuild_from_type_v2": "subclasses.from_type",
    "torch.tensor._rebuild_from_type": "subclasses.from_type",
    "copyreg._reconstructor": "serializers.reconstruct",
    "copyreg.__newobj__": "serializers.new_object",
    "dill._dill._load_type": "serializers.builtin_type",
    "dill._dill._create_array": "serializers.rebuild_array",
    "jax._src.array._reconstruct_array": "serializers.rebuild_array",
    "jax._src.device_array.reconstruct_device_array": "serializers.rebuild_array",
    "joblib.numpy_pickle.NumpyArrayWrapper": "serializers.joblib_array",
    "sklearn.externals.joblib.numpy_pickle.NumpyArrayWrapper": "serializers.joblib_array",
}


def is_pickle(source: Source) -> bool:
    return signatures.starts_pickle(source.head)


def load(source: Source) -> tuple[Any, Unpickler]:
    """The object in a file of pickles, which is parsed once however many formats ask."""
    if "pickle" not in source.cache:
        unpickler = Unpickler()
        source.cache["pickle"] = embedded.read_sequence(unpickler, source.span), unpickler
    loaded: tuple[Any, Unpickler] = source.cache["pickle"]
    return loaded


class Unpickler(BaseUnpickler):
    """Reads the pickles of one file, and makes its checkpoint. Formats may extend it with names of their own."""

    FUNCTIONS: ClassVar[Functions] = {**arrays.PICKLE_FUNCTIONS, **torch_tensors.FUNCTIONS}

    def checkpoint(self, root: Any, **attributes: Any) -> Checkpoint:
        """The checkpoint whose tree is made from `root`. `attributes` are passed on to it."""
        checkpoint = Checkpoint(_Root(root, self.unplaced), **attributes)
        checkpoint.warnings[:0] = dict.fromkeys(self.warnings)
        checkpoint.provenance.globals = list(self.foreign)
        if not checkpoint and checkpoint.dropped:
            raise InputError(f"its only tensors are outside any state dict: {listing(checkpoint.dropped)}")
        if not checkpoint and self.doubts:
            raise InputError(f"no tensor was found, and {self.doubts[0]}")
        return checkpoint

    def knows(self, name: str) -> bool:
        return (
            super().knows(name) or name in _ROUTES or name in arrays.CLASSES or torch_tensors.is_class(name)
        )

    def blob(self, kind: str, span: _core.Span) -> Blob:
        return Blob(kind, span) if kind.startswith("text") else embedded.Bytes(kind, span, self)

    def instance(self, function: Any, arguments: tuple[Any, ...]) -> Object:
        from tensorferry.containers.unpickling.instances import Instance

        return Instance(function, arguments, self)

    def element_type(self, storage_class: Any) -> str:
        return torch_tensors.storage_type(storage_class)

    def name(self, module: Any, name: Any) -> Any:
        if module == "torch" and type(name) is str and name in TORCH_NAMES:
            return TorchConstant(name, None)
        return super().name(module, name)

    def call(self, function: Any, arguments: Any) -> Any:
        name = str(function) if isinstance(function, Global) else ""
        if name in _ROUTES:
            module, _, attribute = _ROUTES[name].partition(".")
            return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)(self, *arguments)
        if name not in self.FUNCTIONS and torch_tensors.is_class(name):
            made = torch_tensors.early_tensor(function, arguments)
            return self.instance(function, arguments) if made is None else made
        return super().call(function, arguments)

    def build(self, target: Any, state: Any) -> Any:
        if not isinstance(target, Tensor):
            return super().build(target, state)
        from tensorferry.containers.unpickling import subclasses

        return subclasses.with_state(target, state)

    def persistent(self, identifier: Any) -> Any:
        # PyTorch names a class in this way, with its source code.
        if type(identifier) is tuple and identifier[0] == "module":
            return identifier[1]
        return super().persistent(identifier)


class _Root(Object):
    """A file's value, together with what its pickles made and left no place for."""

    def __init__(self, value: Any, unplaced: list[tuple[str, Any]]) -> None:
        super().__init__("the file", (value,))
        self._unplaced = unplaced

    def read(self) -> Reading:
        return Reading(self.arguments[0], unplaced=self._unplaced)
