"""`--like` and `inspect --network` for PDNN networks."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.formats.pdnn.network import keys, loading, state_dict
from tensorferry.formats.pdnn.network.model import PARAMETERS, Layer, Network
from tensorferry.plugin import FamilyHooks, Outline, OutlineLayer


def adopt(weights: Checkpoint, template: Checkpoint) -> Mapping[str, Part] | None:
    """A module's weights under the template's keys, or None if they have such keys already."""
    if keys.are_keys(weights):
        return None
    # The template's own labels must stay, whatever its .cfg says; that only tells whether to flip.
    network = keys.read(template)._replace(flips=loading.as_stored(template, template.warn).flips)
    shapes = {
        name: part.tensor.shape
        for name, part in state_dict.write(network).items()
        if name in weights or name.endswith(PARAMETERS)
    }
    check_weights(weights, shapes, template.provenance.inputs.name)
    layers = [
        _with_new_weights(layer, f"{place}.", weights, network, template)
        for place, layer in zip(state_dict.places(network), network.layers, strict=True)
    ]
    return keys.write(network._replace(layers=layers))


def _with_new_weights(
    layer: Layer, prefix: str, weights: Checkpoint, network: Network, template: Checkpoint
) -> Layer:
    parts = {
        role: network.swap_layout(Part.of(weights, prefix + role))
        for role in layer.parts
        if prefix + role in weights
    }
    if len(parts) == len(layer.parts) or all(
        parts[role].tensor.sha256() == layer.parts[role].tensor.sha256() for role in PARAMETERS
    ):
        kept = {role: Part.from_template(part.tensor) for role, part in layer.parts.items()}
        return layer._replace(parts={**kept, **parts})
    template.warn("momentum and carries belong to the old weights, so they were zeroed where those changed")
    return layer._replace(parts=parts).with_zeros(layer.parts)


def outline(checkpoint: Checkpoint) -> Outline | None:
    if not loading.is_pdnn(checkpoint):
        return None
    rows: list[OutlineLayer] = []
    for layer in loading.load(checkpoint, checkpoint.warn).layers:
        details = ["softmax" if layer.is_final else str(layer.activation)]
        if layer.is_convolution:
            details.insert(0, "kernel {}x{}".format(*layer.weight.shape[2:]))
        if layer.pool:
            details.append("pool " + "x".join(map(str, layer.pool)))
        row = OutlineLayer(
            str(layer.number),
            "convolution" if layer.is_convolution else "dense",
            [rows[-1].name if rows else "input"],
            layer.inputs,
            layer.units,
            sum(layer.parts[role].tensor.size for role in PARAMETERS),
            [name for part in layer.parts.values() for name in part.sources],
            ", ".join(details),
        )
        rows.append(row)
    return Outline(state_dict.KIND, rows, sum(row.parameters for row in rows))


HOOKS = FamilyHooks(adopt=adopt, outline=outline)
