"""GGUF's llama and qwen2, with the config and the tokenizer that the header describes."""

from __future__ import annotations

import math
from typing import Any

from tensorferry.checkpoint import Checkpoint, derive
from tensorferry.checkpoint.history import parts_of
from tensorferry.containers.model_folders import TOKENIZER_FILES
from tensorferry.errors import InputError
from tensorferry.recipes._hf.architecture import Architecture, Model, Value, setting, size
from tensorferry.recipes._hf.gguf_tokenizer import tokenizer_files
from tensorferry.recipes._hf.llama import MEASURED
from tensorferry.tensors.tensor import to_list

_MARKER = r"(token_embd|blk\.0\.\w+)\.weight.*"
_ROPE_FACTORS = "rope_freqs.weight"
# The wavelengths, as shares of 8192 tokens, between which Llama 3.1 blends into its longer ones.
_LLAMA_3_RANGES = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}


def _number(key: str, default: float | None = None, *, required: bool = False) -> Value:
    """A positive number of the header, whose keys begin with the architecture's name."""

    def value(model: Model) -> float | None:
        name = f"{model.settings['general.architecture']}.{key}"
        found = setting(name, default=default, required=required)(model)
        if found is not None and not (isinstance(found, int | float) and 0 <= found < math.inf):
            raise InputError(f"its {name} is {found!r}, where one number is due")
        return found or default

    return value


_HEADS = _number("attention.head_count", 1, required=True)
_EXPERTS = _number("expert_count")
_THETA = _number("rope.freq_base", 10000.0)


def _kind(model: Model) -> str:
    return "mixtral" if _EXPERTS(model) else str(model.settings["general.architecture"])


def _head_size(model: Model) -> int:
    rows: int = size("model.layers.0.self_attn.q_proj.weight", 0)(model) // _HEADS(model)
    for key in ("rope.dimension_count", "attention.key_length", "attention.value_length"):
        if _number(key, rows)(model) != rows:
            raise InputError(
                f"its {key} is not the size of a head ({rows}), which transformers cannot express"
            )
    return rows


def _rope_scaling(model: Model) -> dict[str, Any] | None:
    if _ROPE_FACTORS in model.tensors:
        return _llama_3_scaling(to_list(model.tensors[_ROPE_FACTORS]), _THETA(model))
    kind = model.settings.get(f"{model.settings['general.architecture']}.rope.scaling.type", "linear")
    factor = _number("rope.scaling.factor")(model) or _number("rope.scale_linear")(model)
    if kind == "none" or factor in (None, 1):
        return None
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        length = _number("rope.scaling.original_context_length")(model) or _number("context_length")(model)
        return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": length}
    raise InputError(
        f"its scaling of the rotary frequencies, {kind!r}, is not known; name a config with --config"
    )


def _llama_3_scaling(divisors: list[float], theta: float) -> dict[str, Any]:
    """The settings from which llama.cpp's converter worked out what each rotary frequency is divided by."""
    low, high, length = _LLAMA_3_RANGES.values()
    factor = max([1.0, *divisors])
    for index, found in enumerate(divisors):
        wavelength = 2 * math.pi * theta ** (index / len(divisors))
        kept = min(max((length / wavelength - low) / (high - low), 0), 1)
        if not math.isclose(found, 1 / (kept + (1 - kept) / factor), rel_tol=1e-4):
            raise InputError(f"its {_ROPE_FACTORS} is not Llama 3.1's scaling; name a config with --config")
    return {"rope_type": "llama3", "factor": factor, **_LLAMA_3_RANGES}


def _complete(model: Model) -> Checkpoint:
    result = model.tensors
    if _ROPE_FACTORS in result:
        config = result.companions.config
        if not (config.get("rope_scaling") or (config.get("rope_parameters") or {}).get("factor")):
            raise InputError(f"it has {_ROPE_FACTORS}, but the config has no rope_scaling")
        parts = {name: part for name, part in parts_of(result).items() if name != _ROPE_FACTORS}
        result = derive(result, parts, dropped="it is the config's rope_scaling")
    if any(map(result.companions.has, TOKENIZER_FILES)):
        return result
    return result.replace(companions=result.companions.changed(tokenizer_files(model.settings, result.warn)))


_CONFIG = {
    **MEASURED,
    "architectures": lambda model: [_kind(model).capitalize() + "ForCausalLM"],
    "model_type": _kind,
    "intermediate_size": _number("feed_forward_length", required=True),
    "num_hidden_layers": _number("block_count", required=True),
    "num_attention_heads": _HEADS,
    "num_key_value_heads": lambda model: _number("attention.head_count_kv")(model) or _HEADS(model),
    "head_dim": _head_size,
    "num_local_experts": _EXPERTS,
    "num_experts_per_tok": _number("expert_used_count"),
    "max_position_embeddings": _number("context_length"),
    "rms_norm_eps": _number("attention.layer_norm_rms_epsilon", required=True),
    "rope_theta": _THETA,
    "rope_scaling": _rope_scaling,
    "bos_token_id": setting("tokenizer.ggml.bos_token_id"),
    "eos_token_id": setting("tokenizer.ggml.eos_token_id"),
    "pad_token_id": setting("tokenizer.ggml.padding_token_id"),
    "dtype": "float32",  # The only one that holds any mixture of types.
}

ARCHITECTURES = (
    *(
        Architecture(
            "a GGUF model",
            marker=_MARKER,
            map=f"gguf-{name}",
            config=_CONFIG,
            when={"general.architecture": name},
            supported={"general.type": ("model",)},
            complete=_complete,
        )
        for name in ("llama", "qwen2")
    ),
    # Other architectures have the same names, and weights that mean something else.
    Architecture("a GGUF model", marker=_MARKER, map="", config={}, supported={"general.architecture": ()}),
)
