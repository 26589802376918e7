"""Checkpoints in several files with a JSON index, and where in general a target's files go."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable

from tensorferry import _core, document, formats
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, listing
from tensorferry.files.source import Source
from tensorferry.files.text import read_json
from tensorferry.tensor import Tensor

DEFAULT_NAMES = {"safetensors": "model.safetensors", "torch": "pytorch_model.bin"}
_INDEX = ".index.json"


def find_index(source: Source) -> Source | None:
    """The source itself if it is an index, or the index of a folder."""
    if not source.is_folder:
        is_json = source.text_head.startswith(b"{") or source.head.startswith((b"\xff\xfe{", b"\xfe\xff\0{"))
        keyed = re.match(rb'\{\s*"(metadata|weight_map)"\s*:\s*\{', source.text_head)
        return source if keyed or (is_json and source.name.endswith(_INDEX)) else None
    indexes = [name for name in source.members if name.endswith(_INDEX) and "/" not in name]
    if len(indexes) > 1:
        usual = [name + _INDEX for name in DEFAULT_NAMES.values() if name + _INDEX in indexes]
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


def parse_size(size: int | str) -> int:
    """Bytes, or a number with a unit: 5GB is 5 * 10^9 and 5GiB is 5 * 2^30."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if match:
        number, unit, binary = match.groups()
        if count := int(float(number) * (1024 if binary else 1000) ** (" KMGT".index(unit or " "))):
            return count
    raise UsageError(f"--max-shard-size must be a size like 5GB, 500MiB or 1000000, not {size!r}")


class Placement:
    """The format and the file names that a target, --to and --max-shard-size come to."""

    def __init__(self, target: str, to: str | None, max_shard_size: int | str | None) -> None:
        self._limit = None if max_shard_size is None else parse_size(max_shard_size)
        self.file = target.removesuffix(_INDEX) if self._limit else target
        by_suffix = formats.for_suffix(self.file)
        is_folder = target.endswith("/") or os.path.isdir(target) or bool(self._limit and not by_suffix)
        if not (to or is_folder or by_suffix):
            choices = ", ".join(format.name for format in formats.FORMATS)
            raise UsageError(
                f"cannot tell the format of {target!r} from its name; pass --to with one of {choices}"
            )
        self.format = by_suffix if by_suffix and not (to or is_folder) else formats.named(to or "safetensors")
        self.owns_shards = is_folder or self._limit is not None
        if self.owns_shards and (self.format.name not in DEFAULT_NAMES or target == "-"):
            raise UsageError(
                f"only safetensors and torch files go into a folder or shards; name a single {self.format.name} file"
            )
        if is_folder:
            self.file = os.path.join(target, DEFAULT_NAMES[self.format.name])

    def lay_out(self, checkpoint: Checkpoint, target: formats.Target) -> dict[str, _core.Plan]:
        """A plan for each file. The last is the one to open."""
        write = self.format.module.write
        groups = self._group(checkpoint)
        if len(groups) < 2:
            return {self.file: write(checkpoint, target)}
        stem, suffix = os.path.splitext(self.file)
        plans, places = {}, {}
        for number, group in enumerate(groups, 1):
            file = f"{stem}-{number:05d}-of-{len(groups):05d}{suffix}"
            plans[file] = write(Checkpoint(group, metadata=checkpoint.metadata), target)
            places.update(dict.fromkeys(group, os.path.basename(file)))
        metadata: dict[str, object] = {"total_size": sum(tensor.nbytes for tensor in checkpoint.values())}
        if description := document.describe(checkpoint, flat=True):
            metadata[document.KEY] = description
        index = plans[self.file + _INDEX] = _core.Plan()
        index.add_bytes(json.dumps({"metadata": metadata, "weight_map": places}, indent=2).encode() + b"\n")
        return plans

    def earlier_files(self, names: Iterable[str]) -> list[str]:
        """Those of a folder's files that another run with this target could have written."""
        folder, name = os.path.split(self.file)
        stem, suffix = map(re.escape, os.path.splitext(name))
        ours = re.compile(rf"{stem}(-\d{{5}}-of-\d{{5}}{suffix}|{suffix}({re.escape(_INDEX)})?)")
        return [os.path.join(folder, found) for found in sorted(names) if ours.fullmatch(found)]

    def _group(self, checkpoint: Checkpoint) -> list[dict[str, Tensor]]:
        groups: list[dict[str, Tensor]] = []
        room = -1
        for name, tensor in checkpoint.items() if self._limit else ():
            if tensor.nbytes > room:
                groups.append({})
                room = self._limit or 0
            groups[-1][name] = tensor
            room -= tensor.nbytes
        return groups
