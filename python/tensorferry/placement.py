"""Which files a target stands for, and in which format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from tensorferry import _core, formats
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.shards import DEFAULT_NAMES, INDEX, index_plan
from tensorferry.errors import UsageError
from tensorferry.files.names import is_command, split_compression, split_specifier
from tensorferry.tensor import Tensor


def _parse_size(size: int | str) -> int:
    """Bytes, or a number with a unit: 5GB is 5 * 10^9 and 5GiB is 5 * 2^30."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if match:
        number, unit, binary = match.groups()
        if count := int(float(number) * (1024 if binary else 1000) ** (" KMGT".index(unit or " "))):
            return count
    raise UsageError(f"--max-shard-size must be a size like 5GB, 500MiB or 1000000, not {size!r}")


def _file_of(target: str, to: str | None) -> str:
    """Kaldi's users write targets as its programs take them."""
    words, file = split_specifier(target)
    if is_command(file):
        raise UsageError(
            f"{file!r} is a shell command, and tensorferry runs none; write to '-' and pipe that"
        )
    if "scp" in words:
        raise UsageError("tensorferry writes no scp files; write an archive, and index it with copy-feats")
    if words and to is not None and formats.named(to) != formats.for_name(target):
        raise UsageError(f"{target} and --to {to} name different formats")
    return file


class Placement:
    """The format and the file names that a target, --to and --max-shard-size come to."""

    def __init__(self, target: str, to: str | None, max_shard_size: int | str | None) -> None:
        self._limit = None if max_shard_size is None else _parse_size(max_shard_size)
        named = target.removesuffix(INDEX) if self._limit else target
        self.file, by_name = _file_of(named, to), formats.for_name(named)
        is_folder = target.endswith("/") or os.path.isdir(target) or bool(self._limit and not by_name)
        if not (to or is_folder or by_name):
            choices = ", ".join(format.name for format in formats.FORMATS)
            raise UsageError(
                f"cannot tell the format of {target!r} from its name; pass --to with one of {choices}"
            )
        self.format = by_name if by_name and not (to or is_folder) else formats.named(to or "safetensors")
        self.owns_shards = is_folder or self._limit is not None
        if self.owns_shards and (self.format.name not in DEFAULT_NAMES or self.file == "-"):
            raise UsageError(
                f"only safetensors and torch files go into a folder or shards; name a single {self.format.name} file"
            )
        if is_folder:
            self.file = os.path.join(target, DEFAULT_NAMES[self.format.name])
        _, self.compression = split_compression(self.file)
        if self.compression and self._limit:
            raise UsageError(f"shards cannot be compressed; leave out {self.compression} or --max-shard-size")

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
        return {**plans, self.file + INDEX: index_plan(checkpoint, places)}

    def earlier_files(self, names: Iterable[str]) -> list[str]:
        """Those of a folder's files that another run with this target could have written."""
        folder, name = os.path.split(self.file)
        stem, suffix = map(re.escape, os.path.splitext(name))
        ours = re.compile(rf"{stem}(-\d{{5}}-of-\d{{5}}{suffix}|{suffix}({re.escape(INDEX)})?)")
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
