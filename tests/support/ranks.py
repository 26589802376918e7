"""What each process of a real distributed run does. It is here because they cannot import a test module."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel

RANKS = 6


def network():
    torch.manual_seed(0)
    layers = [
        torch.nn.Embedding(13, 4),
        torch.nn.Linear(4, 14),
        torch.nn.Linear(14, 4),
        torch.nn.BatchNorm1d(4),
    ]
    return torch.nn.Sequential(*layers)


def sharded_states():
    """Each is the state dict of `network()`, cut in another way."""
    flat = init_device_mesh("cpu", (RANKS,))
    grid = init_device_mesh("cpu", (3, 2), mesh_dim_names=("dp", "tp"))
    yield "fsdp", fully_shard(network(), mesh=flat).state_dict()
    yield "hsdp", fully_shard(network(), mesh=grid).state_dict()
    plan = {"1": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    yield (
        "tp",
        fully_shard(parallel.parallelize_module(network(), grid["tp"], plan), mesh=grid["dp"]).state_dict(),
    )
    uneven = parallel.parallelize_module(network(), grid["tp"], {"0": parallel.RowwiseParallel()})
    yield "uneven", fully_shard(uneven, mesh=grid["dp"]).state_dict()
    cube = init_device_mesh("cpu", (1, 2, 3))
    cuts = {0: [Replicate()] * 3, 1: [Replicate(), Shard(0), Shard(0)], 2: [Shard(1), Shard(1), Shard(0)]}
    yield (
        "axes",
        {name: distribute_tensor(t, cube, cuts[t.ndim]) for name, t in network().state_dict().items()},
    )
    first = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
    with FullyShardedDataParallel.state_dict_type(first, StateDictType.SHARDED_STATE_DICT):
        yield "fsdp1", first.state_dict()


def save_as_one_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=RANKS)

    def save_own(state, name):
        (folder / name).mkdir(parents=True, exist_ok=True)
        torch.save(state, folder / name / f"model_world_size_{RANKS}_rank_{rank}.pt")

    for name, state in sharded_states():
        save_own(state, f"whole/{name}-ranks")
        if name != "uneven":  # PyTorch refuses its own plan for that.
            dcp.save(state, checkpoint_id=folder / f"whole/{name}-dcp")
        if name in ("fsdp", "hsdp"):
            dcp.save(state, checkpoint_id=folder / f"whole/{name}-tables", use_collectives=False)
            groups = {key: 1 + number % 2 for number, key in enumerate(state)}
            writer = dcp.HuggingFaceStorageWriter(
                str(folder / f"whole/{name}-hf"), groups, save_distributed=True
            )
            dcp.save(state, storage_writer=writer)
    save_own(
        {"w": DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (RANKS,)), [Partial()])}, "partial"
    )
    dist.destroy_process_group()
