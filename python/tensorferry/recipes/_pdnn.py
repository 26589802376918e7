"""PDNN <-> Kaldi nnet1 and PDNN <-> PyTorch, with the options of PDNN's and MXNet's `model_io`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import tensorferry as tf
from tensorferry.errors import InputError, UsageError, about
from tensorferry.files.names import split_compression
from tensorferry.files.source import PathLike
from tensorferry.formats import for_name
from tensorferry.networks.parts import assemble
from tensorferry.networks.pdnn import keys, loading, nnet1, state_dict
from tensorferry.networks.pdnn.model import CARRIES, MOMENTUM, PARAMETERS, Layer, Network
from tensorferry.reading import malformed_structure

if TYPE_CHECKING:
    from tensorferry.writing import Progress

Numbers = str | float | Sequence[float]


def pdnn(
    source: PathLike,
    target: PathLike,
    *,
    to: str | None = None,
    activation: str | None = None,
    cfg: PathLike | None = None,
    dialect: str | None = None,
    spec: str | None = None,
    factor: float = 1.0,
    factors: Numbers | None = None,
    input_dropout: float = 0.0,
    dropout: Numbers | None = None,
    hidden_layers: int = -1,
    start_layer: int = 0,
    final: bool = True,
    bottleneck: bool = False,
    gradients: bool = False,
    carries: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> tf.Report:
    """Convert a network between PDNN, Kaldi nnet1 and PyTorch. The options are those of `tensorferry pdnn`."""
    location = os.fspath(target)
    to = _target_format(location, to)
    if dialect is not None and (to != "pdnn" or dialect not in keys.DIALECTS):
        raise UsageError(f"--dialect goes with a PDNN target, and is one of {', '.join(keys.DIALECTS)}")
    if (gradients or carries) and to in ("kaldi", "kaldi-text"):
        raise UsageError("a Kaldi network has no place for --gradients or --carries")
    with tf.Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        checkpoint = tf.open(source)
        output.protect(checkpoint, *([] if cfg is None else [cfg]))
        with about(os.fspath(source)), malformed_structure():
            whole = loading.load(checkpoint, checkpoint.warn, activation, cfg)
            if spec is not None:
                _check_spec(whole, str(spec))
            _warn_of_zeros(whole, checkpoint)
            network = _scaled(whole, _multipliers(whole, factor, factors))
            network = _scaled(network, _keep_rates(whole, input_dropout, dropout))
            if bottleneck:
                hidden_layers, final = _bottleneck(whole, hidden_layers), False
            network = _selected(network, start_layer, hidden_layers, final)
            network = _with_training_state(network, gradients, carries, checkpoint)
            result = _stored(network._replace(dialect=dialect or network.dialect), checkpoint, to, location)
        result.dropped.update(_dropped(checkpoint, whole, network))
        output.save(result, target, to=to)
    return output.report


def _target_format(location: str, to: str | None) -> str | None:
    """None leaves it to the suffix, which then names a format that holds a state dict."""
    if to is not None:
        return to
    if keys.names_a_pickle(location) or split_compression(location)[0].lower().endswith(".json"):
        return "pdnn"
    by_name = for_name(location)
    return by_name.name if by_name else None


def _stored(network: Network, source: tf.Checkpoint, to: str | None, location: str) -> tf.Checkpoint:
    if to in ("kaldi", "kaldi-text"):
        return assemble(source, *nnet1.write(network))
    if to != "pdnn":
        return assemble(source, state_dict.write(network), state_dict.describe(network))
    pickled = keys.names_a_pickle(location)
    network = network._replace(dialect=keys.dialect_for(network, pickled))
    source.warnings += keys.losses(network)
    return assemble(source, keys.write(network, pickled=pickled), None)


def _hidden(network: Network) -> list[Layer]:
    return [layer for layer in network.layers if not layer.is_final]


def _check_spec(network: Network, spec: str) -> None:
    if not re.fullmatch(r"[0-9]+(:[0-9]+)+", spec):
        raise UsageError(f"--spec lists the sizes from input to output, such as 440:1024:1901, not {spec!r}")
    dense = [layer for layer in network.layers if not layer.is_convolution]
    sizes = [layer.inputs for layer in dense[:1]] + [layer.units for layer in dense]
    found = ":".join(map(str, sizes))
    if found != spec:
        raise InputError(f"the sizes of its dense layers are {found or 'none'}, but --spec says {spec}")


def _warn_of_zeros(network: Network, checkpoint: tf.Checkpoint) -> None:
    for layer in network.layers:
        # Trained weights fail this on their first row, so little is read.
        if not any(layer.weight[row].cast("float64").numpy().any() for row in range(layer.weight.shape[0])):
            cause = "; PDNN's _cnn2file saves filters so by default" if layer.is_convolution else ""
            checkpoint.warn(f"the weights of layer {layer.number} are all zeros{cause}")


def _numbers(flag: str, given: Numbers) -> list[float]:
    items = given.split(",") if isinstance(given, str) else given if isinstance(given, Sequence) else [given]
    try:
        numbers = [float(item) for item in items]
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"{flag} takes numbers, with commas between several, not {given!r}")
    return numbers


def _multipliers(network: Network, factor: float, factors: Numbers | None) -> list[float]:
    count, (common,) = len(network.layers), _numbers("--factor", [factor])
    each = _numbers("--factors", 1 if factors is None else factors)
    if len(each) not in (1, count):
        raise UsageError(
            f"--factors needs one number, or one for each of the {count} layers, not {len(each)}"
        )
    pairs = zip(network.layers, each * (count // len(each)), strict=True)
    return [own if layer.is_final else own * common for layer, own in pairs]


def _keep_rates(network: Network, input_dropout: float, dropout: Numbers | None) -> list[float]:
    """For each layer, the share of its inputs that training kept."""
    count = len(_hidden(network))
    rates = [0.0] * count if dropout is None else _numbers("--dropout", dropout)
    if len(rates) != count:
        raise UsageError(f"--dropout needs one rate for each of the {count} hidden layers, not {len(rates)}")
    rates = _numbers("--input-dropout", [input_dropout]) + rates
    if not all(0 <= rate < 1 for rate in rates):
        raise UsageError("a dropout rate is the probability of dropping a unit: at least 0, and below 1")
    return [1 - rate for rate in rates[: len(network.layers)]]


def _scaled(network: Network, multipliers: list[float]) -> Network:
    def scaled(layer: Layer, by: float) -> Layer:
        weight = layer.parts["weight"].then(layer.weight.scale(by), f"scale by {by:g}")
        return layer if by == 1 else layer._replace(parts={**layer.parts, "weight": weight})

    return network._replace(layers=list(map(scaled, network.layers, multipliers)))


def _bottleneck(network: Network, hidden_layers: int) -> int:
    """How many hidden layers there are, up to the first that is narrower than both its neighbours."""
    if hidden_layers != -1:
        raise UsageError("--bottleneck and --hidden-layers both say where to stop; pass one of them")
    dense = [layer for layer in _hidden(network) if not layer.is_convolution]
    for before, layer, after in zip(dense, dense[1:], dense[2:], strict=False):
        if layer.units < min(before.units, after.units):
            return layer.number + 1
    raise InputError("no hidden layer is narrower than both its neighbours; --hidden-layers cuts anywhere")


def _selected(network: Network, start: int, hidden_layers: int, final: bool) -> Network:
    hidden, last = _hidden(network), network.layers[-1]
    available = hidden[-1].number + 1 if hidden else last.number
    stop = available if hidden_layers == -1 else hidden_layers
    if not 0 <= start <= stop <= available:
        raise UsageError(
            f"there are {available} hidden layers, so 0 <= --start-layer <= --hidden-layers <= {available}"
        )
    layers = [layer for layer in hidden if start <= layer.number < stop]
    if final and last.is_final:
        layers.append(last._replace(number=stop))
    if not layers:
        raise UsageError("these options leave no layer to write")
    shape = network.input_shape
    for layer in hidden:
        if shape and layer.is_convolution and layer.number < start:
            shape = layer.pooled_shape(shape)
    network = network._replace(layers=layers, input_shape=shape if layers[0].is_convolution else ())
    try:
        loading.check(network)
    except InputError as error:
        raise InputError(f"with --hidden-layers {stop}, {error}; add --no-final") from None
    return network


def _with_training_state(network: Network, gradients: bool, carries: bool, source: tf.Checkpoint) -> Network:
    wanted = (*PARAMETERS, *(MOMENTUM if gradients else ()), *(CARRIES if carries else ()))
    if gradients and not all(role in layer.parts for layer in network.layers for role in MOMENTUM):
        source.warn("where the source has no gradients, zeros were written")
    if carries and not any(role in layer.parts for layer in network.layers for role in CARRIES):
        source.warn("the source has no Kahan carries to keep")
    layers = [layer.with_only(wanted).with_zeros(MOMENTUM if gradients else ()) for layer in network.layers]
    return network._replace(layers=layers)


def _dropped(source: tf.Checkpoint, whole: Network, kept: Network) -> dict[str, str]:
    def roles(network: Network) -> dict[str, str]:
        parts = (item for layer in network.layers for item in layer.parts.items())
        return {name: role for role, part in parts for name in part.sources}

    before, after = roles(whole), roles(kept)
    reasons = {
        **dict.fromkeys(PARAMETERS, "its layer was not selected"),
        **dict.fromkeys(MOMENTUM, "momentum, which --gradients keeps for the selected layers"),
        **dict.fromkeys(CARRIES, "a Kahan carry, which --carries keeps for the selected layers"),
    }
    return {
        name: reasons[before[name]] if name in before else "a constant of an activation"
        for name in source
        if name not in after
    }
