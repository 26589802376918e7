"""Checkpoints that real PyTorch writes here, on other meshes than those of the cases."""

import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import tensorferry as tf
from support import case, fingerprints
from support.ranks import RANKS, network, save_as_one_rank


@pytest.mark.slow
def test_real_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(save_as_one_rank, (tmp_path,), RANKS, start_method="forkserver")
    folders = sorted((tmp_path / "whole").iterdir())
    assert len(folders) == 15
    for folder in folders:
        assert fingerprints(tf.open(folder)) == fingerprints(tf.Checkpoint(network().state_dict())), folder
    with pytest.raises(tf.InputError, match="Partial"):
        tf.open(tmp_path / "partial")
    for rank in range(RANKS):
        folder = shutil.copytree(tmp_path / "whole/fsdp-tables", tmp_path / f"without-{rank}")
        (folder / f"__{rank}.metadata").unlink()
        with pytest.raises(tf.InputError, match=f"rank {rank} is missing"):
            tf.open(folder)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("form", ["plain", "zstd", "safetensors"])
def test_pytorch_takes_a_training_state_back(form, tmp_path):
    from torch.distributed.checkpoint._extension import ZStandard
    from torch.distributed.checkpoint.filesystem import SerializationFormat

    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True), epoch=3)
    options = {
        "zstd": {"_extensions": [ZStandard()]},
        "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
    }
    writer = dcp.FileSystemWriter(tmp_path, **options.get(form, {}))
    dcp.save(state, storage_writer=writer)
    loaded = tf.load(tmp_path)
    assert (fingerprints(tf.Checkpoint(loaded)), loaded["epoch"]) == (fingerprints(tf.Checkpoint(state)), 3)
    set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_megatron_checkpoint_without_arguments_takes_a_config(tmp_path):
    source = case("training/megatron-dist-tp2-pp2")
    tf.hf(source, tmp_path / "first")
    dcp.save(tf.load(source), checkpoint_id=tmp_path / "run")
    (tmp_path / "run/metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    torch.save({}, tmp_path / "run/common.pt")
    tf.hf(tmp_path / "run", tmp_path / "second", config=tmp_path / "first")
    assert tf.diff(tmp_path / "first", tmp_path / "second")["equal"]
