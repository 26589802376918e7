"""The safetensors files that torch.distributed.checkpoint writes for each rank.

No file has the whole shapes or the number of ranks, and a rank writes no file for a group of tensors of which it
has only replicas. So a missing file shows only in how the others were cut, or in the model's own sizes.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import Companions
from tensorferry.containers import model_shapes
from tensorferry.containers.distributed_checkpoint import PLACES
from tensorferry.errors import InputError, about, problem_list
from tensorferry.files.source import Source
from tensorferry.files.text import parse_json
from tensorferry.formats.trainers.ranks import RankFiles, matching
from tensorferry.plugin.contract import CompoundReader, Opener
from tensorferry.tensors.pieces import Pieces
from tensorferry.tensors.tensor import Tensor

_FILE = r"shard-(\d+)-model-(\d+)-of-(\d+)\.safetensors"


def recognise(folder: Source) -> bool:
    return bool(matching(folder, _FILE))


def read(folder: Source, open_file: Opener) -> Checkpoint:
    files, matches = RankFiles(folder, open_file), sorted(matching(folder, _FILE), key=lambda m: int(m[1]))
    ranks = int(matches[-1][1])
    _check_numbers(matches, ranks)
    pieces: dict[str, Pieces] = {}
    lengths: dict[str, list[int]] = {}  # of each tensor's pieces, by rank
    groups: dict[str, int] = {}
    for match in matches:
        file, stored = match[0], files.open(match[0])
        places = parse_json(stored.metadata.get(PLACES, "{}"), f"{file}: {PLACES}")
        for name, tensor in stored.items():
            with about(f"tensor {name!r}"):
                if name not in places:
                    raise InputError(f"{file} does not record where its piece belongs")
                pieces.setdefault(name, Pieces()).add(tensor, places[name]["saved_offsets"], file)
            lengths.setdefault(name, []).append(tensor.shape[0] if tensor.ndim else 1)
            groups[name] = int(match[2])
    whole = {}
    for name in list(pieces):
        with about(f"tensor {name!r}"):
            whole[name] = pieces.pop(name).assemble()

    checkpoint = files.checkpoint(whole)
    config = Companions().found_in(folder, come_along=False).config
    if problems := model_shapes.mismatches(checkpoint, config):
        raise problem_list(
            f"the files after shard-{ranks:05} may be missing, for its shapes do not fit", problems, 5
        )
    _check_piece_counts(matches, {name: len(each) for name, each in lengths.items()}, groups)
    is_every_file_there = len(matches) == ranks * int(matches[0][3])
    if not (is_every_file_there and _rules_out_more_ranks(checkpoint, lengths, ranks)):
        checkpoint.warn(
            f"its files do not record the number of ranks; it is whole only if there were {ranks}, "
            f"which wrote {len(matches)} files"
        )
    return checkpoint


def piece_of(file: Source, checkpoint: Checkpoint) -> Source | None:
    """A writer that is not distributed adds the same key to whole tensors."""
    is_whole = file.name.startswith("model-")
    return None if is_whole else file.parent


def _check_numbers(files: Sequence[re.Match[str]], ranks: int) -> None:
    """Insist on a file of each rank and of each group of tensors."""
    count, *others = sorted({int(file[3]) for file in files})
    if others:
        raise InputError(f"it has the files of several runs, with {[count, *others]} groups of tensors")
    if group := _first_absent(files, 2, count):
        raise InputError(f"every rank's shard-*-model-{group:05}-of-{count:05}.safetensors is missing")
    if shard := _first_absent(files, 1, ranks):
        raise InputError(f"rank {shard - 1} is missing: there is no shard-{shard:05}-model-*.safetensors")


def _first_absent(files: Sequence[re.Match[str]], field: int, last: int) -> int | None:
    present = {int(file[field]) for file in files}
    return next((number for number in range(1, last + 1) if number not in present), None)


def _check_piece_counts(
    files: Sequence[re.Match[str]], counts: Mapping[str, int], groups: Mapping[str, int]
) -> None:
    """A mesh cuts a tensor into a number of pieces that divides the number of ranks."""
    ranks, most = int(files[-1][1]), max(counts.values(), default=1)
    if ranks % most:
        raise InputError(
            f"the files after shard-{ranks:05} are missing: {ranks} ranks cannot share tensors in {most} pieces"
        )
    for group in {groups[name] for name, count in counts.items() if count == most - 1 == ranks - 1}:
        if shard := _first_absent([file for file in files if int(file[2]) == group], 1, ranks):
            raise InputError(f"shard-{shard:05}-model-{group:05}-of-{files[0][3]}.safetensors is missing")


def _rules_out_more_ranks(
    tensors: Mapping[str, Tensor], lengths: Mapping[str, list[int]], ranks: int
) -> bool:
    """Whether a tensor is known to have all its rows, and one more rank would have cut it elsewhere."""
    checked = model_shapes.checked_vectors(tensors)
    return any(
        len(each) == ranks
        and (name in checked or each[-1] < each[0])
        and each[0] > -(-sum(each) // (ranks + 1))
        and sum(each) == tensors[name].shape[0]
        for name, each in lengths.items()
    )


READER = CompoundReader(recognise, read, piece_of=piece_of)
