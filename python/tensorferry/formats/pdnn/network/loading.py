"""Reading a PDNN network from any checkpoint that holds one, choosing its activations, and checking it."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.errors import InputError, UsageError, near_miss
from tensorferry.files.source import PathLike, Source
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import Nnet1
from tensorferry.formats.pdnn.network import config, keys, nnet1, state_dict
from tensorferry.formats.pdnn.network.model import ACTIVATIONS, Layer, Network
from tensorferry.tensors import dtypes

Warn = Callable[[str], None]


def is_pdnn(checkpoint: Checkpoint) -> bool:
    """Whether it has PDNN's keys, or was converted from a file that had."""
    kind = checkpoint.network["kind"] if checkpoint.network else None
    return kind == state_dict.KIND or (kind in (None, config.KIND) and keys.are_keys(checkpoint))


def load(
    checkpoint: Checkpoint, warn: Warn, activation: str | None = None, cfg: PathLike | None = None
) -> Network:
    """The checked network. Its activation is the given one, or else the .cfg's, or else the one in its keys."""
    if activation not in (None, *ACTIVATIONS):
        hint = near_miss(str(activation), ACTIVATIONS)
        raise UsageError(f"unknown activation {activation!r}{hint}; choose one of {', '.join(ACTIVATIONS)}")
    network = as_stored(checkpoint, warn, config.read(Source.open(cfg)) if cfg is not None else None)
    layers = network.layers
    pool = _maxout_pool(layers)
    if activation is None and pool > 1 and all(layer.activation != "maxout" for layer in layers):
        warn(
            f"each hidden layer has {pool} times the outputs that the next takes, so they were read as maxout"
        )
        activation = "maxout"
    network = network._replace(layers=[_with_activation(layer, activation, pool, warn) for layer in layers])
    if not network.flips:
        warn("the filters are cuda-convnet's (use_fast), so they were not flipped; check the outputs")
    check(network)
    return network


def as_stored(checkpoint: Checkpoint, warn: Warn, settings: config.Config | None = None) -> Network:
    """The network as far as the file and its .cfg say, with nothing guessed."""
    kind = checkpoint.network["kind"] if checkpoint.network else None
    if (model := stored.model_of(checkpoint)) and isinstance(model.body, Nnet1):
        network = nnet1.read(checkpoint, model.body, warn)
    elif kind not in (None, config.KIND, state_dict.KIND):
        raise InputError(f"it is a {kind} model; only Kaldi's nnet1 and PyTorch convert to PDNN")
    elif keys.are_keys(checkpoint):
        network = keys.read(checkpoint)
    else:
        network = state_dict.read(checkpoint)
    if settings is None and kind == config.KIND:
        settings = config.from_description(JsonValue(checkpoint.network))
    return settings.apply(network) if settings else network


def check(network: Network) -> None:
    """Check that every layer is whole, and takes what the one before it gives."""
    for layer in network.layers:
        _check_parts(layer)
    shape = network.input_shape
    for layer in network.layers:
        if shape and layer.is_convolution:
            shape = _check_convolution(layer, shape)
        elif shape:
            _check_inputs(layer, math.prod(shape), "the convolutions give")
            shape = ()
    for before, layer in pairwise(network.layers):
        if layer.number != before.number + 1:
            raise InputError(f"layer {before.number + 1} is missing")
        if layer.is_convolution and not before.is_convolution:
            raise InputError(f"layer {layer.number} is a convolution, which cannot follow a dense layer")
        if layer.is_convolution == before.is_convolution:
            _check_inputs(layer, before.units, f"layer {before.number} gives")


def _maxout_pool(layers: list[Layer]) -> int:
    """The pool size that the dense layers' shapes agree on, or 0."""
    dense = [layer for layer in layers if not layer.is_convolution]
    ratios = {divmod(before.outputs, max(layer.inputs, 1)) for before, layer in pairwise(dense)}
    pool, remainder = ratios.pop() if len(ratios) == 1 else (0, 0)
    return 0 if remainder else pool


def _with_activation(layer: Layer, chosen: str | None, pool: int, warn: Warn) -> Layer:
    if layer.is_final:
        return layer
    if layer.is_convolution:  # The choice is for the dense layers, unless nothing else is known.
        name = layer.activation or (None if chosen == "maxout" else chosen)
    else:
        name = chosen or layer.activation
    if name is None:
        warn("the file records no activation, so sigmoid was assumed; an activation or a .cfg can be given")
    layer = layer._replace(activation=name or "sigmoid")
    if layer.is_convolution:
        return layer
    if name == "maxout" and not (layer.pool or pool):
        raise InputError(f"the shapes give no maxout pool size for layer {layer.number}; give the .cfg file")
    return layer._replace(pool=(layer.pool or (pool,)) if name == "maxout" else ())


def _check_parts(layer: Layer) -> None:
    tensors = {role: part.tensor for role, part in layer.parts.items()}
    names = {role: part.sources[0] for role, part in layer.parts.items()}
    for role, tensor in tensors.items():
        if tensor.kind != "dense" or dtypes.kind(tensor.dtype) != "float" or not tensor.size:
            raise InputError(f"{names[role]!r} should hold floating-point numbers, but is {tensor!r}")
    shapes = {role: layer.weight.shape if role.startswith("weight") else (layer.outputs,) for role in tensors}
    check_weights(tensors, shapes, f"layer {layer.number}", names.__getitem__)
    if min(layer.pool, default=1) < 1 or (layer.activation == "maxout" and layer.outputs % layer.pool[0]):
        raise InputError(f"layer {layer.number} cannot be pooled by {list(layer.pool)}")


def _check_convolution(layer: Layer, shape: tuple[int, ...]) -> tuple[int, ...]:
    if (
        len(shape) != 3
        or len(layer.pool) != 2
        or shape[0] != layer.inputs
        or min(layer.pooled_shape(shape)) < 1
    ):
        raise InputError(
            f"the filters and pooling of layer {layer.number} do not fit its input, {list(shape)}"
        )
    return layer.pooled_shape(shape)


def _check_inputs(layer: Layer, given: int, giver: str) -> None:
    if layer.inputs != given:
        name = layer.parts["weight"].sources[0]
        raise InputError(f"layer {layer.number} ({name!r}) takes {layer.inputs} inputs, but {giver} {given}")
