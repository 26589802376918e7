"""What the trainers' readers share: finding the ranks' files, and reading them one at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import Companions
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.plugin.contract import Opener
from tensorferry.tensors.pieces import join_in_order
from tensorferry.tensors.tensor import Tensor

# For each pattern that ends a name: the axis on which the ranks cut such a tensor, or None if each has it whole.
Cuts = Mapping[str, int | None]


class RankFiles:
    """A folder of ranks' files. Nothing is kept of a file but the tensors that its reader takes."""

    def __init__(self, folder: Source, open_file: Opener) -> None:
        self.folder = folder
        self._open_file = open_file
        self._globals: dict[str, None] = {}

    def numbered(self, pattern: str) -> dict[int, str]:
        """The files that match, by the rank in the pattern's first group."""
        files: dict[int, str] = {}
        for match in matching(self.folder, pattern):
            if files.setdefault(int(match[1]), match[0]) != match[0]:
                raise InputError(
                    f"{files[int(match[1])]} and {match[0]} are both the file of rank {match[1]}"
                )
        return dict(sorted(files.items()))

    def open(self, name: str) -> Checkpoint:
        checkpoint = self._open_file(self.folder.member(name))
        self._globals.update(dict.fromkeys(checkpoint.provenance.globals))
        return checkpoint

    def load(self, name: str, *keys: str) -> dict[str, Any]:
        """The dict in a file, which must have the given keys."""
        tree = self.open(name).tree
        if not isinstance(tree, dict) or not tree.keys() >= set(keys):
            raise InputError(f"{name} should hold a dict{f' with {listing(keys)}' if keys else ''}")
        return tree

    def checkpoint(
        self, tree: Any, dropped: Mapping[str, str] | None = None, settings: Mapping[str, Any] | None = None
    ) -> Checkpoint:
        """The whole model. `settings` are the sizes and options that the files record."""
        checkpoint = Checkpoint(tree, dropped=dropped)
        checkpoint.companions = Companions(settings=settings)
        checkpoint.provenance.globals = list(self._globals)
        return checkpoint


def matching(folder: Source, pattern: str) -> list[re.Match[str]]:
    """A match for each of the folder's files whose whole name matches."""
    return list(filter(None, map(re.compile(pattern).fullmatch, folder.members)))


def check_ranks(present: Collection[int], count: int, pattern: str) -> None:
    """Insist on a file for each of `count` ranks. `pattern` is a file's name, with {} for the rank."""
    # Of all that are missing, these are enough to show, whatever count a file claims.
    if missing := [rank for rank in range(min(count, len(present) + 8)) if rank not in present]:
        raise InputError(
            f"it was saved by {count} ranks, but rank {missing[0]} is missing: "
            f"there is no {listing(map(pattern.format, missing))}"
        )
    if extra := [rank for rank in present if rank >= count]:
        raise InputError(
            f"it was saved by {count} ranks, but also has {listing(map(pattern.format, extra))}; "
            "remove the files of other runs"
        )


def join_by_name(
    ranks: Mapping[str, Mapping[str, Tensor]], cuts: Cuts, sections: Mapping[str, int] | None = None
) -> dict[str, Tensor]:
    """Join the ranks of a tensor-parallel model, whose files do not record how they were cut.

    `ranks` has the tensors of each file in order. `sections` says of a fused tensor how many it consists of.
    """
    (first_file, first), *others = ranks.items()
    if not others:
        return dict(first)
    for file, tensors in others:
        if unlike := sorted(first.keys() ^ tensors.keys()):
            raise InputError(f"only one of {first_file} and {file} has {listing(unlike)}")
    rules = {name: _first_match(name, list(cuts)) for name in first}
    if unknown := [name for name, rule in rules.items() if not rule]:
        raise InputError(
            f"its files do not record how their tensors were cut, and that is not known for {listing(unknown)}"
        )
    whole = {}
    for name, rule in rules.items():
        with about(f"tensor {name!r}"):
            parts = ((file, tensors[name]) for file, tensors in ranks.items())
            whole[name] = join_in_order(parts, cuts[rule], (sections or {}).get(name, 1))
    return whole


def _first_match(name: str, patterns: Sequence[str]) -> str:
    return next((pattern for pattern in patterns if re.search(rf"(^|\.)({pattern})$", name)), "")
