"""A PDNN network under the names of its `nn.Sequential`, and the description that goes with them.

A dense layer takes two places (Linear, activation), and a convolution three (Conv2d, activation, MaxPool2d).
Convolutions come after an Unflatten and before a Flatten. The description is:

    kind           "pdnn"
    dialect        that of the original's keys, or null
    input_shape    a CNN's [maps, rows, columns], or []
    flips          whether the filters were flipped for PyTorch
    layers         for each, its "number", "activation", "is_final" and "pool", as in `Layer`
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tensorferry.errors import InputError, listing
from tensorferry.networks.parts import Part
from tensorferry.networks.pdnn.model import PARAMETERS, ROLES, Layer, Network
from tensorferry.tensor import Tensor

KIND = "pdnn"


def places(network: Network) -> list[int]:
    """Each layer's index in the `nn.Sequential`."""
    convolutions = sum(layer.is_convolution for layer in network.layers)
    first_dense = 3 * convolutions + 2 if convolutions else 0
    return [
        1 + 3 * i if i < convolutions else first_dense + 2 * (i - convolutions)
        for i in range(len(network.layers))
    ]


def write(network: Network) -> dict[str, Part]:
    return {
        f"{place}.{role}": network.as_linear_algebra(part)
        for place, layer in zip(places(network), network.layers, strict=True)
        for role, part in layer.parts.items()
    }


def describe(network: Network) -> dict[str, Any]:
    return {
        "kind": KIND,
        "dialect": network.dialect,
        "input_shape": list(network.input_shape),
        "flips": network.flips,
        "layers": [
            {"number": number, "activation": activation, "is_final": is_final, "pool": list(pool)}
            for number, _, activation, is_final, pool in network.layers
        ],
    }


def read(tensors: Mapping[str, Tensor], description: dict[str, Any] | None) -> Network:
    """With no description, any chain of Conv2d and Linear layers is taken to end in a softmax."""
    network = Network([])
    if description:
        shape = tuple(map(int, description["input_shape"]))
        network = Network([], description["dialect"], shape, bool(description["flips"]))
    for number, names in enumerate(_names_by_layer(tensors)):
        parts = {
            role: network.as_linear_algebra(Part(tensors[name], (name,))) for role, name in names.items()
        }
        network.layers.append(Layer(number, parts))
    layers = network.layers
    if not description:
        layers[-1] = layers[-1]._replace(is_final=not layers[-1].is_convolution)
        return network
    if len(layers) != len(description["layers"]):
        raise InputError(f"it has {len(layers)} layers, but its description has {len(description['layers'])}")
    for i, entry in enumerate(description["layers"]):
        pool = tuple(map(int, entry["pool"]))
        layers[i] = Layer(int(entry["number"]), layers[i].parts, entry["activation"], entry["is_final"], pool)
    return network


def _names_by_layer(tensors: Mapping[str, Tensor]) -> list[dict[str, str]]:
    groups: dict[str, dict[str, str]] = {}
    for name in tensors:
        prefix, _, role = name.rpartition(".")
        groups.setdefault(prefix, {})[role] = name
    strangers = [
        name
        for names in groups.values()
        if not set(PARAMETERS) <= set(names) <= set(ROLES) or tensors[names["weight"]].ndim not in (2, 4)
        for name in names.values()
    ]
    if strangers or not groups:
        found = f"these do not belong to one: {listing(strangers)}" if strangers else "there are none"
        raise InputError(
            f"a PDNN network has only Linear and Conv2d layers with biases, and {found}; "
            "`tensorferry convert` picks tensors out with --select and --exclude"
        )
    order = list(groups)
    if len({re.sub(r"\d+", "0", prefix) for prefix in order}) == 1:  # A file may have put 10 before 2.
        order.sort(key=lambda prefix: [int(number) for number in re.findall(r"\d+", prefix)])
    return [groups[prefix] for prefix in order]
