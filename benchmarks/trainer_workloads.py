"""Trainers' checkpoints of a Llama-shaped model: `trainer_workloads.py KIND RANKS SCALE FOLDER`.

The ranks of a ZeRO checkpoint are hard links to one pair of files, so that many ranks or a large model take
little disk. FSDP's files and distributed checkpoints are PyTorch's own, written one rank after the other.
"""

from __future__ import annotations

import math
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore


def shapes(scale: int) -> dict[str, torch.Size]:
    """About 250 million parameters times `scale`, in 156 tensors."""
    width = 256 * round(4 * math.sqrt(scale))
    inner, words = width * 11 // 4, 31 * width
    layer = {f"self_attn.{name}_proj": (width // (4 if name in "kv" else 1), width) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    norms = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    model = {f"model.layers.{n}.{name}": shape for n in range(17) for name, shape in (layer | norms).items()}
    model |= {"model.embed_tokens": (words, width), "model.norm": (width,), "lm_head": (words, width)}
    return {f"{name}.weight": torch.Size(shape) for name, shape in model.items()}


def values(*shape: int) -> torch.Tensor:
    """Random numbers that repeat, which are much quicker to make."""
    count = math.prod(shape)
    return torch.randn(min(count, 65521)).repeat(-(-count // 65521))[:count].view(shape)


def zero(folder: Path, ranks: int, scale: int) -> None:
    model = shapes(scale)
    masters = [values(sum(-(-shape.numel() // ranks) for shape in model.values()))]
    optimizer = {"zero_stage": 3, "partition_count": ranks, "fp32_flat_groups": masters}
    module = {name: torch.empty(0) for name in model}
    states = {
        "optim": {"optimizer_state_dict": optimizer},
        "model": {"module": module, "param_shapes": [model], "buffer_names": [], "shared_params": {}},
    }
    (folder / "global_step1").mkdir()
    (folder / "latest").write_text("global_step1")
    for kind, state in states.items():
        first, *others = (
            folder / f"global_step1/zero_pp_rank_{n}_mp_rank_00_{kind}_states.pt" for n in range(ranks)
        )
        torch.save(state, first)
        for path in others:
            os.link(first, path)


def rank_states(ranks: int, scale: int) -> Iterator[dict[str, DTensor]]:
    for rank in range(ranks):
        torch.distributed.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
        mesh = init_device_mesh("cpu", (ranks,))
        yield {
            name: DTensor.from_local(values(shape[0] // ranks, *shape[1:]).clone(), mesh, [Shard(0)])
            for name, shape in shapes(scale).items()
        }
        torch.distributed.destroy_process_group()


def fsdp(folder: Path, ranks: int, scale: int) -> None:
    for rank, state in enumerate(rank_states(ranks, scale)):
        torch.save(state, folder / f"model_world_size_{ranks}_rank_{rank}.pt")


def distributed(folder: Path, ranks: int, scale: int) -> None:
    """Each rank writes its own table, and those are merged as rank 0 would have done."""
    whole: Any = None
    for rank, state in enumerate(rank_states(ranks, scale)):
        writer = dcp.FileSystemWriter(folder, sync_files=False)
        table = dcp.save(state, storage_writer=writer, use_collectives=False)
        (folder / f"__{rank}.metadata").unlink()
        whole = whole or table
        for name, entry in table.state_dict_metadata.items() if rank else ():
            whole.state_dict_metadata[name].chunks += entry.chunks
        whole.storage_data |= table.storage_data
    (folder / ".metadata").write_bytes(pickle.dumps(whole))


if __name__ == "__main__":
    kind, rank_count, size, target = sys.argv[1:]
    unfinished = Path(target + ".part")
    unfinished.mkdir(parents=True)
    {"zero": zero, "fsdp": fsdp, "distributed": distributed}[kind](unfinished, int(rank_count), int(size))
    unfinished.rename(target)
