"""Checkpoints in several files with a JSON index."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from tensorferry import _core, document
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source
from tensorferry.files.text import read_json

DEFAULT_NAMES = {"safetensors": "model.safetensors", "torch": "pytorch_model.bin"}
INDEX = ".index.json"


def find_index(source: Source) -> Source | None:
    """The source itself if it is an index, or the index of a folder."""
    if not source.is_folder:
        is_json = source.text_head.startswith(b"{") or source.head.startswith((b"\xff\xfe{", b"\xfe\xff\0{"))
        keyed = re.match(rb'\{\s*"(metadata|weight_map)"\s*:\s*\{', source.text_head)
        return source if keyed or (is_json and source.name.endswith(INDEX)) else None
    indexes = [name for name in source.members if name.endswith(INDEX) and "/" not in name]
    if len(indexes) > 1:
        usual = [name + INDEX for name in DEFAULT_NAMES.values() if name + INDEX in indexes]
        indexes = usual[:1] or indexes
    if len(indexes) > 1:
        raise InputError(f"it has several shard indexes; name one of {listing(indexes)}")
    return source.member(indexes[0]) if indexes else None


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
        if strays := [name for name in shards[file] if places.get(name) != file]:
            raise InputError(
                f"{source.location}: the index does not place these tensors here: {listing(strays)}"
            )
    if missing := [name for name, file in places.items() if name not in shards[file]]:
        raise InputError(
            f"{index.location}: these tensors are not in the shards that it names: {listing(missing)}"
        )

    whole = Checkpoint({name: shards[file][name] for name, file in places.items()}, format="safetensors")
    for shard in shards.values():
        whole.format = shard.format
        whole.metadata.update(shard.metadata)
        whole.layers.update(shard.layers)
        whole.dropped.update(shard.dropped)
        whole.warnings += shard.warnings
        whole._globals += shard._globals
    return document.restore(whole, (content.get("metadata") or {}).get(document.KEY))


def index_plan(checkpoint: Checkpoint, places: dict[str, str]) -> _core.Plan:
    """`places` has the name of each tensor's shard."""
    metadata: dict[str, object] = {"total_size": sum(tensor.nbytes for tensor in checkpoint.values())}
    if description := document.describe(checkpoint, flat=True):
        metadata[document.KEY] = description
    plan = _core.Plan()
    plan.add_bytes(json.dumps({"metadata": metadata, "weight_map": places}, indent=2).encode() + b"\n")
    return plan
