"""Checking that a model has every tensor that its config calls for, without transformers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import model_shapes
from tensorferry.errors import InputError, listing, problem_list
from tensorferry.tensors.tensor import Tensor, to_list

Shapes = dict[str, tuple[int, ...]]

_HEAD = "lm_head.weight"
_LLAMA_LIKE = ("llama", "mistral", "qwen2", "qwen3")
# Nearly every model of transformers has one of these in some name.
_FAMILIAR = re.compile(
    r"embed_(tokens|in)\.|embeddings\.|embedder\.|patch_embed|wte\.|shared\.|encoder\.layers?\."
)
# For common types whose every name is not known here, how one of their names must end.
_TYPICAL = {
    **dict.fromkeys(
        ("bert", "roberta", "xlm-roberta", "electra", "ernie"), "layer.0.attention.self.query.weight"
    ),
    **dict.fromkeys(("t5", "mt5"), "encoder.block.0.layer.0.SelfAttention.q.weight"),
    **dict.fromkeys(
        ("gemma", "gemma2", "mixtral", "qwen2_moe", "qwen3_moe"), "layers.0.self_attn.q_proj.weight"
    ),
}
_LAYER = re.compile(r"(?:^|\.)(?:layers?|h|blocks?)\.(\d+)\.")
_TENSORFLOW_NAME = re.compile(r"(:0|\.vars\.\d+|/kernel|/VARIABLE_VALUE)$")
_ADVICE = "name the right config with --config, or rename the tensors with --map"


def check_complete(checkpoint: Checkpoint, *, is_trusted: bool) -> None:
    """Refuse weights that transformers would not find, or of which it would fill some in at random.

    `is_trusted` says that they lay beside this config under these names already.
    """
    config = checkpoint.companions.config
    if adapters := [name for name in checkpoint if ".lora_A." in name]:
        raise InputError(f"it holds LoRA adapters that are not merged, such as {adapters[0]!r}; see --lora")
    kind = config.get("model_type")
    describe = _llama if kind in _LLAMA_LIKE else _gpt2 if kind == "gpt2" else None
    if describe and not config.get("quantization_config") and "auto_map" not in config:
        try:
            base, shapes = describe(config)
        except (KeyError, TypeError, ZeroDivisionError) as error:
            raise InputError(f"its config lacks a size, or has one that is no number ({error})") from None
        problems = _compare(checkpoint, config, base, shapes)
    else:
        problems = [] if is_trusted else _check_roughly(checkpoint, config)
    if problems:
        raise problem_list(f"the tensors do not fit the config of a {kind!r} model ({_ADVICE})", problems, 10)


def _compare(checkpoint: Checkpoint, config: Mapping[str, Any], base: str, shapes: Shapes) -> list[str]:
    """`shapes` are those of the base model, whose names may or may not begin with `base`."""
    prefix = base if any(name.startswith(base) for name in checkpoint) else ""
    expected = {prefix + name: shape for name, shape in shapes.items()}
    classes = config.get("architectures") or ["ForCausalLM"]
    is_tied = config.get("tie_word_embeddings", config["model_type"] == "gpt2")
    if _HEAD in checkpoint or (not is_tied and str(classes[0]).endswith(("ForCausalLM", "LMHeadModel"))):
        expected[_HEAD] = next(iter(shapes.values()))
    if is_tied and _HEAD in checkpoint and (embedding := next(iter(expected))) not in checkpoint:
        del expected[embedding]  # Either name will do.
    problems = [
        f"{name} is missing"
        if name not in checkpoint
        else f"{name} has the shape {list(checkpoint[name].shape)}, not {list(shape)}"
        for name, shape in expected.items()
        if name not in checkpoint or checkpoint[name].shape != shape
    ]
    # These would be left out when it is loaded. Older files have buffers there, which are not needed.
    problems += [
        f"the config has no place for {name}"
        for name in checkpoint
        if name not in expected
        and _LAYER.search(name)
        and not name.endswith(("inv_freq", "attn.bias", "masked_bias"))
        and not _is_zero_bias(name, checkpoint[name])
    ]
    return problems


def _is_zero_bias(name: str, tensor: Tensor) -> bool:
    """Old GPTQ files give every layer one."""
    return name.endswith(".bias") and tensor.ndim == 1 and not any(to_list(tensor))


def _check_roughly(checkpoint: Checkpoint, config: Mapping[str, Any]) -> list[str]:
    if foreign := list(filter(_TENSORFLOW_NAME.search, checkpoint)):
        return [f"its names are TensorFlow's or Keras's: {listing(foreign, 3)}"]
    if "auto_map" not in config and not any(map(_FAMILIAR.search, checkpoint)):
        return [f"its names are not of an architecture that is known: {listing(checkpoint, 3)}"]
    typical = _TYPICAL.get(str(config.get("model_type")), "")
    if not config.get("quantization_config") and not any(name.endswith(typical) for name in checkpoint):
        return [f"no name ends with {typical}"]
    checkpoint.warn(
        f"the names of a {config.get('model_type')!r} model were not checked one by one; "
        "see that from_pretrained reports no missing keys"
    )
    problems = [] if config.get("quantization_config") else model_shapes.mismatches(checkpoint, config)
    layers = {int(number[1]) for number in map(_LAYER.search, checkpoint) if number}
    count = config.get("num_hidden_layers")
    if layers and type(count) is int and len(layers) < count:
        problems.append(f"there are {len(layers)} layers, but the config's num_hidden_layers is {count}")
    return problems


def _llama(config: Mapping[str, Any]) -> tuple[str, Shapes]:
    kind, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    heads = config["num_attention_heads"]
    head = config.get("head_dim") or (128 if kind == "qwen3" else width // heads)
    keys = head * (config.get("num_key_value_heads") or heads)
    attention = {
        "q": (head * heads, width),
        "k": (keys, width),
        "v": (keys, width),
        "o": (width, head * heads),
    }
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    layer: Shapes = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    for module, matrices, has_bias in (("self_attn", attention, "attention_bias"), ("mlp", mlp, "mlp_bias")):
        for name, shape in matrices.items():
            layer[f"{module}.{name}_proj.weight"] = shape
            if name in ("q", "k", "v") if kind == "qwen2" else config.get(has_bias):
                layer[f"{module}.{name}_proj.bias"] = shape[:1]
    if kind == "qwen3":
        layer |= {"self_attn.q_norm.weight": (head,), "self_attn.k_norm.weight": (head,)}
    outer: Shapes = {"embed_tokens.weight": (config["vocab_size"], width), "norm.weight": (width,)}
    return "model.", outer | _repeated("layers", config["num_hidden_layers"], layer)


def _gpt2(config: Mapping[str, Any]) -> tuple[str, Shapes]:
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    weights: Shapes = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    weights |= {"ln_2": (width,), "mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
    modules = _repeated("h", config["n_layer"], weights) | {"ln_f": (width,)}
    shapes: Shapes = {
        "wte.weight": (config["vocab_size"], width),
        "wpe.weight": (config["n_positions"], width),
    }
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return "transformer.", shapes


def _repeated(name: str, count: int, layer: Shapes) -> Shapes:
    _core.Limit("objects").check(count * len(layer), "the config's number of layers")
    return {f"{name}.{number}.{key}": shape for number in range(count) for key, shape in layer.items()}
