"""The architectures that `hf` renames. To add one, write its map and its `Architecture`, and list it here."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.recipes._hf import bert, gguf, llama
from tensorferry.recipes._hf.architecture import Architecture

ARCHITECTURES = (
    llama.META,
    llama.MEGATRON,
    *gguf.ARCHITECTURES,
    bert.GOOGLE,
    Architecture(
        "one of transformers' Flax models",
        marker=r".*\.(query|q_proj|q|q_lin|c_attn)\.kernel",
        map="flax-torch",
        config={},
    ),
)
SETTINGS_FILES = [each.settings_file for each in ARCHITECTURES if each.settings_file]


def recognise(checkpoint: Checkpoint) -> Architecture | None:
    """The checkpoint's architecture, or None if its names are taken to be transformers' own."""
    return next((each for each in ARCHITECTURES if each.describes(checkpoint)), None)
