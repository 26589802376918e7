"""Finding the model inside a training state, and its own names below those of its wrappers."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from tensorferry.checkpoint import Checkpoint, derive
from tensorferry.checkpoint.history import parts_of
from tensorferry.checkpoint.tree import join, paths
from tensorferry.errors import InputError, listing
from tensorferry.tensors.tensor import Tensor

# The keys under which training scripts keep a model, the likeliest first.
_MODEL_KEYS = ("state_dict", "model_state_dict", "model", "module", "model_state", "app", "state")
_TRAINING_STATE = re.compile(
    r"(app\.)?(optim|optimizers?|(lr_)?schedulers?|(grad_)?scaler|rng|random|dataloader|train|trainer)"
    r"(_states?(_dict)?)?(\.|$)"
)
# DistributedDataParallel, torch.compile, FSDP, activation checkpointing and Lightning.
_WRAPPERS = re.compile(
    r"^(module\.)+|(?<![^.])_(orig_mod|forward_module|(fsdp|checkpoint|offload)_wrapped_module|fpw_module)\."
)
# How the names of a whole model begin. Whatever all names have in front of that is a wrapper's attribute.
# ChatGLM has Megatron's names below "transformer.", and keeps them.
_MODEL_START = (
    r"(model|transformer|gpt_neox|bert|roberta|distilbert|lm_head|tok_embeddings)\."
    r"|(?<!transformer\.)embedding\.word_"
)


def find_model(checkpoint: Checkpoint) -> Checkpoint:
    """The model's tensors alone, in a flat dict and under its own names."""
    path = _model_path(checkpoint.tree)
    parts = parts_of(checkpoint)
    inside = {name.removeprefix(path): name for name in parts if name.startswith(path)}
    names = {old: _unwrapped(name) for name, old in inside.items() if not _TRAINING_STATE.match(name)}
    if not names:
        raise InputError(f"it holds no model, only {listing(checkpoint, 3) or 'plain values'}")
    prefix = _wrapper_attributes(names.values(), checkpoint)
    model = {name.removeprefix(prefix): parts[old] for old, name in names.items()}
    if len(model) < len(names):
        raise InputError(
            "it holds a model both with and without a wrapper; choose one with --select or --exclude"
        )
    return derive(checkpoint, model, dropped="not part of the model", network=None)


def _model_path(node: Any, path: str = "") -> str:
    """What the names of the model's tensors begin with in a nested training state."""
    if not isinstance(node, dict) or _is_state_dict(node):
        return path + "." if path else ""
    holders = [key for key, value in node.items() if _holds_state_dict(value)]
    usual = [key for key in _MODEL_KEYS if key in holders]
    others = [key for key in holders if not _TRAINING_STATE.match(str(key))]
    if not usual and len(others) > 1:
        choices = listing(join(path, key) for key in others)
        raise InputError(f"it holds several models; choose one of {choices} with --select")
    key = next(iter(usual + others), None)
    return _model_path(None, path) if key is None else _model_path(node[key], join(path, key))


def _is_state_dict(node: dict[Any, Any]) -> bool:
    return any(isinstance(value, Tensor) and "." in str(key) for key, value in node.items())


def _holds_state_dict(node: Any) -> bool:
    if not isinstance(node, dict) or not any(isinstance(leaf, Tensor) for _, leaf in paths(node)):
        return False
    return _is_state_dict(node) or any(map(_holds_state_dict, node.values()))


def _unwrapped(name: str) -> str:
    shorter = _WRAPPERS.sub("", name)
    return name if shorter == name else _unwrapped(shorter)


def _wrapper_attributes(names: Collection[str], state: Checkpoint) -> str:
    """The longest prefix of all the names that is followed by the start of a model, such as Lightning's "model."."""
    # Most models with a head keep the rest under the name of their type, such as "albert." or "deberta.".
    kind = str(state.companions.config.get("model_type", "model")).partition("-")[0]
    start = re.compile(rf"{_MODEL_START}|{re.escape(kind)}\.")
    words = next(iter(names)).split(".")
    prefixes = (".".join(words[:count]) + "." for count in range(len(words) - 1, 0, -1))
    shared = [prefix for prefix in prefixes if all(name.startswith(prefix) for name in names)]
    for prefix in shared:
        if any(start.match(name, len(prefix)) for name in names):
            return prefix
    is_lightning = isinstance(state.tree, dict) and "pytorch-lightning_version" in state.tree
    return shared[-1] if shared and is_lightning else ""
