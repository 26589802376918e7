"""The shapes that a transformers config implies for the tensors whose names most architectures share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tensorferry.tensors.tensor import Tensor

_ROOT = r"(model\.|transformer\.)*"
_EMBEDDING = rf"{_ROOT}(embed_tokens|wte|shared)\.weight"
_WIDTH = ("hidden_size", "n_embd", "d_model")
# For each name, the keys that may give the size of each axis. None is any size.
_SHAPES = {
    _EMBEDDING: (("vocab_size",), _WIDTH),
    rf"{_ROOT}lm_head\.weight": (("vocab_size",), None),
    rf"{_ROOT}(norm|ln_f|layers\.\d+\.input_layernorm|h\.\d+\.ln_1|encoder\.final_layer_norm)\.weight": (
        _WIDTH,
    ),
}
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp")
_CONV1D_LAYERS = ("c_attn", "c_fc", "c_proj", "q_attn")


def mismatches(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> list[str]:
    """Each tensor whose shape is not what the config, or else the width of the embedding, implies."""
    embedding = next((tensor for name, tensor in tensors.items() if re.fullmatch(_EMBEDDING, name)), None)
    sizes = {key: (size, f"the config's {key}") for key, size in config.items() if type(size) is int}
    if embedding is not None and embedding.ndim == 2:
        sizes.setdefault(_WIDTH[-1], (embedding.shape[1], "the embedding's width"))
    return [
        f"{name} has the shape {list(tensors[name].shape)}, but {meaning} is {size}"
        for name, axes in _known(tensors)
        for actual, keys in zip(tensors[name].shape, axes, strict=True)
        for size, meaning in [sizes[key] for key in keys or () if key in sizes][:1]
        if actual != size
    ]


def checked_vectors(tensors: Mapping[str, Tensor]) -> set[str]:
    """The norms, if there is an embedding, with whose width `mismatches` compares them even without a config."""
    known = dict(_known(tensors))
    has_embedding = any(re.fullmatch(_EMBEDDING, name) for name in known)
    return {name for name, axes in known.items() if has_embedding and axes == (_WIDTH,)}


def is_conv1d(module: str, config: Mapping[str, Any]) -> bool:
    """Whether a module is one of the Conv1D layers of GPT-2 and its kin, whose weights are [in, out]."""
    return config.get("model_type") in _CONV1D_MODELS and module.rpartition(".")[2] in _CONV1D_LAYERS


def _known(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, tuple[tuple[str, ...] | None, ...]]]:
    for pattern, axes in _SHAPES.items():
        matches = filter(re.compile(pattern).fullmatch, tensors)
        yield from ((name, axes) for name in matches if tensors[name].ndim == len(axes))
