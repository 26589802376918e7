"""FSDP's checkpoints as verl names them: each rank's `torch.save` of its DTensors or ShardedTensors."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError, about
from tensorferry.files.source import Source
from tensorferry.formats.trainers.placements import Shard, shard_of
from tensorferry.formats.trainers.ranks import RankFiles, check_ranks, matching
from tensorferry.plugin.contract import CompoundReader, Opener
from tensorferry.tensors.pieces import Pieces
from tensorferry.tensors.tensor import Tensor, identity_of, same_values

_MODEL = "model_world_size_{}_rank_{}.pt"


def recognise(folder: Source) -> bool:
    return bool(matching(folder, r"(model|optim|extra_state)_world_size_\d+_rank_\d+\.pt"))


def read(folder: Source, open_file: Opener) -> Checkpoint:
    sizes = sorted({int(match[1]) for match in matching(folder, _MODEL.format(r"(\d+)", r"\d+"))})
    if len(sizes) != 1:
        problem = (
            f"files for the world sizes {sizes}; keep one set" if sizes else f"no {_MODEL.format('W', 'R')}"
        )
        raise InputError(f"it has {problem}")
    files = RankFiles(folder, open_file)
    names = files.numbered(_MODEL.format(sizes[0], r"(\d+)"))
    check_ranks(names, sizes[0], _MODEL.format(sizes[0], "{}"))
    model = _Model()
    for name in names.values():
        model.add_rank(files.load(name), name)
    checkpoint = files.checkpoint(model.assemble())
    if folder.has("lora_train_meta.json"):
        checkpoint.warn("it is from a LoRA run: its adapters are not merged, and it may hold nothing else")
    return checkpoint


class _Model:
    """The pieces of every tensor, gathered one rank at a time."""

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}  # pieces, or a plain value
        self._owners: dict[str, str] = {}  # for each name, the first that has the same pieces in every rank
        self._matrices: dict[str, tuple[Tensor, str]] = {}  # those that do not say whether they were cut

    def add_rank(self, tree: dict[Any, Any], file: str) -> None:
        self._add(tree, "", file, {})

    def assemble(self) -> dict[str, Any]:
        whole: dict[str, Any] = {}
        for name in list(self._entries):
            entry, owner = self._entries.pop(name), self._owners.get(name, name)
            with about(f"tensor {name!r}"):
                is_tensor = isinstance(entry, Pieces)
                whole[name] = whole[owner] if owner in whole else entry.assemble() if is_tensor else entry
        return whole

    def _add(self, node: Any, name: str, file: str, owners: dict[Hashable, str]) -> None:
        with about(f"tensor {name!r} in {file}"):
            shard = shard_of(node)
        if shard is None and isinstance(node, dict):
            for key, value in node.items():
                self._add(value, join(name, key), file, owners)
        elif shard is None:
            self._entries.setdefault(name, node)
        else:
            with about(f"tensor {name!r}"):
                self._add_shard(name, shard, file)
                if isinstance(node, Tensor):
                    self._check_is_replica(name, node, file)
            if held := tuple((start, identity_of(piece)) for start, piece in shard.pieces if piece.size):
                owner = owners.setdefault((shard.shape, held), name)
                self._owners[name] = owner if self._owners.get(name, owner) == owner else name

    def _add_shard(self, name: str, shard: Shard, file: str) -> None:
        if "_flat_param" in name:
            raise InputError(
                "it is FSDP's flat parameter, which does not record what it is made of; "
                "save with SHARDED_STATE_DICT in place of LOCAL_STATE_DICT"
            )
        pieces = self._entries.setdefault(name, Pieces(shard.shape))
        if not isinstance(pieces, Pieces) or pieces.shape != shard.shape:
            before = list(pieces.shape or ()) if isinstance(pieces, Pieces) else "no tensor"
            raise InputError(
                f"the ranks disagree on its shape: {list(shard.shape)} in {file}, but {before} before"
            )
        for start, piece in shard.pieces:
            pieces.add(piece, start, file)

    def _check_is_replica(self, name: str, tensor: Tensor, file: str) -> None:
        """Buffers may drift apart. Matrices that differ were cut by something other than FSDP."""
        first, first_file = self._matrices.setdefault(name, (tensor, file))
        if tensor.ndim > 1 and not same_values(first, tensor):
            raise InputError(
                f"it differs between {first_file} and {file}, which do not record how it was cut"
            )


READER = CompoundReader(recognise, read, piece_of=lambda file, checkpoint: file.parent)
