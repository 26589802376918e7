"""PDNN's layers as a Sequential, numbered as in the state dict that the `pdnn` recipe writes."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from tensorferry.errors import InputError
from tensorferry.formats.pdnn.network.model import PARAMETERS, Layer, Network
from tensorferry.nn.tracing import unflatten
from tensorferry.tensors.tensor import torch_copy

_ACTIVATIONS: dict[str | None, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "rectifier": nn.ReLU,
    "capped_relu": nn.ReLU6,
    "linear": nn.Identity,
}


class Maxout(nn.Module):
    def __init__(self, pool: int) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return unflatten(x, -1, (-1, self.pool)).amax(-1)

    def extra_repr(self) -> str:
        return f"pool={self.pool}"


def sequential(network: Network) -> nn.Sequential:
    convolutions = [layer for layer in network.layers if layer.is_convolution]
    modules: list[nn.Module] = []
    if convolutions:
        if not network.input_shape:
            raise InputError("a CNN's input shape and pooling are only in its .cfg file; pass cfg=")
        modules.append(nn.Unflatten(-1, network.input_shape))
        for layer in convolutions:
            modules += [_weighted(layer, network), _activation(layer), nn.MaxPool2d(layer.pool)]
        modules.append(nn.Flatten(-3))
    for layer in network.layers[len(convolutions) :]:
        modules += [_weighted(layer, network), _activation(layer)]
    return nn.Sequential(*modules)


def _weighted(layer: Layer, network: Network) -> nn.Module:
    module: nn.Module
    if layer.is_convolution:
        rows, columns = layer.weight.shape[2:]
        module = nn.Conv2d(layer.inputs, layer.outputs, (rows, columns), device="meta")
    else:
        module = nn.Linear(layer.inputs, layer.outputs, device="meta")
    for role, part in layer.parts.items():
        values = torch_copy(network.swap_layout(part).tensor)
        if role in PARAMETERS:
            module.register_parameter(role, nn.Parameter(values))
        else:
            module.register_buffer(role, values)
    return module


def _activation(layer: Layer) -> nn.Module:
    if layer.is_final:
        return nn.Softmax(-1)
    if layer.activation == "maxout" and not layer.is_convolution:
        return Maxout(layer.pool[0])
    if layer.activation not in _ACTIVATIONS:
        raise InputError(
            f"layer {layer.number} has the unknown activation {layer.activation!r}; its weights still convert, "
            "and activation= overrides the label"
        )
    return _ACTIVATIONS[layer.activation]()
