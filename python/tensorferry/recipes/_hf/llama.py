"""The Llama-like architectures of Meta and Megatron."""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.recipes._hf.architecture import Architecture, Model, Value, has, layer_count, setting, size

_EMBEDDING, _LAYER = "model.embed_tokens.weight", "model.layers.0."
_LLAMA_3_WORDS = 128256


def _kind(model: Model) -> str:
    """Qwen's models are Llamas with biases on the queries, keys and values, or with norms there."""
    attention = {name.removeprefix(f"{_LAYER}self_attn.") for name in model.tensors}
    if "q_norm.weight" in attention:
        return "qwen3"
    return "qwen2" if "q_proj.bias" in attention and "o_proj.bias" not in attention else "llama"


# What the tensors of any Llama-like model tell.
MEASURED = {
    "architectures": lambda model: [_kind(model).capitalize() + "ForCausalLM"],
    "model_type": _kind,
    "vocab_size": size(_EMBEDDING, 0),
    "hidden_size": size(_EMBEDDING, 1),
    "intermediate_size": size(f"{_LAYER}mlp.down_proj.weight", 1),
    "num_hidden_layers": layer_count("model.layers."),
    "hidden_act": "silu",
    "attention_bias": has(f"{_LAYER}self_attn.o_proj.bias"),
    "mlp_bias": has(f"{_LAYER}mlp.down_proj.bias"),
    "tie_word_embeddings": lambda model: "lm_head.weight" not in model.tensors,
}


def _head_size(heads: str) -> Value:
    queries = size(f"{_LAYER}self_attn.q_proj.weight", 0)
    return lambda model: queries(model) // setting(heads, required=True)(model)


def _scaled_rope(switch: str) -> Value:
    """Llama 3.1's scaling of the rotary frequencies, if the setting `switch` turns it on."""

    def scaling(model: Model) -> dict[str, Any] | None:
        # The two sizes of Llama 3.2 use another factor, and their params.json does not say so.
        is_3_2 = (model.settings.get("dim"), model.settings.get("n_layers")) in ((2048, 16), (3072, 28))
        factor = setting("rope_scaling_factor", default=32 if is_3_2 else 8)(model)
        ranges = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
        return (
            {"rope_type": "llama3", "factor": float(factor), **ranges} if model.settings.get(switch) else None
        )

    return scaling


def _meta_context(model: Model) -> int:
    """params.json seldom has the context length, but each release has a base frequency of its own."""
    usual = {500000: 8192, 1000000: 16384}.get(model.settings.get("rope_theta", 0), 4096)
    return model.settings.get("max_seq_len") or (131072 if model.settings.get("use_scaled_rope") else usual)


def _meta_token(llama_2: int, llama_3: int) -> Value:
    return lambda model: llama_3 if size(_EMBEDDING, 0)(model) == _LLAMA_3_WORDS else llama_2


def _with_meta_tokenizer(model: Model) -> Checkpoint:
    """Llama 2's tokenizer.model is SentencePiece's, which transformers reads. Llama 3's is only a list of words."""
    result = model.tensors
    tokenizer = result.companions.source("tokenizer.model")
    if tokenizer is None or result.companions.has("tokenizer_config.json"):
        return result
    if tokenizer.head.startswith(b"\n"):
        tokens = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": True}
        files = {"tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer", **tokens}}
        return result.replace(companions=result.companions.changed(files))
    return result.replace(companions=result.companions.changed({"tokenizer.model": None}))


def _warn_of_padding(model: Model) -> Checkpoint:
    padded = model.settings.get("padded_vocab_size")
    if not model.settings.get("vocab_size") and size(_EMBEDDING, 0)(model) == padded:
        model.tensors.warn(
            "it does not record the size of its vocabulary, so any padding stays; see --config"
        )
    return model.tensors


META = Architecture(
    "Meta's Llama",
    marker=r"layers\.0\.attention\.wq\.weight",
    map="meta-llama",
    settings_file="params.json",
    supported={
        "moe": (),
        "moe_args": (),
        "sliding_window": (),
        "use_qk_norm": (False,),
        "quantization_args": (),
    },
    config={
        **MEASURED,
        "num_attention_heads": setting("n_heads", required=True),
        "num_key_value_heads": setting("n_kv_heads", "n_heads"),
        "head_dim": _head_size("n_heads"),
        "rms_norm_eps": setting("norm_eps", default=1e-5),
        "rope_theta": setting("rope_theta", default=10000.0),
        "rope_scaling": _scaled_rope("use_scaled_rope"),
        "max_position_embeddings": _meta_context,
        "bos_token_id": _meta_token(1, 128000),
        "eos_token_id": _meta_token(2, 128001),
    },
    complete=_with_meta_tokenizer,
)

_OFF = (False,)
MEGATRON = Architecture(
    "a Megatron model",
    marker=r"(language_model\.)?embedding\.word_embeddings\.weight",
    map="megatron-llama",
    supported={
        "swiglu": (True,),
        "normalization": ("RMSNorm",),
        "position_embedding_type": ("rope",),
        "rotary_percent": (1,),
        "checkpoint_version": (2, 3),
        "softmax_type": ("vanilla",),
        **dict.fromkeys(("num_experts", "window_size", "no_rope_freq", "mtp_num_layers"), (0,)),
        "rotary_seq_len_interpolation_factor": (1,),
        **dict.fromkeys(("rotary_interleaved", "attention_output_gate", "multi_latent_attention"), _OFF),
        **dict.fromkeys(("apply_layernorm_1p", "layernorm_zero_centered_gamma", "qk_l2_norm"), _OFF),
        **dict.fromkeys(("apply_residual_connection_post_layernorm", "use_mup"), _OFF),
    },
    config={
        **MEASURED,
        "num_attention_heads": setting("num_attention_heads", required=True),
        "num_key_value_heads": setting("num_query_groups", "num_attention_heads"),
        "head_dim": _head_size("num_attention_heads"),
        "rms_norm_eps": setting("norm_epsilon", "layernorm_epsilon", default=1e-5),
        "rope_theta": lambda model: float(setting("rotary_base", "rope_theta", default=10000)(model)),
        "rope_scaling": _scaled_rope("use_rope_scaling"),
        "max_position_embeddings": setting("max_position_embeddings", "seq_length"),
        # An output layer that is missing must not pass for a tied one.
        "tie_word_embeddings": lambda model: (
            not model.settings.get("untie_embeddings_and_output_weights")
            and "lm_head.weight" not in model.tensors
        ),
    },
    complete=_warn_of_padding,
)
