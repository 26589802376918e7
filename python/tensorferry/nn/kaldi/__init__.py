"""Kaldi's nnet1, nnet2 and nnet3 networks.

A component's maths is a plain function (`nnet1`, `nnet2`, `nnet3`) that `layers` binds to its tensors. nnet1 is a
`chain`. The other two are a graph: `planner` makes one `plan` of it for all lengths, `evaluation` runs that, and
`network` is the module around them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import UsageError
from tensorferry.files.source import Source
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import Nnet1, Nnet2, Nnet3

if TYPE_CHECKING:
    import torch


def recognises(checkpoint: Checkpoint) -> bool:
    return (checkpoint.network or {}).get("kind") in stored.NETWORK_KINDS


def build(
    checkpoint: Checkpoint,
    source: Source,
    *,
    output: str | int | Sequence[str | int] | None = None,
    frame_subsampling: int = 1,
    whole_utterance: bool | None = None,
    priors: bool = False,
) -> torch.nn.Module:
    from tensorferry.nn.kaldi import assembly, chain, layers
    from tensorferry.nn.speech import SpeechModule

    if not isinstance(frame_subsampling, int) or frame_subsampling < 1:
        raise UsageError(f"frame_subsampling must be a positive integer, not {frame_subsampling!r}")
    if not isinstance(priors, bool):
        raise UsageError(f"priors must be True or False, not a {type(priors).__name__}")
    are_several = isinstance(output, (list, tuple))
    if are_several and not output:
        raise UsageError("output must name at least one node")
    nodes = [
        str(node) for node in (output if isinstance(output, (list, tuple)) else [output]) if node is not None
    ]
    model = stored.model_of(checkpoint)
    assert model and isinstance(model.body, Nnet1 | Nnet2 | Nnet3)  # `recognises` has seen its kind.
    tensors = layers.copy_tensors(checkpoint)
    module: SpeechModule
    if not isinstance(model.body, Nnet1):
        module = assembly.build(
            model.body, tensors, nodes or ["output"], frame_subsampling, whole_utterance, priors
        )
    elif whole_utterance:
        raise UsageError("whole_utterance is for nnet3 networks that pool statistics, and this one is nnet1")
    elif priors:
        raise UsageError(
            "an nnet1 network holds no priors; Kaldi keeps its class frame counts in another file"
        )
    else:
        module = chain.build(model.body, tensors, "", nodes)
        module.frame_subsampling = frame_subsampling
    module.returns_tuple = are_several
    layers.add_remaining_tensors(module, tensors)
    return module
