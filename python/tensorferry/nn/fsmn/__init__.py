"""FunASR's and WeKWS's FSMN, from a state dict or from Kaldi text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorferry.api import reading
from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import PathLike, Source
from tensorferry.formats.fsmn.network import config as configs
from tensorferry.formats.fsmn.network import loading, nnet1, state_dict

if TYPE_CHECKING:
    import torch


def recognises(checkpoint: Checkpoint) -> bool:
    """Whether it is an FSMN. A file that plain `convert` made from Kaldi text counts as nnet1 instead."""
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
        model = loading.with_naming(model, given)
    settings = given or (configs.beside(source) if model.softmax is None else None)
    if settings and not model.sizes.output_dim2:
        settings = settings.for_one_head(model)
    model = loading.with_config(model, settings, checkpoint.warn)
    return Model(model, delayed=model.is_wekws and not is_text)
