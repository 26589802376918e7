"""The TensorProto: its element types, and the three places where its values can be."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from tensorferry import _core
from tensorferry.containers.protobuf import Message, repeated_numbers
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.tensors.encodings import Encoding, checked_shape
from tensorferry.tensors.encodings.sparse import Sparse
from tensorferry.tensors.tensor import Tensor, exact_view, view_of

NAME = 8
_SHAPE, _TYPE, _SEGMENT, _RAW, _EXTERNAL, _LOCATION = 1, 2, 3, 9, 13, 14
_FLOATS, _INT32S, _INT64S, _DOUBLES, _UINT64S = 4, 5, 7, 10, 11
_STRING = 8

# For each type number: the dtype, and the field that lists its values if they are not raw bytes.
_TYPES = {
    1: ("float32", _FLOATS),
    2: ("uint8", _INT32S),
    3: ("int8", _INT32S),
    4: ("uint16", _INT32S),
    5: ("int16", _INT32S),
    6: ("int32", _INT32S),
    7: ("int64", _INT64S),
    9: ("bool", _INT32S),
    10: ("float16", _INT32S),
    11: ("float64", _DOUBLES),
    12: ("uint32", _UINT64S),
    13: ("uint64", _UINT64S),
    14: ("complex64", _FLOATS),
    15: ("complex128", _DOUBLES),
    16: ("bfloat16", _INT32S),
    17: ("float8_e4m3fn", _INT32S),
    18: ("float8_e4m3fnuz", _INT32S),
    19: ("float8_e5m2", _INT32S),
    20: ("float8_e5m2fnuz", _INT32S),
    21: ("uint4", _INT32S),
    22: ("int4", _INT32S),
    23: ("float4_e2m1fn", _INT32S),
    24: ("float8_e8m0fnu", _INT32S),
    25: ("uint2", _INT32S),
    26: ("int2", _INT32S),
}
# For each type that is smaller than a byte: the dtype that holds it exactly, and each code's byte in that.
_WIDENED = {
    "uint4": ("uint8", bytes(range(16))),
    "int4": ("int8", bytes([*range(8), *range(248, 256)])),
    "uint2": ("uint8", bytes(range(4))),
    "int2": ("int8", bytes([0, 1, 254, 255])),
    "float4_e2m1fn": ("float8_e4m3fn", bytes.fromhex("00 30 38 3c 40 44 48 4c 80 b0 b8 bc c0 c4 c8 cc")),
}


class Packed(Encoding):
    """Values of 4 or 2 bits, which fill each byte from its low end, with no padding between rows."""

    kind = "packed"

    def __init__(self, stored: _core.Span, dtype: str, shape: Sequence[int]) -> None:
        wide, table = _WIDENED[dtype]
        self.dtype = dtype
        self.shape = checked_shape(wide, shape)
        self.nbytes = stored.size
        self.refusal = (
            f"no target has {dtype}; leave out --raw, or pass --dense, to widen it to {wide} exactly"
        )
        self._values = _core.View(_core.widen_codes(stored, math.prod(shape), table), wide, shape)

    def decode(self) -> _core.View:
        return self._values


class TensorReader:
    """Reads the tensors of one model, and opens each of its data files once."""

    def __init__(self, model: Source) -> None:
        self._model = model
        self._files: dict[str, _core.Span] = {}

    def dense(self, tensor: Message) -> Tensor | None:
        """A TensorProto's values, or None if they are strings."""
        code, shape = tensor.integer(_TYPE), tensor.integers(_SHAPE)
        if code == _STRING:
            return None
        if code not in _TYPES:
            raise InputError(f"it has ONNX's type number {code}, which tensorferry does not read")
        if tensor.has(_SEGMENT):
            raise InputError("it is only a segment of a tensor, which tensorferry does not read")
        dtype, field = _TYPES[code]
        if tensor.integer(_LOCATION):
            stored = self._external(tensor, _byte_count(dtype, shape))
        elif tensor.span(_RAW).size:
            stored = tensor.span(_RAW)
        else:
            item = "uint8" if dtype in _WIDENED else dtype
            stored = repeated_numbers(tensor, field, item, varints=field not in (_FLOATS, _DOUBLES))
        return Tensor(Packed(stored, dtype, shape) if dtype in _WIDENED else exact_view(stored, dtype, shape))

    def sparse(self, tensor: Message) -> Tensor | None:
        """A SparseTensorProto. Its indices are a row for each value, or positions in the flattened tensor."""
        values, indices, shape = (
            self.dense(tensor.message(1)),
            self.dense(tensor.message(2)),
            tensor.integers(3),
        )
        if values is None or indices is None:
            return None
        if indices.ndim == 1:
            import numpy as np

            try:
                indices = Tensor.from_array(np.stack(np.unravel_index(indices.numpy(), shape), axis=1))
            except (TypeError, ValueError):
                raise InputError(f"it is damaged: its indices do not fit its shape {shape}") from None
        return Tensor(Sparse("sparse_coo", [view_of(indices.T), view_of(values)], shape))

    def _external(self, tensor: Message, size: int) -> _core.Span:
        entries = {entry.text(1): entry.text(2) for entry in tensor.messages(_EXTERNAL)}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._open(location)
        numbers = entries.get("offset") or "0", entries.get("length") or str(size)
        if size < 0 or not all(text.isdecimal() and len(text) < 19 for text in numbers):
            raise InputError(f"it is damaged: its offset and length in {location!r} are {numbers}")
        return self._files[location].slice(int(numbers[0]), int(numbers[1]) or size)

    def _open(self, location: str) -> _core.Span:
        folder = self._model.parent
        if folder is None or not folder.has(location):
            raise InputError(f"its values are in {location!r}, which is not beside the model")
        if self._model.is_local:
            # In a download cache every file is a link, and the model's own leads to where the others do.
            homes = os.path.realpath(folder.location), os.path.dirname(os.path.realpath(self._model.location))
            file = os.path.realpath(os.path.join(folder.location, location))
            if not any(os.path.commonpath([home, file]) == home for home in homes):
                raise InputError(
                    f"its values are in {location!r}, a link that leads out of the model's folder"
                )
        return folder.raw_member(location)


def _byte_count(dtype: str, shape: list[int]) -> int:
    bits = len(_WIDENED[dtype][1]).bit_length() - 1 if dtype in _WIDENED else 8 * _core.dtypes[dtype][1]
    return (math.prod(shape) * bits + 7) // 8
