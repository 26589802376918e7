"""Reading torch.distributed.checkpoint folders: a pickled table, and a small archive for each chunk of a tensor."""

from __future__ import annotations

from functools import cache
from itertools import groupby
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.zips import Archive
from tensorferry.errors import InputError, about
from tensorferry.files.source import Source
from tensorferry.formats.torch.archive import ArchiveReader
from tensorferry.formats.torch.unpickler import TorchUnpickler
from tensorferry.objects import Object
from tensorferry.tensor import Tensor, concat

_Chunk = tuple[tuple[int, ...], Tensor]


def read(source: Source) -> Checkpoint:
    unpickler = TorchUnpickler()
    metadata = unpickler.load(_core.Cursor(source.member(".metadata").span)).data()
    member = cache(source.member)
    stored: dict[str, list[tuple[tuple[int, ...], Any]]] = {}
    for index, place in metadata["storage_data"].items():
        index, place = index.data(), place.data()
        file = member(place["relative_path"])
        reader = ArchiveReader(Archive(file, file.span.slice(place["offset"], place["length"])))
        stored.setdefault(index["fqn"], []).append((tuple(index.get("offset") or ()), reader.load("data")))
        unpickler.foreign.update(reader.unpickler.foreign)

    tree: dict[Any, Any] = {}
    paths = metadata.get("planner_data") or {}
    for name, description in metadata["state_dict_metadata"].items():
        with about(f"entry {name!r}"):
            value = _value(description, stored.get(name, []))
        *parents, key = paths.get(name, (name,))
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = value
    return unpickler.checkpoint(tree)


def _value(description: Object, chunks: list[tuple[tuple[int, ...], Any]]) -> Any:
    if not chunks:
        raise InputError("the metadata places it in no file")
    if not description.class_name.endswith("TensorStorageMetadata"):
        return chunks[0][1]
    shape = tuple(description.data()["size"])
    filled = [chunk for chunk in chunks if chunk[1].size] or chunks[:1]
    tensor = _assemble(sorted(filled, key=lambda chunk: chunk[0]), 0)
    if tensor.shape != shape:
        raise InputError(f"its chunks make up the shape {list(tensor.shape)}, not {list(shape)}")
    return tensor


def _assemble(chunks: list[_Chunk], axis: int) -> Tensor:
    """Join a grid of chunks, one axis at a time."""
    if axis == chunks[0][1].ndim:
        return chunks[0][1]
    slabs, reached = [], 0
    for start, group in groupby(chunks, key=lambda chunk: chunk[0][axis]):
        if start != reached:
            raise InputError(f"its chunks leave a gap or overlap at index {reached} of axis {axis}")
        slabs.append(_assemble(list(group), axis + 1))
        reached += slabs[-1].shape[axis]
    return concat(slabs, axis)
