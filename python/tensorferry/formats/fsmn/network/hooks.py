"""`--like` for an FSMN in Kaldi's form, and `inspect --network` for one in PyTorch's."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.checkpoint.history import parts_of
from tensorferry.formats.fsmn.network import nnet1, state_dict
from tensorferry.formats.fsmn.network.outline import outline
from tensorferry.plugin import FamilyHooks


def adopt(weights: Checkpoint, template: Checkpoint) -> dict[str, Part] | None:
    """FunASR's or WeKWS's weights as the template names and lays them out, or None if these are not that.

    A tensor that has no place in the template keeps its name, for the caller to report.
    """
    naming = state_dict.Naming.find(weights)
    if naming is None or not nnet1.is_fsmn(template):
        return None
    parts = parts_of(weights)
    for kaldi_name, name in nnet1.names(template).items():
        if part := parts.pop(naming.stored(name), None):
            parts[kaldi_name] = part.then(nnet1.to_kaldi(name, part.tensor), nnet1.operations(name))
    return parts


HOOKS = FamilyHooks(adopt=adopt, outline=outline)
