"""What a tensor's name says, in whichever framework's spelling: its layer, its role there, its words."""

from __future__ import annotations

import re
from functools import lru_cache

# The last part of a name, by the role that it gives the tensor in its layer. Keras 3 only counts a layer's `vars`.
_ROLES = {
    "mean": ("running_mean", "moving_mean", "stats_mean", "mean", "vars.2"),
    "variance": ("running_var", "moving_variance", "stats_var", "variance", "var", "vars.3"),
    "counter": ("num_batches_tracked",),
    "weight": ("weight", "weights", "kernel", "depthwise_kernel", "w", "w_0", "gamma", "scale", "vars.0"),
    "bias": ("bias", "biases", "b", "b_0", "beta", "offset", "vars.1"),
}
_ROLE_OF = {spelling: role for role, spellings in _ROLES.items() for spelling in spellings}
_FIELD = re.compile(
    rf"(?:^|[./_]+)({'|'.join(map(re.escape, _ROLE_OF))})(?::0|/\.ATTRIBUTES/VARIABLE_VALUE)?$",
    flags=re.IGNORECASE,
)
# TensorFlow can store a Keras 3 model's own weights under `optimizer/_trainable_variables`.
_OPTIMIZER = re.compile(
    r"(?P<start>^(?:optimizer(?:_weights|_states|_state_dict)?|opt_state)[./](?!_trainable_variables))"
    r"|(?P<middle>/\.OPTIMIZER_SLOT/)"
    r"|(?P<end>(?:/(?:adam_[mv]|(?:Adam|AdamWeightDecayOptimizer|Momentum|RMSProp|Adagrad)(?:_1)?)"
    r"|_(?:moment[12]|velocity|beta[12]_pow_acc)_0)$)"
)
_SYNONYMS = {
    "query": ("q", "wq"),
    "key": ("k", "wk"),
    "value": ("v", "wv"),
    "output": ("out", "o", "wo"),
    "attention": ("att", "attn"),
    "norm": ("ln", "bn", "layernorm", "batchnorm", "normalization"),
    "embedding": ("emb", "embed", "embeddings"),
    "position": ("pos", "positions"),
    "convolution": ("conv",),
    "layer": ("layers", "block", "blocks", "h"),
    "mlp": ("ffn", "ff"),
    "shortcut": ("downsample", "skip"),
    "pooler": ("pooled",),
    "transform": ("trans",),
}
_MEANING = {word: meaning for meaning, words in _SYNONYMS.items() for word in words}
# A number with a leading zero stays text, since a pattern could not spell it.
NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])")


@lru_cache(maxsize=1 << 16)
def split_field(name: str) -> tuple[str, str, str]:
    """A name's layer, the rest of it, and its role. A name that ends in no known role is a layer's weight."""
    match = _FIELD.search(name)
    return (name[: match.start()], match[0], _ROLE_OF[match[1].lower()]) if match else (name, "", "weight")


def layer_of(name: str) -> str:
    return split_field(name)[0]


def role_of(name: str) -> str:
    return split_field(name)[2]


def is_counter(name: str) -> bool:
    return role_of(name) == "counter"


def optimizer_pattern(name: str) -> str | None:
    """If the name is that of an optimizer's state, a map's pattern for it and its like."""
    match = _OPTIMIZER.search(name)
    if match is None:
        return None
    return ("" if match["start"] else "{weight:any}") + match[0] + ("" if match["end"] else "{state:any}")


@lru_cache(maxsize=1 << 16)
def words_of(name: str) -> frozenset[str]:
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    return frozenset(_MEANING.get(word, word) for word in words)


def numbers_of(name: str) -> list[int]:
    return [int(number) for number in NUMBER.findall(name)]


def kind_of(name: str) -> tuple[str, ...]:
    """The text around a name's numbers, which is the same in each numbered layer."""
    return tuple(NUMBER.split(name)[::2])


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts layer 2 before layer 10."""
    return [(int(part), "") if i % 2 else (-1, part) for i, part in enumerate(NUMBER.split(name))]


def likeness(first: str, second: str) -> tuple[bool, bool, float]:
    """A sort key that is greatest for the names that most likely mean the same tensor."""
    words, others = words_of(layer_of(first)), words_of(layer_of(second))
    return (
        role_of(first) == role_of(second),
        numbers_of(layer_of(first))[:1] == numbers_of(layer_of(second))[:1],
        len(words & others) / max(len(words | others), 1),
    )
