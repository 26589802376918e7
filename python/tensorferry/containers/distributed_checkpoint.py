"""The folders of torch.distributed.checkpoint: a pickled table, and a small archive for each chunk of a tensor."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.unpickling import Unpickler
from tensorferry.containers.unpickling.torch_archive import ArchiveReader
from tensorferry.containers.zips import Archive
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.files.spool import Spool
from tensorferry.files.text import parse_json
from tensorferry.tensors.pieces import Index, Pieces
from tensorferry.tensors.tensor import Tensor

PLACES = "DCP_SHARDING_INFO"  # Where a safetensors header says which chunk of each tensor it has.
_TABLE = ".metadata"
_RANK_TABLE = re.compile(r"__(\d+)\.metadata")  # Each rank writes one if the ranks do not talk to each other.
_DATA = re.compile(r"__(\d+)_\d+\.distcp")


class _Chunk(NamedTuple):
    name: str
    start: Index
    file: str
    offset: int
    length: int
    is_compressed: bool


class _Entry(NamedTuple):
    shape: Index | None  # None for a value that is no tensor
    path: Sequence[str | int]
    chunks: list[_Chunk]


def read(folder: Source, is_wanted: Callable[[str, bool], bool] = lambda name, is_tensor: True) -> Checkpoint:
    """The state that was saved. Entries that are not wanted are dropped as training state, and never read."""
    unpickler = Unpickler()
    entries = _read_tables(folder, unpickler)
    files = {chunk.file for entry in entries.values() for chunk in entry.chunks}
    if missing := sorted(file for file in files if not folder.has(file)):
        raise InputError(f"the files of some ranks are missing: {listing(missing)}")
    unwanted = [name for name, entry in entries.items() if not is_wanted(name, entry.shape is not None)]
    dropped = {name: "training state" for name in unwanted if entries.pop(name).shape is not None}
    load = _loader(folder, entries, unpickler)
    tree: dict[Any, Any] = {}
    for name in list(entries):
        entry = entries.pop(name)
        with about(f"entry {name!r}"):
            _put(tree, entry.path, _value(entry, load))
    checkpoint = unpickler.checkpoint(tree)
    checkpoint.dropped |= dropped
    return checkpoint


def read_piece(file: Source) -> Checkpoint:
    """The chunks in one data file. Their names and places are in the table beside it."""
    folder, unpickler = file.parent, Unpickler()
    if folder is None:
        raise InputError("it is one rank's piece of a distributed checkpoint; name the folder")
    entries = _read_tables(folder, unpickler)
    for entry in entries.values():
        entry.chunks[:] = [chunk for chunk in entry.chunks if chunk.file == file.name]
    load = _loader(folder, entries, unpickler)
    held = {name: [load(chunk) for chunk in entry.chunks] for name, entry in entries.items() if entry.chunks}
    return unpickler.checkpoint({name: each[0] if len(each) == 1 else each for name, each in held.items()})


def _read_tables(folder: Source, unpickler: Unpickler) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for table in _table_names(folder):
        with about(table):
            _add_entries(unpickler.load(_core.Cursor(folder.member(table).span)).data(), entries)
    return entries


def _loader(folder: Source, entries: dict[str, _Entry], unpickler: Unpickler) -> Callable[[_Chunk], Any]:
    """A function that gives the value in any chunk of the entries."""
    spans = cache(folder.raw_member)
    unpacked = _unpack(
        folder, spans, [c for entry in entries.values() for c in entry.chunks if c.is_compressed]
    )

    @cache
    def safetensors_at(file: str, offset: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        text, tensors = _core.read_safetensors(spans(file).slice(offset, spans(file).size - offset), Tensor)
        return parse_json(parse_json(text, file)[PLACES], file), tensors

    def load(chunk: _Chunk) -> Any:
        # With serialization_format=SAFETENSORS, a file's tensors all have the offset of one header.
        if not chunk.is_compressed and spans(chunk.file).read(chunk.offset + 8, 2) == b'{"':
            places, tensors = safetensors_at(chunk.file, chunk.offset)
            if tuple(places[chunk.name]["saved_offsets"]) != chunk.start:
                raise InputError(f"{chunk.file} lacks its chunk at {list(chunk.start)}")
            return tensors[chunk.name]
        span = unpacked.get(chunk) or spans(chunk.file).slice(chunk.offset, chunk.length)
        return ArchiveReader(Archive(folder, span), unpickler).load("data")

    return load


def _table_names(folder: Source) -> list[str]:
    if folder.has(_TABLE):
        return [_TABLE]
    tables = {int(match[1]): match[0] for match in map(_RANK_TABLE.fullmatch, folder.members) if match}
    if not tables:
        raise InputError(
            f"its {_TABLE} is missing: the save did not finish, or a copy left out the hidden file"
        )
    last = max(*tables, *(int(match[1]) for match in map(_DATA.fullmatch, folder.members) if match), 0)
    if (missing := next((rank for rank in range(last + 1) if rank not in tables), None)) is not None:
        raise InputError(f"rank {missing} is missing: there is no __{missing}.metadata")
    return [tables[rank] for rank in sorted(tables)]


def _add_entries(table: dict[str, Any], entries: dict[str, _Entry]) -> None:
    paths = table.get("planner_data") or {}
    for name, description in table["state_dict_metadata"].items():
        is_tensor = description.class_name.endswith("TensorStorageMetadata")
        shape = tuple(description.data()["size"]) if is_tensor else None
        if entries.setdefault(name, _Entry(shape, paths.get(name, (name,)), [])).shape != shape:
            raise InputError(
                f"the ranks disagree on the shape of {name!r}: {entries[name].shape} and {shape}"
            )
    for index, place in table["storage_data"].items():
        index, place = index.data(), place.data()
        encodings = [text.partition(".0")[0] for text in place.get("transform_descriptors") or ()]
        if encodings not in ([], ["stream.zstd/1"]):
            raise InputError(f"its data is encoded as {listing(encodings)}, and only zstd is known")
        where = place["relative_path"], place["offset"], place["length"]
        name, start = index["fqn"], tuple(index.get("offset") or ())
        entries[name].chunks.append(_Chunk(name, start, *where, bool(encodings)))


def _unpack(
    folder: Source, spans: Callable[[str], _core.Span], chunks: list[_Chunk]
) -> dict[_Chunk, _core.Span]:
    """Decompress chunks into one temporary file, since there may be more of them than files can be open."""
    if not chunks:
        return {}
    from tensorferry.files.unpacking import unpack_into

    places = {}
    with Spool(folder.location, compressed_size=sum(chunk.length for chunk in chunks)) as spool:
        for chunk in chunks:
            start = spool.size
            unpack_into(spool, spans(chunk.file).slice(chunk.offset, chunk.length), "zstd", chunk.file)
            places[chunk] = start, spool.size - start
        folder.inputs.size += spool.size
        unpacked = spool.finish()
    return {chunk: unpacked.slice(*place) for chunk, place in places.items()}


def _value(entry: _Entry, load: Callable[[_Chunk], Any]) -> Any:
    if not entry.chunks:
        raise InputError("the metadata places it in no file")
    if entry.shape is None:
        return load(entry.chunks[0])
    pieces = Pieces(entry.shape)
    for chunk in entry.chunks:
        piece = load(chunk)
        if not isinstance(piece, Tensor):
            raise InputError(f"its chunk in {chunk.file} is no plain tensor")
        pieces.add(piece, chunk.start, chunk.file)
    return pieces.assemble()


def _put(node: Any, path: Sequence[str | int], value: Any) -> None:
    """Place a value in the tree. Keys were all turned into strings, so a number is a place in a list."""
    for key, following in zip(path, [*path[1:], None], strict=True):
        if isinstance(node, list) and isinstance(key, int):
            _core.Limit("objects").check(key, "a list")
            node += [None] * (key + 1 - len(node))
        present = node[int(key)] if isinstance(node, list) else node.get(key)
        if following is None:
            node[key] = value
        elif present is None:
            node[key] = [] if isinstance(following, int) else {}
        node = node[key]
