"""Meta's Llama releases: a consolidated.NN.pth for each tensor-parallel rank, and params.json."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import read_json_object
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.formats.trainers.ranks import Cuts, RankFiles, check_ranks, join_by_name, matching
from tensorferry.plugin.contract import CompoundReader, Opener
from tensorferry.tensors.tensor import Tensor

_FILE = r"consolidated\.(\d+)\.pth"
_EMBEDDING, _QUERY = "tok_embeddings.weight", "layers.0.attention.wq.weight"
_CUTS: Cuts = {
    r"^layers\.\d+\.(attention\.w[qkv]|feed_forward\.w[13])\.weight|^output\.weight": 0,
    r"^layers\.\d+\.(attention\.wo|feed_forward\.w2)\.weight": 1,
    r"(attention_|ffn_)?norm\.weight|rope\.freqs": None,
}


def recognise(folder: Source) -> bool:
    return bool(matching(folder, _FILE))


def read(folder: Source, open_file: Opener) -> Checkpoint:
    files = RankFiles(folder, open_file)
    names = files.numbered(_FILE)
    ranks = {name: files.open(name) for name in names.values()}
    first = next(iter(ranks.values()))
    check_ranks(names, _rank_count(first, folder) or max(names) + 1, "consolidated.{:02}.pth")
    if len(ranks) == 1:
        first.format = None
        return first
    # Llama 2 cuts its embedding by width, and Llama 3 by words.
    is_narrow = (
        _EMBEDDING in first and _QUERY in first and first[_EMBEDDING].shape[1:] != first[_QUERY].shape[1:]
    )
    return files.checkpoint(join_by_name(ranks, {**_CUTS, _EMBEDDING: int(is_narrow)}))


def piece_of(file: Source, checkpoint: Checkpoint) -> Source | None:
    folder = file.parent
    return folder if folder and (_rank_count(checkpoint, folder) or 1) > 1 else None


def _rank_count(rank: Mapping[str, Tensor], folder: Source) -> int | None:
    """No file states it, but the ranks' queries must add up to all the heads."""
    if _QUERY not in rank or rank[_QUERY].ndim != 2:
        return None
    rows, width = rank[_QUERY].shape
    params = read_json_object(folder.member("params.json")) if folder.has("params.json") else {}
    total: int = params["n_heads"] * params["head_dim"] if params.get("head_dim") else width
    if not rows or total % rows:
        raise InputError(f"{_QUERY} has {rows} rows in a rank, which is no equal share of {total}")
    return total // rows


READER = CompoundReader(recognise, read, piece_of=piece_of)
