"""The keys of a PDNN file, in its three dialects.

named       `0 sigmoid W`, `0 sigmoid b`, `logreg W`; also `dW`, `db`, `W_carry` and `b_carry`
numbered    `W0`, `b0`; a filter is `W0 <output map> <input map>`; the highest dense layer is the softmax
spaced      `W 0 <output map> <input map>`, `b 0`; convolutions only
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import product
from typing import NamedTuple

from tensorferry.checkpoint import Part
from tensorferry.errors import InputError, listing
from tensorferry.files.names import split_compression
from tensorferry.formats.pdnn.network.model import MOMENTUM, PARAMETERS, ROLES, Layer, Network
from tensorferry.tensors.tensor import Tensor, concat

DIALECTS = ("named", "numbered", "spaced")

_SUFFIXES = dict(zip(ROLES, ("W", "b", "dW", "db", "W_carry", "b_carry"), strict=True))
_ROLES = {suffix: role for role, suffix in _SUFFIXES.items()}
_NUMBER = r"(0|[1-9][0-9]{0,8})"
_NAMED = rf"(?:{_NUMBER} (\w+)|logreg) (d?[Wb]|[Wb]_carry)"
_NUMBERED = rf"([Wb])( ?){_NUMBER}(?: {_NUMBER} {_NUMBER})?"


class Key(NamedTuple):
    dialect: str
    number: int | None  # None for `logreg`
    role: str
    label: str | None = None
    maps: tuple[int, int] | None = None

    @property
    def ndim(self) -> int:
        return 2 if self.role.startswith("weight") else 1


def parse(name: object) -> Key | None:
    if not isinstance(name, str):
        return None
    if match := re.fullmatch(_NAMED, name, re.ASCII):
        return Key("named", int(match[1]) if match[1] else None, _ROLES[match[3]], match[2])
    match = re.fullmatch(_NUMBERED, name)
    if not match or (match[1] == "b" and match[4]):
        return None
    maps = (int(match[4]), int(match[5])) if match[4] else None
    return Key("spaced" if match[2] else "numbered", int(match[3]), _ROLES[match[1]], maps=maps)


def are_keys(names: Collection[object]) -> bool:
    return bool(names) and all(map(parse, names))


def names_a_pickle(location: str) -> bool:
    return split_compression(location)[0].lower().endswith((".pkl", ".pickle"))


def dialect_for(network: Network, pickled: bool) -> str:
    """The network's own dialect, or else the one that its container's readers expect."""
    has_training_state = any(len(layer.parts) > len(PARAMETERS) for layer in network.layers)
    is_named = (pickled or has_training_state) and not network.layers[0].is_convolution
    return network.dialect or ("named" if is_named else "numbered")


def losses(network: Network) -> list[str]:
    """Warnings about what the network's dialect cannot record."""
    if network.dialect == "named":
        return []
    last = network.layers[-1]
    activations = dict.fromkeys(layer.activation for layer in network.layers if not layer.is_final)
    found = []
    if set(activations) - {"sigmoid"}:
        found.append(f"{network.dialect} keys record no activation; this network uses {listing(activations)}")
    if not (last.is_final or last.is_convolution):
        found.append(f"numbered keys cannot say that the last layer, {last.number}, is not a softmax")
    return found


def read(tensors: Mapping[str, Tensor]) -> Network:
    keys = {name: key for name in tensors if (key := parse(name))}
    dialects = {key.dialect: name for name, key in keys.items()}
    if len(dialects) > 1:
        raise InputError(f"it mixes the keys of different PDNN dialects: {listing(dialects.values())}")
    groups: dict[int | None, dict[str, Key]] = {}
    for name, key in keys.items():
        if tensors[name].ndim != key.ndim:
            raise InputError(f"{name!r} should have {key.ndim} axes, but is {list(tensors[name].shape)}")
        groups.setdefault(key.number, {})[name] = key
    layers = [
        _layer(number, groups[number], tensors) for number in sorted(n for n in groups if n is not None)
    ]
    if None in groups:
        layers.append(_layer(layers[-1].number + 1 if layers else 0, groups[None], tensors))
    if None in groups or ("numbered" in dialects and not layers[-1].is_convolution):
        layers[-1] = layers[-1]._replace(is_final=True)
    return Network(layers, next(iter(dialects)))


def write(network: Network, *, pickled: bool = False) -> dict[str, Part]:
    """Each tensor under its key. MXNet loads a pickle only if it has momentum, so that gets zeros if need be."""
    parts = {}
    for layer in network.layers:
        _check_fits(layer, network.dialect)
        filled = layer.with_zeros(MOMENTUM) if pickled and network.dialect == "named" else layer
        for role, part in filled.parts.items():
            if network.dialect == "named":
                prefix = "logreg" if layer.is_final else f"{layer.number} {layer.activation}"
                name = f"{prefix} {_SUFFIXES[role]}"
            else:
                name = f"{_SUFFIXES[role]}{' ' if network.dialect == 'spaced' else ''}{layer.number}"
            parts.update(_filters(name, part) if part.tensor.ndim == 4 else {name: part})
    return parts


def _check_fits(layer: Layer, dialect: str | None) -> None:
    if dialect == ("named" if layer.is_convolution else "spaced"):
        kind = "convolution" if layer.is_convolution else "dense layer"
        raise InputError(
            f"layer {layer.number} is a {kind}, which {dialect} keys lack; use --dialect numbered"
        )
    if dialect != "named" and len(layer.parts) > len(PARAMETERS):
        raise InputError(f"{dialect} keys have no gradients or carries; use --dialect named")


def _filters(name: str, part: Part) -> dict[str, Part]:
    pairs = list(product(*map(range, part.tensor.shape[:2])))
    # Filters that were stacked from a PDNN file go back to one source each.
    sources = [(source,) for source in part.sources] if len(part.sources) > 1 else [part.sources] * len(pairs)
    return {
        f"{name} {output} {input_}": Part(part.tensor[output, input_], source, (*part.operations, "split"))
        for (output, input_), source in zip(pairs, sources, strict=True)
    }


def _layer(number: int, keys: dict[str, Key], tensors: Mapping[str, Tensor]) -> Layer:
    labels = {key.label for key in keys.values()}
    filters = {key.maps: name for name, key in keys.items() if key.maps}
    parts = {key.role: Part(tensors[name], (name,)) for name, key in keys.items() if not key.maps}
    if len(labels) > 1 or (filters and "weight" in parts):
        raise InputError(f"layer {number} is given in more than one way: {listing(keys)}")
    if filters:
        parts["weight"] = _stacked(number, filters, tensors)
    if missing := [_SUFFIXES[role] for role in PARAMETERS if role not in parts]:
        raise InputError(f"layer {number} has no {' or '.join(missing)}, only {listing(keys)}")
    return Layer(number, {role: parts[role] for role in ROLES if role in parts}, labels.pop())


def _stacked(number: int, names: dict[tuple[int, int], str], tensors: Mapping[str, Tensor]) -> Part:
    outputs, inputs = (max(axis) + 1 for axis in zip(*names, strict=True))
    if len(names) != outputs * inputs:
        raise InputError(f"layer {number} should have {outputs} x {inputs} filters, but has {len(names)}")
    sources = tuple(names[maps] for maps in sorted(names))
    shape = tensors[sources[0]].shape
    if odd := [name for name in sources if tensors[name].shape != shape]:
        raise InputError(f"the filters of layer {number} should all be {list(shape)}, unlike {listing(odd)}")
    return Part(
        concat(tensors[name] for name in sources).reshape(outputs, inputs, *shape), sources, ("stack",)
    )
