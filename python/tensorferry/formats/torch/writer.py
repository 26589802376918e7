"""Writing archives that `torch.load(weights_only=True, mmap=True)` opens."""

from __future__ import annotations

import struct
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, description
from tensorferry.checkpoint.objects import Global
from tensorferry.checkpoint.tree import TORCH_NAMES, Size
from tensorferry.containers.pickling import Call, Pickler
from tensorferry.containers.unpickling.torch_archive import DESCRIPTION_RECORD
from tensorferry.containers.unpickling.torch_tensors import QUANTIZED_STORAGE_TYPES, STORAGE_TYPES
from tensorferry.errors import UsageError
from tensorferry.plugin import Target, Writer
from tensorferry.tensors.encodings.quantized import Quantized
from tensorferry.tensors.encodings.sparse import Sparse
from tensorferry.tensors.encodings.valueless import Meta
from tensorferry.tensors.tensor import Tensor, encoding_of, view_of

_UTILS = "torch._utils"
_CLASSES = {dtype: Global("torch", f"{name}Storage") for name, dtype in STORAGE_TYPES.items()}
_QUANTIZED_CLASSES = {
    dtype: Global("torch", f"{name}Storage") for name, dtype in QUANTIZED_STORAGE_TYPES.items()
}
_UNTYPED = Global("torch.storage", "UntypedStorage")
_NO_HOOKS = Call("collections", "OrderedDict")


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    if target.location.endswith(".safetensors"):
        raise UsageError("torch.load takes any file named .safetensors for safetensors; choose another name")
    pickler = _TorchPickler(target)
    pickler.dump(checkpoint.tree)
    # There is no .format_version record: it would promise PyTorch's own byte layout.
    archive = _core.ZipWriter()
    archive.add("archive/data.pkl", pickler.take())
    archive.add("archive/byteorder", b"little")
    for key, (name, values) in enumerate(pickler.storages):
        archive.add(f"archive/data/{key}", values=values, label=name)
    archive.add("archive/version", b"3\n")
    if described := description.describe(checkpoint, flat=False):
        archive.add(f"archive/{DESCRIPTION_RECORD}", described.encode())
    return archive.finish()


class _PersistentId:
    def __init__(self, *fields: Any) -> None:
        self.fields = fields


class _TorchPickler(Pickler):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        self.storages: list[tuple[str, _core.View]] = []
        self._templates: dict[tuple[str, tuple[int, ...]], tuple[bytes, bytes]] = {}

    def write_tensor(self, name: str, tensor: Tensor) -> None:
        """Tensors of one dtype and shape differ only in their storage's key, so the opcodes around it are reused."""
        if encoding_of(tensor):
            super().write_tensor(name, tensor)
            return
        view, digits = view_of(tensor), b"%d" % len(self.storages)
        layout, key = (view.dtype, view.shape), struct.pack("<cI", b"X", len(digits)) + digits
        if template := self._templates.get(layout):
            self.storages.append((name, view))
            self.out += key.join(template)
            return
        start, remembered = len(self.out), len(self._memo)
        super().write_tensor(name, tensor)
        if len(self._memo) == remembered:  # Otherwise these opcodes also define a name, which is done once.
            before, _, after = bytes(self.out[start:]).partition(key)
            self._templates[layout] = before, after

    def other(self, node: Any, path: str | None) -> None:
        if isinstance(node, _PersistentId):
            self.value(node.fields)
            self.out += b"Q"
        else:
            super().other(node, path)

    def spell_tensor(self, name: str, tensor: Tensor) -> Call:
        encoding = encoding_of(tensor)
        if isinstance(encoding, Meta):
            dtype = Global("torch", tensor.dtype)
            return Call(
                _UTILS, "_rebuild_meta_tensor_no_storage", dtype, tensor.shape, _strides(tensor.shape), False
            )
        if isinstance(encoding, Sparse):
            layout = Call("torch.serialization", "_get_layout", f"torch.{tensor.kind}")
            flags = (encoding.coalesced,) if tensor.kind == "sparse_coo" else ()
            parts = [self.spell_tensor(name, Tensor(part)) for part in encoding.parts]
            return Call(_UTILS, "_rebuild_sparse_tensor", layout, (*parts, Size(tensor.shape), *flags))
        if isinstance(encoding, Quantized):
            layout_arguments = self._store(
                name, encoding.integers, _QUANTIZED_CLASSES[encoding.integers.dtype]
            )
            return Call(
                _UTILS, "_rebuild_qtensor", *layout_arguments, self._scheme(name, encoding), False, _NO_HOOKS
            )
        values = self._target.values(name, tensor, TORCH_NAMES)
        arguments = (*self._store(name, values, _CLASSES.get(values.dtype, _UNTYPED)), False, _NO_HOOKS)
        if values.dtype in _CLASSES:
            return Call(_UTILS, "_rebuild_tensor_v2", *arguments)
        return Call(_UTILS, "_rebuild_tensor_v3", *arguments, Global("torch", values.dtype))

    def _store(self, name: str, values: _core.View, kind: Global) -> tuple[Any, ...]:
        """Give the values a storage of their own, and return the storage, offset, shape and strides."""
        count = values.nbytes if kind == _UNTYPED else values.count
        storage = _PersistentId("storage", kind, str(len(self.storages)), "cpu", count)
        self.storages.append((name, values))
        return storage, 0, values.shape, _strides(values.shape)

    def _scheme(self, name: str, encoding: Quantized) -> tuple[Any, ...]:
        if encoding.axis is None:
            return Global("torch", "per_tensor_affine"), encoding.scales[0], encoding.zero_points[0]
        scales, zero_points = (self.spell_tensor(name, Tensor(part)) for part in encoding.parameters())
        return Global("torch", "per_channel_affine"), scales, zero_points, encoding.axis


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 2, -1, -1):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    return tuple(strides)


WRITER = Writer(write)
