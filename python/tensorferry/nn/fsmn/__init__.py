"""FunASR's and WeKWS's FSMN, from a state dict or from Kaldi text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry import reading
from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import PathLike, Source
from tensorferry.networks.fsmn import config as configs
from tensorferry.networks.fsmn import loading, nnet1, state_dict

if TYPE_CHECKING:
    import torch


def claims(checkpoint: Checkpoint) -> bool:
    """A file that plain `convert` made from Kaldi text has Kaldi's names, and is an nnet1 network like any other."""
    if checkpoint.format in ("kaldi", "kaldi-text"):
        return nnet1.is_fsmn(checkpoint)
    return state_dict.Naming.find(checkpoint) is not None


def build(checkpoint: Checkpoint, source: Source, *, config: PathLike | None = None) -> torch.nn.Module:
    from tensorferry.nn.fsmn.layers import Model

    given = None if config is None else configs.read(Source.open(config))
    is_text = loading.is_kaldi(checkpoint)
    model = nnet1.read(checkpoint) if is_text else state_dict.read(checkpoint)
    if is_text:
        if normalisation := source.sibling(source.name + loading.NORMALISATION_SUFFIX):
            model = nnet1.with_normalisation(model, reading.read(normalisation))
        # As in the recipe, a config that is only nearby renames nothing.
        model = loading.named_for(model, given)
    settings = given or (configs.beside(source) if model.softmax is None else None)
    if settings and not model.sizes.output_dim2:
        settings = settings.for_one_head(model)
    model = loading.settled(model, settings, checkpoint.warn)
    return Model(model, delayed=model.is_wekws and not is_text)
