"""Checkpoints in several files with a JSON index."""

from __future__ import annotations

import re
from collections.abc import Callable

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint import description as document
from tensorferry.checkpoint.components import Component
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source
from tensorferry.files.text import json_text, read_json

INDEX = ".index.json"


def index_name(file: str) -> str:
    """The name of the index for the shards of `file`. A variant's name goes last, as transformers expects."""
    variant = re.fullmatch(r"((?:.*/)?(?:\w+_)?model)\.(\w+)(\.\w+)", file)
    return f"{variant[1]}{variant[3]}.index.{variant[2]}.json" if variant else file + INDEX


def sharded_file(index: str) -> str:
    """The inverse of `index_name`. Any other name stays as it is."""
    variant = re.fullmatch(r"(.*)(\.\w+)\.index(\.\w+)\.json", index)
    return variant[1] + variant[3] + variant[2] if variant else index.removesuffix(INDEX)


def is_index(source: Source) -> bool:
    """Whether a file is an index of shards, by its content or else by its name."""
    is_json = source.text_head.startswith(b"{") or source.head.startswith((b"\xff\xfe{", b"\xfe\xff\0{"))
    return is_json and bool(
        re.match(rb'\{\s*"(metadata|weight_map)"\s*:\s*\{', source.text_head)
        or re.search(r"\.index(\.\w+)?\.json$", source.name)
    )


def read(index: Source, read_shard: Callable[[Source], Checkpoint]) -> Checkpoint:
    content = read_json(index)
    places = content.get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
        raise InputError(
            f"{index.location}: a shard index needs a weight_map from tensor names to file names"
        )
    shards = {}
    for file in dict.fromkeys(places.values()):
        source = index.sibling(file)
        if source is None:
            raise InputError(f"{index.location}: the shard {file!r} is missing")
        shards[file] = read_shard(source)
    places = _with_components(places, shards)
    # An index of Flax's shards joins the keys of a name with slashes.
    places = {name if name in shards[file] else name.replace("/", "."): file for name, file in places.items()}
    for file, shard in shards.items():
        if strays := [name for name in shard if places.get(name) != file]:
            raise InputError(
                f"{index.location}: it does not place these tensors in {file!r}: {listing(strays)}"
            )
    if missing := [name for name, file in places.items() if name not in shards[file]]:
        raise InputError(
            f"{index.location}: these tensors are not in the shards that it names: {listing(missing)}"
        )

    parts = {name: Part.of(shards[file], name) for name, file in places.items()}
    whole = derive(list(shards.values()), parts, network=None) if shards else Checkpoint({})
    whole.metadata = {key: text for shard in shards.values() for key, text in shard.metadata.items()}
    return document.restore(whole, (content.get("metadata") or {}).get(document.KEY))


def _with_components(places: dict[str, str], shards: dict[str, Checkpoint]) -> dict[str, str]:
    """The weight map with each tensor subclass replaced by the tensors that it was read as."""
    names: dict[tuple[str, str], list[str]] = {}
    for file, shard in shards.items():
        for name, tensor in shard.items():
            if isinstance(tensor, Component):
                names.setdefault((name.removesuffix(f".{tensor.role}"), file), []).append(name)
    return {name: file for whole, file in places.items() for name in names.get((whole, file), [whole])}


def index_plan(checkpoint: Checkpoint, places: dict[str, str]) -> _core.Plan:
    """`places` has the name of each tensor's shard."""
    metadata: dict[str, object] = {"total_size": sum(tensor.nbytes for tensor in checkpoint.values())}
    if description := document.describe(checkpoint, flat=True):
        metadata[document.KEY] = description
    plan = _core.Plan()
    plan.add_bytes(json_text({"metadata": metadata, "weight_map": places}, indent=2).encode() + b"\n")
    return plan
