"""Which files a target stands for, and in which format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Reversible

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.shards import INDEX, index_name, index_plan, sharded_file
from tensorferry.errors import UsageError
from tensorferry.files.names import (
    COMPRESSIONS,
    UNWRITTEN_COMPRESSIONS,
    is_command,
    split_compression,
)
from tensorferry.formats import registry
from tensorferry.plugin.registry import writer_of
from tensorferry.plugin.target import Target
from tensorferry.tensors.tensor import Tensor


def _parse_size(size: int | str) -> int:
    """Bytes, or a number with a unit: 5GB is 5 * 10^9 and 5GiB is 5 * 2^30."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if match:
        number, unit, binary = match.groups()
        if count := int(float(number) * (1024 if binary else 1000) ** (" KMGT".index(unit or " "))):
            return count
    raise UsageError(f"--max-shard-size must be a size like 5GB, 500MiB or 1000000, not {size!r}")


def _files_of(target: str, to: str | None) -> tuple[str, str | None]:
    """The file that a target names, and any index that goes with it."""
    specifier = registry.specifier(target, is_target=True)
    for file in filter(is_command, specifier.files):
        raise UsageError(
            f"{file!r} is a shell command, and tensorferry runs none; write to '-' and pipe that"
        )
    if specifier.format and to is not None and registry.named(to).name != specifier.format:
        raise UsageError(f"{target} and --to {to} name different formats")
    return specifier.file, specifier.files[1] if len(specifier.files) > 1 else None


class TargetFiles:
    """The format and the file names that a target, --to and --max-shard-size come to."""

    def __init__(
        self, target: str, to: str | None, max_shard_size: int | str | None, stem: str | None = None
    ) -> None:
        self._limit = None if max_shard_size is None else _parse_size(max_shard_size)
        named = sharded_file(target) if self._limit else target
        self.file, self.index = _files_of(named, to)
        by_name = registry.for_name(named)
        is_folder = target.endswith("/") or os.path.isdir(target) or bool(self._limit and not by_name)
        if not (to or is_folder or by_name):
            choices = ", ".join(format.name for format in registry.formats() if format.writer)
            raise UsageError(
                f"cannot tell the format of {target!r} from its name; pass --to with one of {choices}"
            )
        self.format = (
            registry.named(to) if to else by_name if by_name and not is_folder else registry.for_folders()
        )
        self._writer = writer_of(self.format)
        self.is_folder = is_folder
        self.owns_shards = is_folder or self._limit is not None
        if self.owns_shards and (not self.format.file_name or self.file == "-"):
            able = " and ".join(format.name for format in registry.formats() if format.file_name)
            raise UsageError(
                f"only {able} files go into a folder or shards; name a single {self.format.name} file"
            )
        if is_folder:
            usual, suffix = os.path.splitext(self.format.file_name or "")
            self.file = os.path.join(target, (stem or usual) + suffix)
        self.compressed = [file for file in (self.file, self.index) if file and split_compression(file)[1]]
        if self.file.lower().endswith(UNWRITTEN_COMPRESSIONS):
            raise UsageError(
                f"cannot pack {self.file} as its name says; use one of {', '.join(COMPRESSIONS)}"
            )
        if (ending := split_compression(self.file)[1]) and self._limit:
            raise UsageError(f"shards cannot be compressed; leave out {ending} or --max-shard-size")

    def lay_out(self, checkpoint: Checkpoint, target: Target) -> dict[str, _core.Plan]:
        """A plan for each file."""
        groups = self._group(checkpoint)
        if len(groups) < 2:
            return self._plans(checkpoint, target, self.file)
        stem, suffix = os.path.splitext(self.file)
        plans: dict[str, _core.Plan] = {}
        places: dict[str, str] = {}
        for number, group in enumerate(groups, 1):
            file = f"{stem}-{number:05d}-of-{len(groups):05d}{suffix}"
            plans |= self._plans(Checkpoint(group, metadata=checkpoint.metadata), target, file)
            places.update(dict.fromkeys(group, os.path.basename(file)))
        return {**plans, index_name(self.file): index_plan(checkpoint, places)}

    def file_to_open(self, plans: Reversible[str]) -> str:
        """Which of the files that `lay_out` gave stands for the checkpoint."""
        return self.file if self.index else next(reversed(plans))

    def earlier_files(self, names: Iterable[str]) -> list[str]:
        """Those of a folder's files that another run with this target could have written."""
        folder, name = os.path.split(self.file)
        stem, suffix = map(re.escape, os.path.splitext(name))
        shard = re.compile(rf"{stem}-\d{{5}}-of-\d{{5}}{suffix}")
        others = (name, name + INDEX, index_name(name))
        return [
            os.path.join(folder, found)
            for found in sorted(names)
            if found in others or shard.fullmatch(found)
        ]

    def _plans(self, checkpoint: Checkpoint, target: Target, file: str) -> dict[str, _core.Plan]:
        target.location, target.index = file, self.index
        plans = self._writer.write(checkpoint, target)
        return {file: plans} if isinstance(plans, _core.Plan) else dict(plans)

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
