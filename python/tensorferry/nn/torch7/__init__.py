"""Torch7's nn, cudnn and nngraph networks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import Source
from tensorferry.networks.torch7.description import has_network

if TYPE_CHECKING:
    import torch


def claims(checkpoint: Checkpoint) -> bool:
    return has_network(checkpoint)


def build(checkpoint: Checkpoint, source: Source, *, select: str | None = None) -> torch.nn.Module:
    """`select` is the dotted path of a network in a table, or of a module in a network."""
    from tensorferry.networks.torch7.state import choose_network
    from tensorferry.nn.torch7.assembly import assemble

    return assemble(choose_network(checkpoint, select), checkpoint)
