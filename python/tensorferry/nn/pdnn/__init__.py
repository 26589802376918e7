"""PDNN's dense, maxout and convolutional networks, as an `nn.Sequential` that takes [batch, features]."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import PathLike, Source
from tensorferry.formats.pdnn.network import keys, loading
from tensorferry.formats.pdnn.network.model import PARAMETERS

if TYPE_CHECKING:
    import torch


def recognises(checkpoint: Checkpoint) -> bool:
    return loading.is_pdnn(checkpoint)


def build(
    checkpoint: Checkpoint, source: Source, *, activation: str | None = None, cfg: PathLike | None = None
) -> torch.nn.Module:
    from tensorferry.nn.pdnn.layers import sequential

    network = loading.load(checkpoint, checkpoint.warn, activation, cfg)
    if keys.are_keys(checkpoint):  # The recipe leaves training state out too, unless it is asked.
        network = network._replace(layers=[layer.with_only(PARAMETERS) for layer in network.layers])
    return sequential(network)
