"""Walking a file with h5py. It finds the datasets, and the engine reads those that are stored in one piece."""

from __future__ import annotations

import math
import posixpath
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import numpy as np

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Inputs
from tensorferry.files.spool import Spool
from tensorferry.files.unpacking import SpanFile
from tensorferry.formats.hdf5 import keras
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor

_SLAB = 4 << 20  # bytes unpacked at a time, unless one chunk is larger
_ALIGNMENT = 64
_HEAP_HEADER = 16  # bytes before a heap's objects, and before the content of each


def read_files(spans: list[_core.Span], inputs: Inputs) -> Checkpoint:
    """Read one file, or the shards of one model."""
    found = _Contents(inputs)
    for span in spans:
        try:
            with h5py.File(_GuardedFile(span), "r") as file:
                found.add_file(file, span)
        # h5py reports the library's errors as whichever built-in exception comes closest.
        except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
            _core.verify([span])
            cause = "it may be cut off" if "truncated" in str(error) else "it is damaged, or needs a plugin"
            raise InputError(f"{span.label}: HDF5 cannot read it ({error}); {cause}") from error

    layout = keras.Layout(found.attributes, found.addresses)
    values = {path: found.values[path] for path in layout.true_order(found.values)}
    if not values:
        others = f", only {listing(found.dropped)}" if found.dropped else ""
        raise InputError(f"it has no array of numbers{others}; records and attributes are not converted")
    kinds = layout.layer_kinds(values)
    checkpoint = Checkpoint(
        _nested(values),
        layers={_dotted(path): kind for path, kind in kinds.items()},
        dropped={_dotted(path): reason for path, reason in found.dropped.items()},
    )
    if found.dropped:
        checkpoint.warn(f"these are not arrays of numbers, and are left out: {listing(checkpoint.dropped)}")
    if found.unwritten:
        checkpoint.warn(f"these were never written, and hold only a fill value: {listing(found.unwritten)}")
    return checkpoint


class _GuardedFile(SpanFile):
    """Checks each heap of strings as HDF5 reads it, because that library loops for ever on a damaged one."""

    def __init__(self, span: _core.Span) -> None:
        super().__init__(span)
        self._whole = span

    def read(self, size: int = -1) -> bytes:
        start, data = self.tell(), super().read(size)
        if data.startswith(b"GCOL\x01"):
            heap, at = self._whole.read(start, int.from_bytes(data[8:16], "little")), _HEAP_HEADER
            while at + _HEAP_HEADER <= len(heap):
                number, length = struct.unpack_from("<H6xQ", heap, at)
                # Number 0 is the free space.
                step = _HEAP_HEADER + length + -length % 8 if number else length
                if not 0 < step <= len(heap) - at:
                    raise InputError(
                        f"{self._whole.label}, offset {start + at}: a heap of strings is damaged"
                    )
                at += step
        return data


class _Contents:
    """What the files hold, by path.

    Attributes:
        addresses: Where the header of each group and dataset is, as if the files stood end to end.
        attributes: For each group, those of its attributes that Keras writes.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.values: dict[str, _core.View] = {}
        self.dropped: dict[str, str] = {}
        self.unwritten: list[str] = []
        self.addresses: dict[str, int] = {}
        self.attributes: dict[str, dict[str, Any]] = defaultdict(dict)
        self._inputs = inputs
        self._earlier_bytes = 0

    def add_file(self, file: h5py.File, span: _core.Span) -> None:
        to_unpack = {}
        for path, dataset in self._datasets(file, "", {h5py.h5o.get_info(file["/"].id).addr: "/"}):
            with about(f"dataset {path!r}"):
                if path in self.values:
                    raise InputError("two shards hold it")
                if (dtype := _dtype_of(dataset)) is None:
                    self.dropped[path] = "it is not an array of numbers"
                elif (values := _in_place(dataset, dtype, span)) is not None:
                    self.values[path] = values
                else:
                    to_unpack[path] = (dataset, dtype)
        if to_unpack:
            self._unpack(to_unpack, span)
        self._earlier_bytes += span.size

    def _datasets(
        self, group: h5py.Group, owner: str, seen: dict[int, str]
    ) -> Iterator[tuple[str, h5py.Dataset]]:
        """Each dataset below a group, once. No link is followed, so none leads out of the file or in a circle."""
        _core.Limit("depth").check(owner.count("/"), "the file")
        _core.Limit("objects").check(len(seen), "the file")
        self.attributes[owner] |= _text_attributes(group, filter(keras.is_own_attribute, group.attrs))
        for key in group:
            path, link = posixpath.join(owner, keras.text_of(key)), group.get(key, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise InputError(f"{path!r} is a link to the file {link.filename!r}, which is not opened")
            if isinstance(link, h5py.SoftLink):
                self.dropped[path] = f"it is a link to {link.path}"
                continue
            member = group[key]
            address = h5py.h5o.get_info(member.id).addr
            self.addresses[path] = self._earlier_bytes + address
            if seen.setdefault(address, path) != path:
                self.dropped[path] = f"it is a link to {seen[address]}"
            elif isinstance(member, h5py.Group):
                yield from self._datasets(member, path, seen)
            elif isinstance(member, h5py.Dataset):
                yield path, member

    def _unpack(self, datasets: dict[str, tuple[h5py.Dataset, str]], span: _core.Span) -> None:
        """Have h5py copy chunked, compressed, compact and unwritten datasets into a temporary file."""
        _core.verify([span])  # The engine will see only the copy, and so not an archive's CRC.
        places = {}
        with Spool(span.label, compressed_size=span.size) as spool:
            while datasets:  # An open dataset keeps a cache of chunks, so each is let go when it is done.
                path, (dataset, dtype) = datasets.popitem()
                spool.write(bytes(-spool.size % _ALIGNMENT))
                start = spool.size
                for box in _slabs(dataset.shape, dataset.dtype.itemsize, dataset.chunks):
                    slab = np.ascontiguousarray(dataset[box], dataset.dtype.newbyteorder("<"))
                    spool.write(slab.reshape(-1).view("u1").data)
                places[path] = (start, spool.size - start, dtype, dataset.shape)
                if not dataset.id.get_storage_size():
                    self.unwritten.append(_dotted(path))
            copy = spool.finish()
        self._inputs.size += copy.size
        for path, (start, size, dtype, shape) in places.items():
            self.values[path] = _core.View(copy.slice(start, size), dtype, shape)


def _text_attributes(owner: h5py.HLObject, keys: Iterable[str]) -> dict[str, Any]:
    """The type is looked at first, because reading a value of a damaged type can crash HDF5."""
    types = {key: owner.attrs.get_id(key).get_type().get_class() for key in keys}
    return {key: owner.attrs[key] for key in types if types[key] == h5py.h5t.STRING}


def _in_place(dataset: h5py.Dataset, dtype: str, span: _core.Span) -> _core.View | None:
    """The dataset as a span of the file, if it is stored in one piece and with NumPy's bits."""
    settings = dataset.id.get_create_plist()
    if settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count():
        raise InputError("its values are in other files, which are not opened")
    size = math.prod(dataset.shape) * dtypes.item_size(dtype)
    if not size:
        return _core.View(span.slice(0, 0), dtype, dataset.shape)
    # HDF5 also allows padded integers and floats of any design, which h5py converts.
    is_usual = dataset.dtype.kind == "V" or dataset.id.get_type() == h5py.h5t.py_create(
        dataset.dtype, logical=True
    )
    if settings.get_layout() != h5py.h5d.CONTIGUOUS or dataset.id.get_storage_size() != size or not is_usual:
        return None
    values = _core.View(span.slice(dataset.id.get_offset(), size), dtype, dataset.shape)
    return values.then("swap_bytes") if dataset.dtype.byteorder == ">" else values


def _dtype_of(dataset: h5py.Dataset) -> str | None:
    """None for strings, records, references, and a dataset that has no shape."""
    stored = dataset.dtype
    if dataset.shape is None:
        return None
    if stored.kind == "V" and stored.names is None and stored.subdtype is None and stored.itemsize <= 2:
        # Keras 3 writes bfloat16 as opaque bytes, with a label.
        label = keras.text_of(_text_attributes(dataset, {"dtype"} & set(dataset.attrs)).get("dtype", ""))
        if label in _core.dtypes and dtypes.item_size(label) == stored.itemsize:
            return label
    elif stored.base.kind not in "biufc":
        return None
    if stored.str[1:] not in dtypes.FROM_NUMPY_CODE or stored.subdtype:
        raise InputError(f"it has the type {stored}, which tensorferry does not read")
    return dtypes.FROM_NUMPY_CODE[stored.str[1:]]


def _slabs(
    shape: tuple[int, ...], item_size: int, chunks: tuple[int, ...] | None
) -> Iterator[tuple[Any, ...]]:
    """Boxes that cover an array in C order. Where they can, they hold whole chunks, each then unpacked once."""
    if not shape:
        yield ()
        return
    row_size, chunk_rows = item_size * math.prod(shape[1:]), chunks[0] if chunks else 1
    if row_size > 4 * _SLAB:
        inner = (shape[1:], item_size, chunks and chunks[1:])
        yield from ((row, *box) for row in range(shape[0]) for box in _slabs(*inner))
        return
    rows = min(max(_SLAB // (row_size * chunk_rows), 1) * chunk_rows, 4 * _SLAB // row_size)
    yield from ((slice(start, start + rows),) for start in range(0, shape[0], rows))


def _dotted(path: str) -> str:
    return path.replace("/", ".")


def _nested(values: dict[str, _core.View]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, view in values.items():
        *groups, name = path.split("/")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[name] = Tensor(view)
    return tree
