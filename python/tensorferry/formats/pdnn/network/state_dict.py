"""A PDNN network under the names of its `nn.Sequential`, and the description that goes with them.

A dense layer takes two places (Linear, activation), and a convolution three (Conv2d, activation, MaxPool2d).
Convolutions come after an Unflatten and before a Flatten. docs/networks.md sets out the description.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.errors import InputError, listing
from tensorferry.formats.pdnn.network.keys import DIALECTS
from tensorferry.formats.pdnn.network.model import PARAMETERS, ROLES, Layer, Network
from tensorferry.tensors.tensor import Tensor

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
        f"{place}.{role}": network.swap_layout(part)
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


def read(checkpoint: Checkpoint) -> Network:
    """The network in a state dict. With no description, its Conv2d and Linear layers are taken to end in a softmax."""
    groups = _names_by_layer(checkpoint)
    if checkpoint.network and checkpoint.network["kind"] == KIND:
        network = _from_description(JsonValue(checkpoint.network))
        if len(groups) != len(network.layers):
            raise InputError(f"it has {len(groups)} layers, but its description has {len(network.layers)}")
    else:
        network = Network([Layer(number, {}) for number in range(len(groups))])
        network.layers[-1] = network.layers[-1]._replace(is_final=checkpoint[groups[-1]["weight"]].ndim == 2)
    for layer, names in zip(network.layers, groups, strict=True):
        for role, name in names.items():
            layer.parts[role] = network.swap_layout(Part(checkpoint[name], (name,)))
    return network


def _from_description(data: JsonValue) -> Network:
    """The described network, with no tensors in its layers yet."""
    layers = [
        Layer(
            entry["number"].integer(0),
            {},
            entry["activation"].optional(JsonValue.text),
            entry["is_final"].boolean(),
            tuple(entry["pool"].integers(1)),
        )
        for entry in data["layers"].items()
    ]
    dialect = data["dialect"].optional(lambda value: value.choice(DIALECTS))
    return Network(layers, dialect, tuple(data["input_shape"].integers(1)), data["flips"].boolean())


def _names_by_layer(tensors: Mapping[str, Tensor]) -> list[dict[str, str]]:
    groups: dict[str, dict[str, str]] = {}
    for name in tensors:
        prefix, _, role = name.rpartition(".")
        groups.setdefault(prefix, {})[role] = name
    misfits = [
        name
        for names in groups.values()
        if not set(PARAMETERS) <= set(names) <= set(ROLES) or tensors[names["weight"]].ndim not in (2, 4)
        for name in names.values()
    ]
    if misfits or not groups:
        found = f"these do not belong to one: {listing(misfits)}" if misfits else "there are none"
        raise InputError(
            f"a PDNN network has only Linear and Conv2d layers with biases, and {found}; "
            "`tensorferry convert` picks tensors out with --select and --exclude"
        )
    order = list(groups)
    if len({re.sub(r"\d+", "0", prefix) for prefix in order}) == 1:  # A file may have put 10 before 2.
        order.sort(key=lambda prefix: [int(number) for number in re.findall(r"\d+", prefix)])
    return [groups[prefix] for prefix in order]
