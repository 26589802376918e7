"""The steps of loading an FSMN that the recipe and the module share, so that both give the same tensors."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.formats.fsmn.network.config import Config
from tensorferry.formats.fsmn.network.model import MEAN, Fsmn

NORMALISATION_SUFFIX = ".mvn"  # added to the name of a Kaldi text


def is_kaldi(checkpoint: Checkpoint) -> bool:
    return (checkpoint.network or {}).get("kind") == "nnet1"


def with_naming(model: Fsmn, config: Config | None, names: str | None = None) -> Fsmn:
    """Choose FunASR's or WeKWS's names for a model from Kaldi. Only WeKWS keeps normalisation in its state dict."""
    is_wekws = names == "wekws" if names else config.is_wekws if config else MEAN in model.tensors
    if not is_wekws and MEAN in model.tensors:
        raise InputError("FunASR's state dict has no place for feature normalisation; WeKWS's has")
    if is_wekws and model.sizes.output_dim2:
        raise InputError("WeKWS has no model with two heads")
    if is_wekws and set((model.strides or (1, 1))[: 1 + bool(model.sizes.rorder)]) != {1}:
        raise InputError(f"WeKWS always computes with stride 1, but the model's strides are {model.strides}")
    return model._replace(is_wekws=is_wekws)


def with_config(model: Fsmn, config: Config | None, warn: Callable[[str], None]) -> Fsmn:
    """The model in float32, with its strides and softmax from the config or else by default."""
    if config:
        model = config.apply(model, warn)
    elif model.strides is None and not model.is_wekws:
        warn("the weights do not record the strides and no config was given, so stride 1 was assumed")
    for dtype in sorted({tensor.dtype for tensor in model.tensors.values()} - {"float32"}):
        warn(f"{dtype} was {'rounded' if dtype == 'float64' else 'widened'} to float32")
    tensors = {name: tensor.cast("float32") for name, tensor in model.tensors.items()}
    softmax = False if model.is_wekws else model.softmax
    return model._replace(tensors=tensors, strides=model.strides or (1, 1), softmax=softmax)
