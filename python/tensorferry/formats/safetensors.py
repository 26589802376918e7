"""safetensors: a JSON header and then the tensors, back to back."""

from __future__ import annotations

import json
import math
from itertools import accumulate
from typing import Any

from tensorferry import _core, document, dtypes
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.files.text import parse_json
from tensorferry.formats import Target
from tensorferry.tensor import Tensor

_METADATA = "__metadata__"
_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)
_LARGEST_HEADER = 100_000_000  # that the reference library reads
_PACKED = "float4_e2m1fn_x2"  # Its shape counts values here, and bytes in PyTorch.

# Widest first, as they are written: gaps are illegal, so order is the only source of alignment.
_CODES = {
    "uint64": "U64",
    "int64": "I64",
    "float64": "F64",
    "complex64": "C64",
    "float32": "F32",
    "uint32": "U32",
    "int32": "I32",
    "bfloat16": "BF16",
    "float16": "F16",
    "uint16": "U16",
    "int16": "I16",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "int8": "I8",
    "uint8": "U8",
    _PACKED: "F4",
    "bool": "BOOL",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def recognise(source: Source) -> bool:
    length = int.from_bytes(source.head[:8], "little")
    opening = source.head[8:].lstrip()[:2].strip()
    return 0 < length < 1 << 32 and opening in (b'{"', b"{}", b"{")


def read(source: Source) -> Checkpoint:
    cursor = _core.Cursor(source.span)
    text = cursor.take(int.from_bytes(cursor.take(8), "little"))
    header = parse_json(text, f"{source.location}: the header", object_pairs_hook=_without_repeats)
    if not isinstance(header, dict):
        raise InputError("the safetensors header is not a JSON object")
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise InputError(f"{_METADATA} must map strings to strings")
    entries = {name: _parse_entry(name, entry) for name, entry in header.items()}
    _check_tiling(entries, cursor.offset, source.span.size)
    data = cursor.span(cursor.remaining)
    tensors = {
        name: Tensor(_core.View(data.slice(begin, end - begin), dtype, shape))
        for name, (begin, end, dtype, shape) in entries.items()
    }
    description = metadata.pop(document.KEY, None)
    return document.restore(Checkpoint(tensors, metadata=metadata), description)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    if _METADATA in checkpoint:
        raise InputError(
            f"safetensors reserves the name {_METADATA!r}; leave it out with --exclude, or rename it with --map"
        )
    views = {name: target.values(name, tensor, _CODES) for name, tensor in checkpoint.items()}
    order = sorted(views, key=lambda name: -dtypes.item_size(views[name].dtype))
    starts = dict(zip(order, accumulate((views[name].nbytes for name in order), initial=0), strict=False))

    metadata = {"format": "pt", **checkpoint.metadata}
    if description := document.describe(checkpoint.replace(metadata={}), flat=True):
        metadata[document.KEY] = description
    entries = [_to_json(_METADATA, metadata)]
    for name, view in views.items():
        shape = list(view.shape)
        if view.dtype == _PACKED:
            shape = [*shape[:-1], 2 * math.prod(shape[-1:])]
        span = [starts[name], starts[name] + view.nbytes]
        entries.append(_to_json(name, {"dtype": _CODES[view.dtype], "shape": shape, "data_offsets": span}))
    try:
        text = ("{" + ",".join(entries) + "}").encode()
    except UnicodeEncodeError as error:
        around = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(
            f"safetensors names must be valid Unicode, unlike {around!r}; use --exclude or --to torch"
        ) from None
    if len(text) > _LARGEST_HEADER:
        raise InputError(
            f"the header would be {len(text)} bytes, more than safetensors allows; use --select or --to torch"
        )
    # Padding to a cache line costs nothing, and lets readers use aligned loads.
    text += b" " * (-(8 + len(text)) % 64)

    plan = _core.Plan()
    plan.add_bytes(len(text).to_bytes(8, "little") + text)
    for name in order:
        plan.add_tensor(views[name], name)
    return plan


def _to_json(key: str, value: object) -> str:
    """One entry at a time, since a tree of a hundred thousand of them is large."""
    return _ENCODER.encode({key: value})[1:-1]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        repeated = next(key for key, value in pairs if mapping.pop(key, mapping) is mapping)
        raise InputError(f"the safetensors header has the name {repeated!r} twice")
    return mapping


def _parse_entry(name: str, entry: Any) -> tuple[int, int, str, list[int]]:
    try:
        code, shape, (begin, end) = entry["dtype"], list(entry["shape"]), entry["data_offsets"]
        if not all(type(number) is int and 0 <= number < 1 << 63 for number in (*shape, begin, end)):
            raise ValueError
        dtype = _DTYPES.get(code)
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"tensor {name!r} needs a dtype, a shape and two data_offsets of whole numbers"
        ) from None
    if dtype is None:
        raise InputError(f"tensor {name!r} has the unsupported dtype {code!r}")
    if dtype == _PACKED:
        if not shape or shape[-1] % 2:
            raise InputError(f"tensor {name!r} is F4, so its last dimension must be even, unlike {shape}")
        shape[-1] //= 2
    size = math.prod(shape[:65]) * dtypes.item_size(dtype)
    if end - begin != size:
        raise InputError(
            f"tensor {name!r} is {dtype} {shape}, which takes {size} bytes, but it is given {end - begin}"
        )
    return begin, end, dtype, shape


def _check_tiling(entries: dict[str, tuple[int, int, str, list[int]]], start: int, file_size: int) -> None:
    reached = 0
    for name, (begin, end, _, _) in sorted(entries.items(), key=lambda item: item[1][:2]):
        if begin != reached:
            raise InputError(f"tensor {name!r} starts at {begin}, but the one before it ends at {reached}")
        reached = end
    if start + reached != file_size:
        cause = (
            "it is cut off, so fetch it again" if start + reached > file_size else "it has bytes left over"
        )
        raise InputError(
            f"the header describes a file of {start + reached} bytes, but it has {file_size}; {cause}"
        )
