"""safetensors: a JSON header and then the tensors, back to back. The core reads and writes the header."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, description
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.files.text import parse_json
from tensorferry.plugin import Reader, Target, Writer
from tensorferry.tensors.tensor import Tensor

_METADATA = "__metadata__"


def recognise(source: Source) -> bool:
    length = int.from_bytes(source.head[:8], "little")
    opening = source.head[8:].lstrip()[:2].strip()
    return 0 < length < 1 << 32 and opening in (b'{"', b"{}", b"{")


def read(source: Source) -> Checkpoint:
    text, tensors = _core.read_safetensors(source.span, Tensor)
    metadata = parse_json(text, f"{source.location}: {_METADATA}") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise InputError(f"{_METADATA} must map strings to strings")
    described = metadata.pop(description.KEY, None)
    return description.restore(Checkpoint(tensors, metadata=metadata), described)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    if _METADATA in checkpoint:
        raise InputError(
            f"safetensors reserves the name {_METADATA!r}; leave it out with --exclude, or rename it with --map"
        )
    views = target.all_values(checkpoint, _core.safetensors_dtypes)
    metadata = {"format": "pt", **checkpoint.metadata}
    if described := description.describe(checkpoint.replace(metadata={}), flat=True):
        metadata[description.KEY] = described
    try:
        return _core.plan_safetensors(metadata, list(checkpoint), views)
    except UnicodeEncodeError as error:
        around = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(
            f"safetensors names must be valid Unicode, unlike {around!r}; use --exclude or --to torch"
        ) from None


READER = Reader(recognise, read)
WRITER = Writer(write)
