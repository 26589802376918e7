"""Kaldi's nnet1, nnet2 and nnet3 networks.

A component's maths is a plain function (`nnet1`, `nnet2`, `nnet3`) that `layers` binds to its tensors. nnet1 is a
`chain`. The other two become a `graph`, which runs in `network` by a `schedule` for each input length, or by
a `sliding` one for all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import UsageError
from tensorferry.files.source import Source
from tensorferry.templates import check_described

if TYPE_CHECKING:
    import torch


def claims(checkpoint: Checkpoint) -> bool:
    return (checkpoint.network or {}).get("kind") in ("nnet1", "nnet2", "nnet3")


def build(
    checkpoint: Checkpoint,
    source: Source,
    *,
    output: str | int | None = None,
    frame_subsampling: int = 1,
    whole_utterance: bool | None = None,
) -> torch.nn.Module:
    from tensorferry.nn.kaldi import chain, layers, network

    if not isinstance(frame_subsampling, int) or frame_subsampling < 1:
        raise UsageError(f"frame_subsampling must be a positive integer, not {frame_subsampling!r}")
    description = checkpoint.network or {}
    check_described(checkpoint)
    tensors = layers.own_tensors(checkpoint)
    node = None if output is None else str(output)
    module: torch.nn.Module
    if description["kind"] != "nnet1":
        module = network.build(description, tensors, node, frame_subsampling, whole_utterance)
    elif whole_utterance:
        raise UsageError("whole_utterance is for nnet3 networks that pool statistics, and this one is nnet1")
    else:
        module = chain.build(description, tensors, "", node)
        module.frame_subsampling = frame_subsampling
    layers.keep_the_rest(module, tensors)
    return module
