"""PDNN <-> Kaldi nnet1 and PDNN <-> PyTorch, with the options of PDNN's and MXNet's `model_io`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorferry.api import reading
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.errors import InputError, UsageError, about
from tensorferry.files.names import split_compression
from tensorferry.files.source import PathLike
from tensorferry.formats import registry
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import Model
from tensorferry.formats.pdnn.network import keys, loading, nnet1, state_dict
from tensorferry.formats.pdnn.network.model import CARRIES, MOMENTUM, PARAMETERS, Layer, Network

if TYPE_CHECKING:
    from tensorferry.runtime import Progress

Numbers = str | float | Sequence[float]


def pdnn(
    source: PathLike,
    target: PathLike,
    *,
    to: str | None = None,
    pickle: bool = False,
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
) -> Report:
    """Convert a network between PDNN, Kaldi nnet1 and PyTorch.

    Args:
        source: The network, in any of the three.
        target: The file to write.
        to: Its format, if its suffix does not say.
        pickle: Write PDNN's keys as `model_io`'s pickle, whatever the target is called.
        activation: That of the hidden dense layers; by default the .cfg's, or else the one in the keys.
        cfg: PDNN's .cfg file; by default X.cfg beside X.param.
        dialect: The keys of a PDNN target: "named", "numbered" or "spaced".
        spec: The sizes that the dense layers must have, such as "440:1024:1901".
        factor: Multiplies the hidden layers' weights.
        factors: Multiply the weights: one number for all layers, or one for each.
        input_dropout: The input's dropout rate, to be folded into the first layer's weights.
        dropout: Each hidden layer's dropout rate, to be folded into the next layer's weights.
        hidden_layers: Keep the hidden layers numbered below this; -1 keeps all.
        start_layer: Leave out the layers numbered below this.
        final: Whether to keep the softmax layer.
        bottleneck: Stop after the first hidden layer that is narrower than both its neighbours.
        gradients: Keep the momentum buffers, dW and db.
        carries: Keep the carries of Kahan summation.
        force: Replace targets that exist.
        dry_run: Check and report everything, and write nothing.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes written so far and their total.
    """
    location = os.fspath(target)
    if pickle and to not in (None, "pdnn"):
        raise UsageError(f"--pickle writes PDNN's pickle, so it does not go with --to {to}")
    to = "pdnn" if pickle else _target_format(location, to)
    if (gradients or carries) and to in ("kaldi", "kaldi-text"):
        raise UsageError("a Kaldi network has no place for --gradients or --carries")
    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        checkpoint = reading.open(source)
        output.protect(checkpoint, *([] if cfg is None else [cfg]))
        if (
            to is None
            and checkpoint.format == "pdnn"
            and not location.endswith("/")
            and not os.path.isdir(location)
        ):
            to, pickle = "pdnn", checkpoint.provenance.variant == "pickle"  # as for model_io's nnet.out
        if dialect is not None and (to != "pdnn" or dialect not in keys.DIALECTS):
            raise UsageError(f"--dialect goes with a PDNN target, and is one of {', '.join(keys.DIALECTS)}")
        pickled = to == "pdnn" and (pickle or keys.names_a_pickle(location))
        with about(os.fspath(source)):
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
            chosen = network._replace(dialect=dialect or network.dialect)
            parts, description = _in_target_form(chosen, checkpoint, to, pickled)
        result = derive(checkpoint, parts, dropped=_dropped(checkpoint, whole, network), network=description)
        output.save(result, target, to=to, pickle_protocol=2 if pickled else None)
    return output.report


def _target_format(location: str, to: str | None) -> str | None:
    """The format that --to or the target's suffix names, if either does."""
    if to is not None:
        return to
    if keys.names_a_pickle(location) or split_compression(location)[0].lower().endswith(".json"):
        return "pdnn"
    by_name = registry.for_name(location)
    return by_name.name if by_name else None


def _in_target_form(
    network: Network, source: Checkpoint, to: str | None, pickled: bool
) -> tuple[Mapping[str, Part], dict[str, Any] | None]:
    """The network's tensors and description as the target format has them."""
    if to in ("kaldi", "kaldi-text"):
        parts, components = nnet1.write(network)
        return parts, stored.describe(Model(components))
    if to != "pdnn":
        return state_dict.write(network), state_dict.describe(network)
    network = network._replace(dialect=keys.dialect_for(network, pickled))
    source.warnings += keys.losses(network)
    return keys.write(network, pickled=pickled), None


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


def _warn_of_zeros(network: Network, checkpoint: Checkpoint) -> None:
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


def _with_training_state(network: Network, gradients: bool, carries: bool, source: Checkpoint) -> Network:
    wanted = (*PARAMETERS, *(MOMENTUM if gradients else ()), *(CARRIES if carries else ()))
    if gradients and not all(role in layer.parts for layer in network.layers for role in MOMENTUM):
        source.warn("where the source has no gradients, zeros were written")
    if carries and not any(role in layer.parts for layer in network.layers for role in CARRIES):
        source.warn("the source has no Kahan carries to keep")
    layers = [layer.with_only(wanted).with_zeros(MOMENTUM if gradients else ()) for layer in network.layers]
    return network._replace(layers=layers)


def _dropped(source: Checkpoint, whole: Network, kept: Network) -> dict[str, str]:
    """Why each of the source's tensors that is not in `kept` was left out."""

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
