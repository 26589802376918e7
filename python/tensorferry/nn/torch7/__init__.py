"""Torch7's nn, cudnn and nngraph networks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import Source
from tensorferry.formats.torch7.network.description import has_network

if TYPE_CHECKING:
    import torch


def recognises(checkpoint: Checkpoint) -> bool:
    return has_network(checkpoint)


def build(checkpoint: Checkpoint, source: Source, *, select: str | None = None) -> torch.nn.Module:
    """Build the module. `select` is the dotted path of a network in a table, or of a module in a network."""
    from tensorferry.formats.torch7.network.state import choose_network
    from tensorferry.nn.torch7.assembly import assemble

    return assemble(choose_network(checkpoint, select), checkpoint)
