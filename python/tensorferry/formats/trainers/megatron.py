"""Megatron's checkpoints: a distributed checkpoint (torch_dist), or the older folder for each rank."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import product
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import Companions, read_json_object
from tensorferry.containers import distributed_checkpoint
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source
from tensorferry.files.text import read_text
from tensorferry.formats.trainers.ranks import Cuts, RankFiles, join_by_name, matching
from tensorferry.plugin.contract import CompoundReader, Opener
from tensorferry.tensors.tensor import Tensor, same_values

_TRACKER = "latest_checkpointed_iteration.txt"
_RANK_FILE = r"(mp_rank_\d+(?:_\d+)*)/model_(?:optim_)?rng\.pt"
_LAYER = re.compile(r"(?<=\.layers\.)\d+(?=\.)")
# Older models have the second name of each pair.
_FIRST_LINEAR = {"linear_fc1": "linear_fc2", "dense_h_to_4h": "dense_4h_to_h"}
_SECOND_LINEARS = r"(self_)?attention\.(linear_proj|dense)|mlp\.(linear_fc2|dense_4h_to_h)"
_CUTS: Cuts = {
    r"(word_embeddings(_for_head)?|output_layer|linear_qkv|query_key_value)\.(weight|bias)": 0,
    r"mlp\.(linear_fc1|dense_h_to_4h)\.(weight|bias)": 0,
    rf"({_SECOND_LINEARS})\.weight": 1,
    rf"({_SECOND_LINEARS})\.bias": None,
    r"\w*norm[._](weight|bias)|(position|tokentype)_embeddings\.weight|inv_freq": None,
}
_TIED_COPIES = ("output_layer.weight", "word_embeddings_for_head.weight")


def recognise(folder: Source) -> bool:
    if folder.has(_TRACKER) and matching(folder, r"(iter_\d+|release)/.*"):
        return True
    is_distributed = (
        folder.has("metadata.json") and b'"sharded_backend"' in folder.member("metadata.json").head
    )
    return is_distributed or bool(matching(folder, _RANK_FILE))


def read(folder: Source, open_file: Opener) -> Checkpoint:
    files = RankFiles(_latest_iteration(folder), open_file)
    if ranks := {match[1]: match[0] for match in matching(files.folder, _RANK_FILE)}:
        return _read_ranks(files, ranks)
    if files.folder.has("metadata.json"):
        backend = read_json_object(files.folder.member("metadata.json")).get("sharded_backend")
        if backend != "torch_dist":
            raise InputError(
                f"it was saved with Megatron's backend {backend!r}, and only torch_dist is known"
            )
    elif not files.folder.has(".metadata"):
        raise InputError(f"{files.folder.location} has neither a .metadata nor mp_rank_* folders")
    checkpoint = distributed_checkpoint.read(files.folder, _is_weight)
    if files.folder.has("common.pt"):
        checkpoint.companions = Companions(settings=_settings(files.load("common.pt")))
    return checkpoint


def _is_weight(name: str, is_tensor: bool = True) -> bool:
    return (
        is_tensor
        and not name.startswith(("optimizer.", "chained_", "rng_state"))
        and "_extra_state" not in name
    )


def piece_of(file: Source, checkpoint: Checkpoint) -> Source | None:
    folder = file.parent
    if folder and file.name.endswith("common.pt"):
        return folder if recognise(folder) else None
    return folder.parent if folder else None


def _latest_iteration(folder: Source) -> Source:
    if not folder.has(_TRACKER):
        return folder
    latest = read_text(folder.member(_TRACKER)).strip()
    name = f"iter_{int(latest):07}" if latest.isdecimal() else latest
    if not any(member.startswith(name + "/") for member in folder.members):
        raise InputError(
            f"its {_TRACKER} names the folder {name!r}, which is missing; name an iteration's folder"
        )
    return folder.subfolder(name)


def _settings(state: Mapping[str, Any]) -> dict[str, Any]:
    """The training script's arguments, and the version of the layout."""
    args = dict(state.get("args") or {})
    if args.get("group_query_attention") is False:  # The number of groups is then an unused default.
        args["num_query_groups"] = args.get("num_attention_heads")
    return args | {key: state[key] for key in ("checkpoint_version",) if key in state}


def _read_ranks(files: RankFiles, present: Mapping[str, str]) -> Checkpoint:
    settings = {"checkpoint_version": 0, **_settings(files.load(next(iter(present.values())), "args"))}
    stages = _rank_files(present, settings)
    dropped: dict[str, str] = {}
    # With virtual stages a rank holds several chunks of layers, and the model takes one from each rank in turn.
    chunks: dict[tuple[int, int], dict[str, Tensor]] = {}
    for stage, names in enumerate(stages):
        by_turn: dict[int, dict[str, Mapping[str, Tensor]]] = {}
        for name in names:
            for turn, tensors in _chunks_of(files.open(name), name, dropped).items():
                by_turn.setdefault(turn, {})[name] = tensors
        for turn, ranks in by_turn.items():
            chunks[turn, stage] = _join_ranks(ranks, len(names), settings)

    whole: dict[str, Tensor] = {}
    layers = 0
    for _, chunk in sorted(chunks.items()):
        for name, tensor in chunk.items():
            renumbered = _LAYER.sub(lambda number: str(int(number[0]) + layers), name, count=1)  # noqa: B023
            if name.endswith(_TIED_COPIES) and _is_tied_copy(tensor, whole, settings):
                dropped[name] = "the last stage's copy of the tied embedding"
            elif whole.setdefault(renumbered, tensor) is not tensor:
                raise InputError(f"several pipeline stages have {name!r}")
        layers += len({number[0] for name in chunk if (number := _LAYER.search(name))})
    if layers != (settings.get("num_layers") or layers):
        raise InputError(
            f"its stages hold {layers} layers, but it was saved with num_layers {settings['num_layers']}"
        )
    return files.checkpoint(whole, dropped, settings)


def _is_tied_copy(head: Tensor, earlier: Mapping[str, Tensor], settings: Mapping[str, Any]) -> bool:
    """Not every training script records that it untied the head, so the values decide."""
    return not settings.get("untie_embeddings_and_output_weights") and any(
        name.endswith("word_embeddings.weight") and same_values(tensor, head)
        for name, tensor in earlier.items()
    )


def _rank_files(present: Mapping[str, str], settings: Mapping[str, Any]) -> list[list[str]]:
    """For each pipeline stage, the files of its tensor-parallel ranks."""
    if (settings.get("expert_model_parallel_size") or 1) > 1:
        raise InputError(
            "it was saved with expert parallelism, whose cuts these files do not record; "
            "have Megatron convert it to torch_dist"
        )
    ranks = settings.get("tensor_model_parallel_size") or settings.get("model_parallel_size") or 1
    stages = settings.get("pipeline_model_parallel_size") or 1
    files: list[list[str]] = []
    for stage, rank in product(range(min(stages, len(present) + 1)), range(min(ranks, len(present) + 1))):
        name = f"mp_rank_{rank:02}" + (f"_{stage:03}" if stages > 1 else "")
        if name not in present:
            raise InputError(
                f"it was saved by {ranks} ranks in each of {stages} stages, but {name} is missing"
            )
        files += [] if rank else [[]]
        files[stage].append(present[name])
    if extra := sorted(set(present.values()).difference(*files)):
        raise InputError(
            f"it was saved by {ranks} ranks in each of {stages} stages, but also has {listing(extra)}"
        )
    return files


def _chunks_of(stored: Checkpoint, file: str, dropped: dict[str, str]) -> dict[int, dict[str, Tensor]]:
    """The weights below "model", or below "model0", "model1" and so on. The rest is added to `dropped`."""
    chunks: dict[int, dict[str, Tensor]] = {}
    for name, tensor in stored.items():
        match = re.fullmatch(r"model(\d*)\.(.*)", name)
        if match and _is_weight(match[2]):
            chunks.setdefault(int(match[1] or 0), {})[match[2]] = tensor
        else:
            dropped[name] = "training state"
    if not chunks:
        raise InputError(f"{file} holds no model")
    return chunks


def _join_ranks(
    ranks: Mapping[str, Mapping[str, Tensor]], count: int, settings: Mapping[str, Any]
) -> dict[str, Tensor]:
    if len(ranks) != count:
        raise InputError(f"only {listing(ranks)} of a stage's {count} ranks hold one of its virtual stages")
    first = next(iter(ranks.values()))
    if count > 1 and settings["checkpoint_version"] < 1:
        raise InputError("its checkpoint_version is 0, whose order of queries, keys and values is not known")
    # A gated layer's first matrix has twice as many rows as the second has columns: each rank has [gate; up].
    sections = {}
    for name, tensor in first.items():
        layer, _, module = name.rpartition(".")[0].rpartition(".")
        second = first.get(f"{layer}.{_FIRST_LINEAR.get(module)}.weight")
        if second is not None and name.endswith((".weight", ".bias")):
            sections[name] = 2 if tensor.shape[0] == 2 * second.shape[-1] else 1
    return join_by_name(ranks, _CUTS, sections)


READER = CompoundReader(recognise, read, piece_of=piece_of)
