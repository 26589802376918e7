"""Layouts and faults beyond those of the real trainers' cases."""

import json
import resource

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, spawn, trainers
from support.trainers import edit

MODEL = trainers.llama()
WHOLE = fingerprints(tf.Checkpoint(MODEL))
FROZEN = ["model.layers.0.mlp.up_proj.weight", "model.norm.weight"]


def refused(folder, message):
    with pytest.raises(tf.InputError, match=message):
        tf.open(folder)


@pytest.mark.parametrize("ranks", [1, 7, 13])
@pytest.mark.parametrize(("stage", "keeps_padding"), [(1, False), (1, True), (3, False)])
def test_zero(stage, keeps_padding, ranks, tmp_path):
    trainers.write_zero(tmp_path, MODEL, stage, ranks, FROZEN, keeps_padding)
    assert fingerprints(tf.open(tmp_path)) == fingerprints(tf.open(tmp_path / "global_step7")) == WHOLE


def test_zero_reads_the_step_that_latest_names(tmp_path):
    trainers.write_zero(tmp_path, MODEL, 1, 2)
    tf.save({"module": {"w": np.ones(2, "float16")}}, tmp_path / "older" / "mp_rank_00_model_states.pt")
    (tmp_path / "latest").write_bytes(b"\xef\xbb\xbfolder\r\n")
    assert [(name, tensor.dtype) for name, tensor in tf.open(tmp_path).items()] == [("w", "float16")]
    (tmp_path / "latest").write_text("gone")
    refused(tmp_path, "'gone', which is missing")


def test_zero_without_any_masters_says_so(tmp_path):
    for file in trainers.write_zero(tmp_path, MODEL, 1, 2).rglob("*optim_states.pt"):
        file.unlink()
    assert "rounded weights" in tf.open(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mp_rank_01_model_states.pt", "tensor parallelism"),
        ("layer_03-model_00-model_states.pt", "pipeline parallelism"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "expert parallelism"),
        ("bf16_zero_pp_rank_2_mp_rank_00_optim_states.pt", "other runs"),
    ],
)
def test_zero_layouts_that_are_refused(name, message, tmp_path):
    (trainers.write_zero(tmp_path, MODEL, 1, 2) / "global_step7" / name).touch()
    refused(tmp_path, message)


@pytest.mark.parametrize(("stage", "message"), [(1, "hole"), (3, "values from each rank")])
def test_a_short_partition_is_refused(stage, message, tmp_path):
    def shorten(state):
        partitions = next(iter(state["optimizer_state_dict"].values()))
        partitions[0] = partitions[0][1:]

    edit(next(trainers.write_zero(tmp_path, MODEL, stage, 3).rglob("bf16_zero_pp_rank_1_*")), shorten)
    refused(tmp_path, message)


def test_frozen_weights_that_stage_3_lost_are_named(tmp_path):
    trainers.write_zero(tmp_path, MODEL, 3, 2, FROZEN)
    edit(next(tmp_path.rglob("zero_pp_rank_0_*")), lambda state: state.update(frozen_param_shapes=None))
    refused(tmp_path, "no rank has the values of 'model.norm.weight'")


def test_more_ranks_than_files_may_be_open(tmp_path):
    model = {"matrix": MODEL["lm_head.weight"], "vector": MODEL["model.norm.weight"]}
    trainers.write_zero(tmp_path / "run", model, 1, 80)
    result = spawn(
        *("convert", tmp_path / "run", tmp_path / "out.pt"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert result.returncode == 0, result.stderr
    assert fingerprints(tf.open(tmp_path / "out.pt")) == fingerprints(tf.Checkpoint(model))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state["w"]["_spec"].update(placements=({"reduce_op": "sum"},)), "Partial"),
        (lambda state: state["w"]["_spec"].update(placements=({"dims": [0]},)), "none of Replicate"),
        (lambda state: state["w"]["_spec"].update(placements=({},)), r"shape \[300, 24\], but it has \[150"),
        (lambda state: state["w"]["_spec"]["mesh"].update(_coordinate_on_dim=[0]), "hole from index 150"),
        (lambda state: state.update(w=np.ones(3)), "disagree on its shape"),
        (lambda state: state.update(_flat_param=np.ones(3)), "LOCAL_STATE_DICT"),
    ],
)
def test_fsdp_faults_are_named(change, message, tmp_path):
    trainers.write_fsdp(tmp_path, {"w": MODEL["lm_head.weight"]}, 2)
    edit(tmp_path / "model_world_size_2_rank_1.pt", change)
    refused(tmp_path, message)


def test_plain_matrices_that_differ_are_not_taken_for_replicas(tmp_path):
    for rank in range(2):
        tf.save({"w": np.full((2, 2), rank)}, tmp_path / f"model_world_size_2_rank_{rank}.pt")
    refused(tmp_path, "do not record how it was cut")


def test_sharded_safetensors_say_when_a_last_rank_could_be_missing(tmp_path):
    trainers.write_sharded_safetensors(tmp_path, {"w": MODEL["lm_head.weight"]}, 3)
    assert "whole only if there were 3" in tf.open(tmp_path).warnings[0]


def write_shards(folder, files, groups=1):
    """`files` has, for each rank and group, the first row and the number of rows of each tensor's piece."""
    for (rank, group), pieces in files.items():
        places = {name: {"saved_offsets": [start]} for name, (start, _) in pieces.items()}
        tf.save(
            {name: np.ones(rows) for name, (_, rows) in pieces.items()},
            folder / f"shard-{rank + 1:05}-model-{group:05}-of-{groups:05}.safetensors",
            metadata={"DCP_SHARDING_INFO": json.dumps(places)},
        )
    return folder


def test_sharded_safetensors_lack_a_file_that_leaves_no_hole(tmp_path):
    replicated = {(0, 1): {"a": (0, 4)}, (2, 1): {"c": (0, 4)}}
    refused(write_shards(tmp_path / "ddp", replicated), "rank 1 is missing")
    two_by_two = {(0, 1): {"a": (0, 2)}, (1, 1): {"a": (2, 2)}, (2, 1): {"b": (0, 2)}}
    refused(write_shards(tmp_path / "hsdp", two_by_two), "after shard-00003 are missing")
    grouped = {(rank, group): {f"w{group}": (2 * rank, 2)} for rank in range(3) for group in (1, 2)}
    del grouped[2, 2]
    refused(write_shards(tmp_path / "fsdp", grouped, 2), "shard-00003-model-00002-of-00002.safetensors")


@pytest.mark.parametrize(("ranks", "is_proved"), [(4, True), (8, False)])
def test_a_norm_proves_the_number_of_ranks_only_if_one_more_would_cut_it_elsewhere(
    ranks, is_proved, tmp_path
):
    model = {"embed_tokens.weight": np.ones((32, 24)), "norm.weight": np.ones(24)}
    assert (tf.open(trainers.write_sharded_safetensors(tmp_path, model, ranks)).warnings == []) == is_proved


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 2], [7, 8], [3, 4, 5], [9, 10], [6], [11, 12]],  # as FSDP cuts a tensor-parallel weight
        [[0, 1, 2], [7, 8], [3, 4, 5], [9, 10], [6, 11], [12]],  # as distribute_tensor does
    ],
)
def test_a_strided_shard_of_unequal_pieces(rows, tmp_path):
    placements = {"dim": 0, "split_factor": 2}, {"dim": 0}
    for rank, own in enumerate(rows):
        mesh = {"mesh": np.arange(6).reshape(3, 2), "_coordinate_on_dim": divmod(rank, 2)}
        spec = {"mesh": mesh, "placements": placements, "tensor_meta": ((13,),)}
        state = {"w": {"_local_tensor": np.array(own), "_spec": spec}}
        tf.save(state, tmp_path / f"model_world_size_6_rank_{rank}.pt")
    assert tf.open(tmp_path)["w"].numpy().tolist() == list(range(13))


def test_tensors_whose_cuts_are_not_known_are_refused(tmp_path):
    trainers.write_meta(tmp_path, {**MODEL, "vision.projection.weight": np.ones((4, 4))}, 2)
    refused(tmp_path, "not known for 'vision.projection.weight'")


def test_one_whole_file_of_metas_is_no_piece(tmp_path):
    assert tf.open(trainers.write_meta(tmp_path, MODEL, 1) / "consolidated.00.pth").warnings == []


def test_megatron_layouts_that_are_refused(tmp_path):
    trainers.write_megatron(tmp_path / "a", MODEL, 1, [[[0, 1]]], expert_model_parallel_size=2)
    refused(tmp_path / "a", "expert parallelism")
    trainers.write_megatron(tmp_path / "b", MODEL, 1, [[[0], [1]]], num_layers=3)
    refused(tmp_path / "b", "hold 2 layers")


def test_a_megatron_head_that_differs_from_the_embedding_is_no_copy(tmp_path):
    trainers.write_megatron(
        tmp_path / "run", MODEL, 2, [[[0]], [[1]]], untie_embeddings_and_output_weights=None
    )
    tf.hf(tmp_path / "run", tmp_path / "out")
    assert fingerprints(tf.open(tmp_path / "out")) == WHOLE


def test_megatron_from_before_its_core_library(tmp_path):
    names = {"decoder": "encoder", "linear_qkv": "query_key_value", "linear_proj": "dense"}
    names |= {
        "mlp.linear_fc1.layer_norm_weight": "post_attention_norm.weight",
        "input_layernorm": "input_norm",
    }
    names |= {"linear_fc1": "dense_h_to_4h", "linear_fc2": "dense_4h_to_h", "final_layernorm": "final_norm"}

    def rename(state):
        for old, new in names.items():
            state["model"] = {name.replace(old, new): tensor for name, tensor in state["model"].items()}
        state["model"] = {"language_model": state["model"]}

    for file in trainers.write_megatron(tmp_path / "run", MODEL, 2, [[[0]], [[1]]]).rglob("*.pt"):
        edit(file, rename)
    tf.hf(tmp_path / "run", tmp_path / "out")
    assert fingerprints(tf.open(tmp_path / "out")) == WHOLE


def test_a_megatron_model_with_biases_on_its_queries_is_a_qwen2(tmp_path):
    bias = {"decoder.layers.0.self_attention.linear_qkv.bias": np.arange(24, dtype="float32")}
    for file in trainers.write_megatron(tmp_path / "run", MODEL, 2, [[[0]], [[1]]]).rglob("*.pt"):
        edit(file, lambda state: state["model"].update(bias))
    tf.hf(tmp_path / "run", tmp_path / "out")
    written = tf.open(tmp_path / "out")
    assert written.companions.config["architectures"] == ["Qwen2ForCausalLM"]
    assert written["model.layers.1.self_attn.k_proj.bias"].numpy().tolist() == [*range(12, 18)] * 2
