"""Writing archives that `torch.load(weights_only=True, mmap=True)` opens."""

from __future__ import annotations

from typing import Any

from tensorferry import _core, document
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.pickling import Call, Pickler
from tensorferry.containers.zips import ArchiveWriter
from tensorferry.errors import UsageError
from tensorferry.formats import Target
from tensorferry.formats.torch.archive import DOCUMENT_RECORD
from tensorferry.formats.torch.tensors import QUANTIZED_STORAGE_TYPES, STORAGE_TYPES
from tensorferry.objects import Global
from tensorferry.special import MetaTensor, QuantizedTensor, SparseTensor
from tensorferry.tensor import Tensor
from tensorferry.tree import TORCH_NAMES, Size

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
    archive = ArchiveWriter()
    archive.add("archive/data.pkl", pickler.take())
    archive.add("archive/byteorder", b"little")
    for key, (name, values) in enumerate(pickler.storages):
        archive.add(f"archive/data/{key}", values=values, label=name)
    archive.add("archive/version", b"3\n")
    if description := document.describe(checkpoint, flat=False):
        archive.add(f"archive/{DOCUMENT_RECORD}", description.encode())
    return archive.finish()


class _PersistentId:
    def __init__(self, *fields: Any) -> None:
        self.fields = fields


class _TorchPickler(Pickler):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        self.storages: list[tuple[str, _core.View]] = []

    def other(self, node: Any, path: str | None) -> None:
        if isinstance(node, _PersistentId):
            self.value(node.fields)
            self.out += b"Q"
        else:
            super().other(node, path)

    def spell_tensor(self, name: str, tensor: Tensor) -> Call:
        if isinstance(tensor, MetaTensor):
            dtype = Global("torch", tensor.dtype)
            return Call(
                _UTILS, "_rebuild_meta_tensor_no_storage", dtype, tensor.shape, _strides(tensor.shape), False
            )
        if isinstance(tensor, SparseTensor):
            layout = Call("torch.serialization", "_get_layout", f"torch.{tensor.kind}")
            flags = (tensor.coalesced,) if tensor.kind == "sparse_coo" else ()
            parts = [self.spell_tensor(name, part) for part in tensor.parts]
            return Call(_UTILS, "_rebuild_sparse_tensor", layout, (*parts, Size(tensor.shape), *flags))
        if isinstance(tensor, QuantizedTensor):
            layout_arguments = self._store(
                name, tensor.integers._view, _QUANTIZED_CLASSES[tensor.integers.dtype]
            )
            return Call(
                _UTILS, "_rebuild_qtensor", *layout_arguments, self._scheme(name, tensor), False, _NO_HOOKS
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

    def _scheme(self, name: str, tensor: QuantizedTensor) -> tuple[Any, ...]:
        if tensor.axis is None:
            return Global("torch", "per_tensor_affine"), tensor.scales[0], tensor.zero_points[0]
        scales, zero_points = (self.spell_tensor(name, part) for part in tensor.parameters())
        return Global("torch", "per_channel_affine"), scales, zero_points, tensor.axis


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 2, -1, -1):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    return tuple(strides)
