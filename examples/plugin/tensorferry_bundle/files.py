"""Reading and writing a bundle. Neither touches a weight: tensorferry's engine does that."""

import json
import os

from tensorferry import Checkpoint, InputError, Tensor
from tensorferry.plugin import Plan, Reader, Source, Target, View, Writer

_MAGIC = b"BUNDLE 1\n"
_DTYPES = ("float32", "float16", "bfloat16", "int64")


def recognise(source: Source) -> bool:
    return source.head.startswith(_MAGIC)


def read(source: Source) -> Checkpoint:
    try:
        entries = [
            (name, dtype, shape, offset, size)
            for name, dtype, shape, offset, size in json.loads(source.span.read(len(_MAGIC)))
        ]
    except (ValueError, TypeError) as error:
        raise InputError(f"its table of contents is damaged: {error}") from None
    data = source.sibling(_data_file(source.name))
    if data is None:
        raise InputError(f"{_data_file(source.name)} is not beside it")
    # A slice or a view that reaches outside its span is refused, so a cut file needs no check here.
    return Checkpoint(
        {
            name: Tensor(View(data.span.slice(offset, size), dtype, shape))
            for name, dtype, shape, offset, size in entries
        }
    )


def write(checkpoint: Checkpoint, target: Target) -> dict[str, Plan]:
    target.warn_if_flattened(checkpoint)
    data, contents, entries = Plan(), Plan(), []
    for name, tensor in checkpoint.items():
        entries.append([name, tensor.dtype, tensor.shape, data.size, tensor.nbytes])
        data.add_tensor(target.values(name, tensor, _DTYPES), name)
    contents.add_bytes(_MAGIC + json.dumps(entries).encode())
    return {_data_file(target.location): data, target.location: contents}


def _data_file(contents_file: str) -> str:
    return os.path.splitext(contents_file)[0] + ".data"


READER = Reader(recognise, read)
WRITER = Writer(write)
