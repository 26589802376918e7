"""FSMN networks: `model` is what they are, and `state_dict`, `nnet1` and `config` are how they are stored."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint
from tensorferry.networks.fsmn import nnet1, state_dict
from tensorferry.tensor import Tensor


def under_kaldi_names(weights: Mapping[str, Tensor], template: Checkpoint) -> Mapping[str, Tensor] | None:
    """FunASR's or WeKWS's weights as an FSMN template names and lays them out, or None if these are not that.

    A tensor that has no place in the template keeps its name, for the caller to report.
    """
    naming = state_dict.Naming.find(weights)
    if naming is None or not nnet1.is_fsmn(template):
        return None
    renamed = dict(weights)
    for kaldi_name, name in nnet1.names(template).items():
        if (stored := naming.stored(name)) in renamed:
            renamed[kaldi_name] = nnet1.to_kaldi(name, renamed.pop(stored))
    return renamed
