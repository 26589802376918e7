"""DeepSpeed's ZeRO checkpoints: flat float32 master weights in each rank's optimizer file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.files.text import read_text
from tensorferry.formats.trainers.ranks import RankFiles, check_ranks, matching
from tensorferry.plugin.contract import CompoundReader, Opener
from tensorferry.tensors import dtypes
from tensorferry.tensors.pieces import Pieces, join_in_order
from tensorferry.tensors.tensor import Tensor, concat, identity_of

_STATES = r"[^/]*(mp_rank_\d+|layer_\d+)[^/]*(model|optim)_states\.pt"
_MODEL = "mp_rank_00_model_states.pt"
_STAGE_3_MODEL = "zero_pp_rank_{}_mp_rank_00_model_states.pt"
_OPTIMIZER = r"(?:bf16_)?zero_pp_rank_(\d+)_mp_rank_00_optim_states\.pt"
# The key tells the stage: BF16_Optimizer records none.
_PARTITIONS, _STAGE_3_PARTITIONS = "single_partition_of_fp32_groups", "fp32_flat_groups"
_OTHER_LAYOUTS = {
    r"(layer_\d+_)?expert_.*|expp_rank_.*": "expert parallelism",
    r"layer_\d+-.*": "pipeline parallelism",
    r".*mp_rank_(?!00_)\d+_.*": "tensor parallelism",
}

Shapes = Mapping[str, Sequence[int]]


def recognise(folder: Source) -> bool:
    return bool(matching(folder, f"([^/]+/)?{_STATES}" if folder.has("latest") else _STATES))


def read(folder: Source, open_file: Opener) -> Checkpoint:
    files = RankFiles(_latest_step(folder), open_file)
    for pattern, layout in _OTHER_LAYOUTS.items():
        if found := matching(files.folder, pattern):
            raise _unknown_layout(layout, found[0][0])
    stage_3_models = files.numbered(_STAGE_3_MODEL.format(r"(\d+)"))
    masters = _Masters(files)
    is_stage_3 = masters.is_stage_3 or bool(stage_3_models)
    state = _model_state(
        files, next(iter(stage_3_models.values()), _STAGE_3_MODEL.format(0) if is_stage_3 else _MODEL)
    )
    module = Checkpoint(state["module"])
    if not masters.flat and not is_stage_3:
        return _without_masters(files, state)
    if not masters.flat:
        raise InputError(
            "every rank's *_optim_states.pt is missing, and at stage 3 only those hold the weights"
        )

    groups = state.get("param_shapes") or []
    groups = [groups] if isinstance(groups, dict) else groups
    if is_stage_3:
        check_ranks(stage_3_models, len(masters.flat), _STAGE_3_MODEL)
        weights = dict(_cut_by_parameter(masters.flat, groups))
        weights |= _stage_3_frozen(
            files, list(stage_3_models.values()), state.get("frozen_param_shapes") or {}
        )
    else:
        weights = dict(_cut_by_group(masters.flat, groups, masters.gaps))
        weights |= {name: _widened(t) for name, t in (state.get("frozen_param_fragments") or {}).items()}
    return files.checkpoint(_completed(weights, module, state, is_stage_3), masters.unused)


def piece_of(file: Source, checkpoint: Checkpoint) -> Source | None:
    state = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    is_whole = (
        file.name == _MODEL and not state.get("param_shapes") and state.get("mp_world_size") in (None, 1)
    )
    return None if is_whole else file.parent


class _Masters:
    """The master weights in a folder's optimizer files.

    Attributes:
        flat: For each rank's file, its flat tensor of each parameter group.
        gaps: For each group, the number of unused elements after each parameter, if there are any.
        unused: The other tensors of such a file, with the reason why they are dropped.
    """

    def __init__(self, files: RankFiles) -> None:
        self.flat: dict[str, list[Tensor]] = {}
        self.is_stage_3 = False
        self.gaps: list[list[int]] | None = None
        self.unused: dict[str, str] = {}
        names = files.numbered(_OPTIMIZER)
        for name in names.values():
            stored = files.open(name)
            state = stored.tree.get("optimizer_state_dict") if isinstance(stored.tree, dict) else None
            key = next((key for key in (_STAGE_3_PARTITIONS, _PARTITIONS) if key in (state or ())), None)
            if state is None or key is None or "partition_count" not in state:
                raise InputError(f"{name} holds no float32 master weights")
            counts = state["partition_count"]
            counts = set(counts) if isinstance(counts, list) else {counts}
            if len(counts) != 1:
                raise _unknown_layout("expert parallelism", f"the partition counts {sorted(counts)}")
            if not self.flat or counts != {len(names)}:
                check_ranks(
                    names, counts.pop(), name.partition("rank_")[0] + "rank_{}_mp_rank_00_optim_states.pt"
                )
                self.is_stage_3, self.gaps = key == _STAGE_3_PARTITIONS, state.get("param_alignment_paddings")
                self.unused = {each: "optimizer state" for each in stored if f".{key}" not in each}
            self.flat[name] = [state[key]] if isinstance(state[key], Tensor) else state[key]


def _latest_step(folder: Source) -> Source:
    if matching(folder, _STATES) or not folder.has("latest"):
        return folder
    tag = read_text(folder.member("latest")).strip()
    if not any(name.startswith(tag + "/") for name in folder.members):
        raise InputError(
            f"its file 'latest' names the folder {tag!r}, which is missing; name a step's folder"
        )
    return folder.subfolder(tag)


def _model_state(files: RankFiles, name: str) -> dict[str, Any]:
    if not files.folder.has(name):
        raise InputError(f"rank 0's {name} is missing, which has the names and shapes of the weights")
    state = files.load(name, "module")
    if (state.get("mp_world_size") or 1) > 1:
        raise _unknown_layout("tensor parallelism", f"mp_world_size {state['mp_world_size']}")
    if state.get("ds_autoep_layers") or state.get("autoep_layers"):
        raise _unknown_layout("expert parallelism", "AutoEP")
    if not isinstance(state["module"], dict):
        raise _unknown_layout("pipeline parallelism", f"no module in {name}")
    return state


def _unknown_layout(layout: str, evidence: str) -> InputError:
    return InputError(
        f"it was saved with {layout} ({evidence}), whose cuts DeepSpeed's files do not record; "
        "have the training script save a whole model"
    )


def _without_masters(files: RankFiles, state: dict[str, Any]) -> Checkpoint:
    """Stage 0, or a stage whose model file is whole and whose optimizer files were all removed."""
    others = Checkpoint({key: value for key, value in state.items() if key != "module"})
    checkpoint = files.checkpoint(state["module"], dict.fromkeys(others, "training state"))
    if state.get("param_shapes"):
        checkpoint.warn(
            "it has no optimizer files, so these are the rounded weights and not the float32 masters"
        )
    return checkpoint


def _cut_by_group(
    flat: Mapping[str, list[Tensor]], groups: Sequence[Shapes], gaps: list[list[int]] | None
) -> Iterator[tuple[str, Tensor]]:
    """Stages 1 and 2: a group's parameters lie end to end, and that is cut into a partition for each rank."""
    if wrong := [name for name, partitions in flat.items() if len(partitions) != len(groups)]:
        raise InputError(
            f"the model has {len(groups)} parameter groups, but {wrong[0]} has {len(flat[wrong[0]])}"
        )
    for number, shapes in enumerate(groups):
        pieces, length = Pieces(), next(iter(flat.values()))[number].size
        with about(f"parameter group {number}"):
            for rank, (name, partitions) in enumerate(flat.items()):
                pieces.add(partitions[number], [rank * length], name)
            group = pieces.assemble()
        sizes = [math.prod(shape) for shape in shapes.values()]
        after = gaps[number] if gaps else [0] * len(sizes)
        needed, unit = sum(sizes) + sum(after), 2 * len(flat)  # The end may be padded to a multiple of that.
        if len(after) != len(sizes) or -(-needed // unit) != -(-group.size // unit):
            raise InputError(
                f"parameter group {number} needs {needed} values, but the ranks hold {group.size}"
            )
        start = 0
        for (name, shape), size, gap in zip(shapes.items(), sizes, after, strict=True):
            yield name, group.narrow(0, start, size).reshape(shape)
            start += size + gap


def _cut_by_parameter(
    flat: Mapping[str, list[Tensor]], groups: Sequence[Shapes]
) -> Iterator[tuple[str, Tensor]]:
    """Stage 3: each parameter is cut by itself, and a rank holds its pieces end to end.

    With a row for each rank, a parameter is a range of columns. So nothing is kept for each piece.
    """
    shapes = [(name, shape) for group in groups for name, shape in group.items()]
    widths = [-(-math.prod(shape) // len(flat)) for _, shape in shapes]
    rows = {name: concat(partitions).reshape(1, -1) for name, partitions in flat.items()}
    for name, row in rows.items():
        if row.size != sum(widths):
            raise InputError(
                f"the parameters need {sum(widths)} values from each rank, but {name} has {row.size}"
            )
    table, start = join_in_order(rows.items(), 0), 0
    for (name, shape), width in zip(shapes, widths, strict=True):
        yield name, _unpadded(table.narrow(1, start, width), shape)
        start += width


def _stage_3_frozen(files: RankFiles, models: list[str], shapes: Shapes) -> dict[str, Tensor]:
    """Frozen weights have no masters. Each rank's model file has a piece of them."""
    key = "frozen_param_fragments"
    fragments = {file: files.load(file, key)[key] or {} for file in (models if shapes else ())}
    frozen = {}
    for name, shape in shapes.items():
        with about(f"frozen tensor {name!r}"):
            if lacking := [file for file in models if name not in fragments[file]]:
                raise InputError(f"{lacking[0]} has no piece of it")
            joined = join_in_order(((file, fragments[file][name].reshape(-1)) for file in models), 0)
            if not 0 <= joined.size - math.prod(shape) < len(models):
                raise InputError(
                    f"its pieces hold {joined.size} values, which is not its shape {list(shape)}"
                )
            frozen[name] = _widened(_unpadded(joined, shape))
    return frozen


def _completed(
    weights: dict[str, Tensor], module: Checkpoint, state: dict[str, Any], is_stage_3: bool
) -> dict[str, Tensor]:
    """Add what only the module has (buffers, and frozen weights at stage 1) and the other names of tied weights."""
    owners = {identity_of(module[name]): name for name in weights if name in module and not is_stage_3}
    aliases = {name: owners[key] for name, t in module.items() if (key := identity_of(t)) in owners}
    aliases |= state.get("shared_params") or {}
    buffers = set(state.get("buffer_names") or ())
    # At stage 3 the module has only placeholders for its parameters, with no element or one.
    whole = {
        name: _widened(tensor)
        for name, tensor in module.items()
        if not is_stage_3 or name in buffers or tensor.size > 1
    }
    whole |= weights
    whole |= {
        alias: whole[owner] for alias, owner in aliases.items() if owner in whole and alias not in weights
    }
    if lost := [name for name in module if name not in whole]:
        raise InputError(
            f"no rank has the values of {listing(lost)}; "
            "frozen weights are lost if exclude_frozen_parameters was set when it was saved"
        )
    return {name: whole[name] for name in (*module, *whole)}


def _unpadded(padded: Tensor, shape: Sequence[int]) -> Tensor:
    return padded.reshape(padded.size).narrow(0, 0, math.prod(shape)).reshape(shape)


def _widened(tensor: Tensor) -> Tensor:
    is_narrow = dtypes.kind(tensor.dtype) == "float" and dtypes.item_size(tensor.dtype) < 4
    return tensor.cast("float32") if is_narrow else tensor


READER = CompoundReader(recognise, read, piece_of=piece_of)
