"""`tensorferry hf`, checked with transformers itself."""

import inspect
import json

import numpy as np
import pytest
import torch
import transformers

import tensorferry as tf
from support import case, case_names, fingerprints, run, sample, sample_names, trainers
from support.trainers import CONFIG

MODEL = trainers.llama()
WHOLE = fingerprints(tf.Checkpoint(MODEL))
LLAMA = {"model_type": "llama", "num_hidden_layers": 2, "num_key_value_heads": 1, "vocab_size": 37}
WIDTH_12 = {**LLAMA, "hidden_size": 12, "num_attention_heads": 3, "intermediate_size": 19}
WIDTH_16 = {**LLAMA, "hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
# For the cases that were saved without one.
CONFIGS = {
    "dcp-flat-w3": {
        **WIDTH_12,
        "model_type": "qwen3_moe",
        "head_dim": 4,
        "num_experts": 4,
        "moe_intermediate_size": 7,
    },
    "dcp-hf-safetensors-w3": WIDTH_12,
    "dcp-nested-2x2": {**WIDTH_16, "intermediate_size": 22, "vocab_size": 35, "num_hidden_layers": 1},
    "zero1-aligned-w2": {"model_type": "gpt2", "n_embd": 9, "n_head": 3, "n_inner": 17, "n_layer": 2}
    | {"n_positions": 11, "vocab_size": 37},
    "zero2-bf16-w3": {**WIDTH_12, "hidden_size": 10, "num_attention_heads": 5, "tie_word_embeddings": True},
    "zero3-bf16-w3": {**WIDTH_16, "intermediate_size": 13, "vocab_size": 31, "tie_word_embeddings": True},
}


def with_config(folder, config=CONFIG):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def load(folder):
    model, notes = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not notes["missing_keys"] and not notes["mismatched_keys"]
    return model


@pytest.mark.parametrize("name", case_names("training/*.expected.json", ".expected.json"))
def test_every_case_loads(name, tmp_path):
    config = CONFIGS.get(name.removeprefix("training/"))
    given = ["--config", with_config(tmp_path / "base", config)] if config else []
    result = run("hf", case(name), tmp_path / "out", *given)
    assert result.status == 0, result.stderr
    answer = case(f"{name}.hf.json") if case(f"{name}.hf.json").exists() else case(f"{name}.expected.json")
    written = tf.open(tmp_path / "out")
    assert fingerprints(written) == fingerprints(json.loads(answer.read_text())["tensors"])
    loaded = load(tmp_path / "out").state_dict()
    assert all(torch.equal(loaded[key], written[key].torch()) for key in loaded if key in written)
    assert not any(name.startswith("FSDP") for name in config_of(tmp_path / "out").get("architectures", ()))


@pytest.mark.parametrize("stages", [[[[0, 1, 2, 3]]], [[[0]], [[1, 2, 3]]], [[[0], [2]], [[1], [3]]]])
def test_megatron_stages_even_uneven_and_virtual(stages, tmp_path):
    model = trainers.llama(layers=4)
    tf.hf(trainers.write_megatron(tmp_path / "run", model, 2, stages, rotary_base=500), tmp_path / "out")
    assert fingerprints(tf.open(tmp_path / "out")) == fingerprints(tf.Checkpoint(model))
    config = load(tmp_path / "out").config
    assert (config.num_key_value_heads, config.rope_parameters["rope_theta"]) == (2, 500)


@pytest.mark.parametrize("args", [{"swiglu": False}, {"rotary_interleaved": True}, {"num_experts": 8}])
def test_an_unknown_megatron_model_is_refused(args, tmp_path):
    result = run(
        "hf", trainers.write_megatron(tmp_path / "run", MODEL, 1, [[[0, 1]]], **args), tmp_path / "out"
    )
    assert result.status == 3 and "--map" in result.stderr and next(iter(args)) in result.stderr


def test_llama_3_1_gets_its_rope_scaling(tmp_path):
    tf.hf(
        trainers.write_meta(tmp_path / "run", MODEL, 2, use_scaled_rope=True, rope_theta=5e5),
        tmp_path / "out",
    )
    assert fingerprints(tf.open(tmp_path / "out")) == WHOLE
    config = load(tmp_path / "out").config
    assert (config.max_position_embeddings, config.rms_norm_eps) == (131072, 1e-6)
    assert config.rope_parameters == {
        "rope_type": "llama3",
        "rope_theta": 5e5,
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    }


def test_a_given_config_must_agree_on_the_heads(tmp_path):
    other = with_config(tmp_path / "other", {**CONFIG, "num_attention_heads": 2, "num_key_value_heads": 1})
    with pytest.raises(tf.InputError, match="num_attention_heads 2, but the model was trained with 4"):
        tf.hf(trainers.write_meta(tmp_path / "run", MODEL, 1), tmp_path / "out", config=other)


def prefixed(prefix):
    return {prefix + name: array for name, array in MODEL.items()}


@pytest.mark.parametrize(
    "state",
    [
        {"model": MODEL, "optimizer": {"state": {0: {"exp_avg": np.ones(2)}}}, "best": np.ones(1)},
        {"app": {"model": prefixed("module._orig_mod."), "optim": {"a.b": np.ones(2)}}},
        {"state_dict": prefixed("model."), "optimizer_states": [{"state": {0: np.ones(2)}}], "epoch": 3},
        {
            "network": {
                name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."): a for name, a in MODEL.items()
            }
        },
        {
            **MODEL,
            "optimizer": {"state": {"model.norm.weight": {"step": np.ones(1)}}},
            "train_state": {"step": 3},
        },
    ],
    ids=["plain", "nested and wrapped", "lightning", "checkpointed", "torchtitan"],
)
def test_the_model_is_found_in_a_training_state(state, tmp_path):
    tf.save(state, with_config(tmp_path / "run") / "last.pt")
    (tmp_path / "run" / "notes.txt").write_text("not a companion of one file")
    tf.hf(tmp_path / "run" / "last.pt", tmp_path / "out")
    assert tf.open(tmp_path / "out").tree.keys() == MODEL.keys()
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("state", "config", "message"),
    [
        (MODEL, None, "no config.json beside it.*--config.*--map"),
        ({"net.w": np.ones(2)}, {"model_type": "other"}, "(?s)--map.*not of an architecture that is known"),
        (MODEL, {**CONFIG, "num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight is missing"),
        (MODEL, {**CONFIG, "num_hidden_layers": 1}, "no place for model.layers.1"),
        (MODEL, {**CONFIG, "vocab_size": 7}, r"embed_tokens.weight has the shape \[300, 24\], not \[7, 24\]"),
        (MODEL, {"model_type": "gemma", "vocab_size": 7}, "the config's vocab_size is 7"),
        (MODEL, {"model_type": "bert"}, "no name ends with layer.0.attention"),
        ({"teacher": MODEL, "student": MODEL}, CONFIG, "several models.*--select"),
        ({**MODEL, "model.x.lora_A.weight": np.ones(2)}, CONFIG, "not merged"),
    ],
)
def test_what_would_not_load_is_refused(state, config, message, tmp_path):
    tf.save(state, tmp_path / "run" / "last.pt")
    with pytest.raises(tf.InputError, match=message):
        tf.hf(with_config(tmp_path / "run", config) if config else tmp_path / "run", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_options_of_convert_apply(tmp_path):
    base = with_config(tmp_path / "base", {**CONFIG, "tie_word_embeddings": True})
    (base / "tokenizer.json").write_text("{}")
    (tmp_path / "map.yaml").write_text('version: 2\nrules: [{source: "my_{x:any}", target: "{x}"}]')
    tf.save(prefixed("my_"), tmp_path / "last.pt")
    flags = ["--config", base, "--map", tmp_path / "map.yaml", "--max-shard-size", "30KB"]
    assert run("hf", tmp_path / "last.pt", tmp_path / "out", *flags).status == 0
    result = run(
        "hf", tmp_path / "last.pt", tmp_path / "out", *flags, "--dtype", "bfloat16", "--force", "--json"
    )
    assert {"tokenizer.json", "model.safetensors.index.json"} < {p.name for p in (tmp_path / "out").iterdir()}
    assert "tie_word_embeddings was turned off" in result.json()["warnings"][0]
    assert load(tmp_path / "out").dtype == torch.bfloat16
    assert inspect.signature(tf.hf).parameters.keys() >= {"config", "dtype", "map", "force", "progress"}


@pytest.mark.parametrize(
    ("kind", "wrapper", "names", "state"),
    [
        ("albert", "model.", ["albert.embeddings.weight", "predictions.bias"], {}),
        (
            "clip",
            "net.",
            ["vision_model.embeddings.weight", "logit_scale"],
            {"pytorch-lightning_version": "2"},
        ),
        ("m2m_100", "", ["model.shared.weight", "model.encoder.layers.0.fc1.bias"], {}),
        (
            "chatglm",
            "",
            ["transformer.embedding.word_embeddings.weight", "transformer.output_layer.weight"],
            {},
        ),
    ],
)
def test_a_wrappers_prefix_is_told_from_the_models_own(kind, wrapper, names, state, tmp_path):
    tensors = {wrapper + name: np.ones(2) for name in names}
    tf.save(
        {"state_dict": tensors, **state}, with_config(tmp_path / "run", {"model_type": kind}) / "last.ckpt"
    )
    assert tf.hf(tmp_path / "run/last.ckpt", tmp_path / "out").written == names


def test_a_given_config_is_checked_against_a_models_folder_too(tmp_path):
    tf.save(MODEL, with_config(tmp_path / "run") / "model.safetensors")
    other = with_config(tmp_path / "other", {"model_type": "gemma", "vocab_size": 7})
    with pytest.raises(tf.InputError, match="vocab_size is 7"):
        tf.hf(tmp_path / "run", tmp_path / "out", config=other)


def test_quantised_weights_keep_their_settings_under_a_given_config(tmp_path):
    source = case("quantized/fp8_block_full")
    plain = {key: value for key, value in config_of(source).items() if key != "quantization_config"}
    tf.hf(source, tmp_path / "out", config=with_config(tmp_path / "base", plain))
    assert config_of(tmp_path / "out") == config_of(source)


def test_an_adapters_folder_gives_its_tokenizer_and_not_its_config(tmp_path):
    tf.save(MODEL, with_config(tmp_path / "run") / "model.safetensors")
    (tmp_path / "adapter").mkdir()
    for name in ("adapter_config.json", "tokenizer.json"):
        (tmp_path / "adapter" / name).write_text("{}")
    tf.hf(tmp_path / "run", tmp_path / "out", config=tmp_path / "adapter")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.json")) == [
        "config.json",
        "tokenizer.json",
    ]


def test_a_bias_that_the_config_lacks_must_be_zeros(tmp_path):
    name = "model.layers.0.mlp.up_proj.bias"
    for value, status in ((0, 0), (1, 3)):
        tf.save({**MODEL, name: np.full(20, value, "f4")}, with_config(tmp_path / f"{value}") / "last.pt")
        assert run("hf", tmp_path / f"{value}", tmp_path / f"out{value}").status == status


def test_the_config_is_found_above_a_step(tmp_path):
    trainers.write_zero(with_config(tmp_path / "run"), MODEL, 3, 2)
    (tmp_path / "jobs.yaml").write_text(
        "- {command: hf, source: run/global_step7, target: out, dtype: float16}"
    )
    assert run("batch", tmp_path / "jobs.yaml").status == 0
    assert config_of(tmp_path / "out")["dtype"] == "float16"


@pytest.mark.parametrize("name", sample_names("ernie/*.hf.json", ".hf.json"))
def test_ernie_comes_out_as_from_its_own_recipe(name, tmp_path):
    tf.hf(sample(name), tmp_path / "a")
    tf.recipes.ernie(sample(name), tmp_path / "b")
    assert fingerprints(tf.open(tmp_path / "a")) == fingerprints(tf.open(tmp_path / "b"))
    assert config_of(tmp_path / "a").items() >= config_of(tmp_path / "b").items()
    assert (tmp_path / "a/vocab.txt").read_bytes() == (tmp_path / "b/vocab.txt").read_bytes()


@pytest.mark.parametrize("name", ["meta-llama3-mp4", "megatron-dist-tp2-pp2"])
def test_the_maps_go_back(name):
    source = tf.open(case(f"training/{name}"))
    rules, sizes = tf.Map.load(f"{name.partition('-')[0]}-llama"), source.companions.settings
    back = fingerprints(rules.inverse().apply(rules.apply(source), sizes=sizes))
    padded = ("embedding.word_embeddings.weight", "output_layer.weight")  # The padding comes back as zeros.
    assert back.keys() == source.keys()
    assert all(back[key] == value for key, value in fingerprints(source).items() if key not in padded)
