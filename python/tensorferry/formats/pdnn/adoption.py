"""`--like`: a module's weights under the keys of a PDNN file."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint
from tensorferry.networks.parts import Part
from tensorferry.networks.pdnn import keys, loading, state_dict
from tensorferry.networks.pdnn.model import PARAMETERS, Layer, Network
from tensorferry.templates import check_weights, replace_weights
from tensorferry.tensor import Tensor


def adopt(weights: Checkpoint, template: Checkpoint) -> Checkpoint:
    if keys.are_keys(weights):
        return replace_weights(weights, template)
    # The template's own labels must stay, whatever its .cfg says; that only tells whether to flip.
    network = keys.read(template)._replace(flips=loading.as_stored(template, template.warn).flips)
    shapes = {
        name: part.tensor.shape
        for name, part in state_dict.write(network).items()
        if name in weights or name.endswith(PARAMETERS)
    }
    check_weights(weights, shapes, template._inputs.name)
    layers = [
        _replaced(layer, f"{place}.", weights, network, template)
        for place, layer in zip(state_dict.places(network), network.layers, strict=True)
    ]
    parts = keys.write(network._replace(layers=layers))
    return replace_weights({name: part.tensor for name, part in parts.items()}, template)


def _replaced(
    layer: Layer, prefix: str, weights: Mapping[str, Tensor], network: Network, template: Checkpoint
) -> Layer:
    parts = {
        role: network.as_linear_algebra(Part(weights[prefix + role]))
        for role in layer.parts
        if prefix + role in weights
    }
    if len(parts) == len(layer.parts) or all(
        parts[role].tensor.sha256() == layer.parts[role].tensor.sha256() for role in PARAMETERS
    ):
        return layer._replace(parts={**layer.parts, **parts})
    template.warn("momentum and carries belong to the old weights, so they were zeroed where those changed")
    return layer._replace(parts=parts).with_zeros(layer.parts)
