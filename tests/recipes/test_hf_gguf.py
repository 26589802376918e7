import json

import numpy as np
import pytest
import torch
import transformers

import tensorferry as tf
from support import case, gguf, run

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 16}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}
TOKENS = [
    "<unk>",
    "<s>",
    "</s>",
    "<tool>",
    "▁",
    "a",
    "b",
    "c",
    "ab",
    "bc",
    "▁a",
    "▁ab",
    "abc",
    "<0x21>",
    "x",
    "y",
]
SENTENCEPIECE = {
    "model": "llama",
    "tokens": TOKENS,
    "scores": [0.0] * 8 + [-2.0, -1.0, -4.0, -3.0, -5.0, 0.0, 0.0, 0.0],
    "token_type": [2, 3, 3, 4] + [1] * 9 + [6, 1, 1],
    "bos_token_id": 1,
    "eos_token_id": 2,
    "unknown_token_id": 0,
}


def write_model(path, kind="llama", header=(), tokenizer=SENTENCEPIECE, extra=(), **options):
    """A random model of transformers, and its GGUF file as llama.cpp's converter lays it out."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **HEADS, initializer_range=0.3, **options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    tensors = dict(extra)
    for name, parameter in model.named_parameters():
        values = parameter.data.add_(torch.randn_like(parameter) / 10).numpy()
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, 4, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        for old, new in NAMES.items():
            name = name.replace(old, new)
        tensors[name] = values
    own = {
        "block_count": 2,
        "feed_forward_length": 48,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
    }
    own |= {"attention.layer_norm_rms_epsilon": 1e-6, "context_length": 32768, **dict(header)}
    metadata = {"general.architecture": kind, **{f"{kind}.{key}": value for key, value in own.items()}}
    gguf.write(path, tensors, metadata | {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()})
    return model


def load(folder):
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    return model


def assert_same_logits(folder, model):
    text = torch.arange(48).remainder(13)[None]
    assert torch.allclose(load(folder)(text).logits, model(text).logits, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "header", "options"),
    [
        ("llama", {"rope.freq_base": 500.0}, {"rope_theta": 500.0, "attention_bias": True}),
        (
            "llama",
            {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0},
            {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        ),
        ("qwen2", {}, {"tie_word_embeddings": True}),
        (
            "qwen2",
            {
                "rope.scaling.type": "yarn",
                "rope.scaling.factor": 4.0,
                "rope.scaling.original_context_length": 8192,
            },
            {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}},
        ),
    ],
)
def test_the_folder_computes_what_the_model_did(kind, header, options, tmp_path):
    model = write_model(tmp_path / "m.gguf", kind, header, **options)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert tf.recipes.hf(tmp_path / "m.gguf", tmp_path / "out").warnings == []
    assert_same_logits(tmp_path / "out", model)


def test_llama_3s_frequency_factors_become_its_config(tmp_path):
    scaling = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    options = {"rope_theta": 1e5, "rope_scaling": scaling | {"original_max_position_embeddings": 8192}}
    model = write_model(tmp_path / "m.gguf", max_position_embeddings=32768, **options)
    factors = (1e5 ** -torch.arange(0, 1, 0.25) / model.model.rotary_emb.inv_freq).numpy()
    assert factors[0] == 1 and factors[-1] == pytest.approx(32)
    write_model(tmp_path / "m.gguf", header={"rope.freq_base": 1e5}, extra={"rope_freqs.weight": factors})
    assert list(tf.recipes.hf(tmp_path / "m.gguf", tmp_path / "out").dropped) == ["rope_freqs.weight"]
    assert torch.allclose(load(tmp_path / "out").model.rotary_emb.inv_freq, model.model.rotary_emb.inv_freq)
    write_model(tmp_path / "m.gguf", extra={"rope_freqs.weight": factors[::-1].copy()})
    assert "not Llama 3.1's" in run("hf", tmp_path / "m.gguf", tmp_path / "other").stderr


def test_a_sentencepiece_vocabulary_merges_by_score(tmp_path):
    write_model(tmp_path / "m.gguf")
    tf.recipes.hf(tmp_path / "m.gguf", tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = tokenizer("ab abc!<tool>x").input_ids
    assert [TOKENS[number] for number in ids] == ["<s>", "▁ab", "▁a", "bc", "<0x21>", "<tool>", "x"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == "ab abc!<tool>x"


def test_a_byte_level_vocabulary_cuts_words_as_its_header_says(tmp_path):
    tokens = ["<|end|>", "Ġ", "a", "1", "Ġa", "11", "1111", "aa"]
    vocabulary = {"model": "gpt2", "pre": "llama-bpe", "tokens": tokens, "merges": ["Ġ a", "1 1", "11 11"]}
    write_model(tmp_path / "m.gguf", tokenizer=vocabulary | {"eos_token_id": 0})
    tf.recipes.hf(tmp_path / "m.gguf", tmp_path / "out")
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("aa a1111<|end|>").input_ids
    assert [tokens[number] for number in ids] == ["aa", "Ġa", "11", "1", "1", "<|end|>"]


def test_smollm_cuts_off_digits_before_it_cuts_words(tmp_path):
    vocabulary = {"model": "gpt2", "pre": "smollm", "tokens": ["Ġ", "1", "ĠĠ"], "merges": ["Ġ Ġ"]}
    write_model(tmp_path / "m.gguf", tokenizer=vocabulary)
    tf.recipes.hf(tmp_path / "m.gguf", tmp_path / "out")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").tokenize("  1") == ["ĠĠ", "1"]


@pytest.mark.parametrize("name", ["align_256.gguf", "floats.gguf", "mxfp4_moe.gguf", "q4_k_m.gguf", "split"])
def test_a_case_loads(name, tmp_path):
    tf.recipes.hf(case(f"gguf/{name}"), tmp_path, dtype="bfloat16")
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "bfloat16"
    assert load(tmp_path)(torch.arange(5)[None]).logits.isfinite().all()


def test_other_architectures_are_refused_by_name(tmp_path):
    tensors = {"token_embd.weight": np.ones((4, 4), "f4")}
    result = run(
        "hf", gguf.write(tmp_path / "m.gguf", tensors, {"general.architecture": "gemma"}), tmp_path / "out"
    )
    assert (result.status, "gemma" in result.stderr) == (3, True)


@pytest.mark.parametrize(
    "header", [{"block_count": 3}, {"attention.head_count": [4, 4]}, {"rope.dimension_count": 4}]
)
def test_a_header_that_does_not_fit_is_refused(header, tmp_path):
    write_model(tmp_path / "m.gguf", header=header)
    assert run("hf", tmp_path / "m.gguf", tmp_path / "out").status == 3
