"""PDNN's dense, maxout and convolutional networks, as an `nn.Sequential` that takes [batch, features]."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import PathLike, Source
from tensorferry.networks.pdnn import config, keys, loading, state_dict
from tensorferry.networks.pdnn.model import PARAMETERS

if TYPE_CHECKING:
    import torch


def claims(checkpoint: Checkpoint) -> bool:
    kind = checkpoint.network["kind"] if checkpoint.network else None
    return kind == state_dict.KIND or (kind in (None, config.KIND) and keys.are_keys(checkpoint))


def build(
    checkpoint: Checkpoint, source: Source, *, activation: str | None = None, cfg: PathLike | None = None
) -> torch.nn.Module:
    from tensorferry.nn.pdnn.layers import sequential

    network = loading.load(checkpoint, checkpoint.warn, activation, cfg)
    if keys.are_keys(checkpoint):  # The recipe leaves training state out too, unless it is asked.
        network = network._replace(layers=[layer.with_only(PARAMETERS) for layer in network.layers])
    return sequential(network)
