"""An nnet1 network as a module."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

import torch
from torch import Tensor, nn

from tensorferry import _core
from tensorferry.errors import InputError, UsageError
from tensorferry.networks import kaldi as networks
from tensorferry.networks.kaldi import Description
from tensorferry.nn.kaldi import layers
from tensorferry.nn.kaldi.nnet1 import FAMILY
from tensorferry.nn.registry import Layer
from tensorferry.tree import join


class Chain(nn.Sequential):
    """Computes what nnet-forward does. The contexts count spliced and filtered frames, not recurrences."""

    input_dim: int | None = None
    depth: int | None = None  # how many of the layers run
    frame_subsampling = 1
    left_context = 0
    right_context = 0

    def forward(self, feats: Tensor, ivector: Tensor | None = None) -> Tensor:
        if ivector is not None:
            raise UsageError(
                "an nnet1 network has no i-vector input; append it to each frame of the features"
            )
        x = layers.as_batch(feats, self.input_dim)
        for layer in islice(self, self.depth):
            x = layer(x)
        x = x[:, :: self.frame_subsampling]
        return x if feats.ndim == 3 else x[0]


def build(
    network: Description, tensors: Mapping[str, Tensor], prefix: str, output: str | None = None
) -> Chain:
    components = network["components"]
    chain = Chain()
    chain.input_dim = components[0]["input_dim"] if components else None
    if output is not None:
        if output not in map(str, range(len(components))):
            raise UsageError(f"output must be a component's number, below {len(components)}, not {output!r}")
        chain.depth = int(output) + 1
    for index, component in enumerate(components):
        layer = layers.describe(component, join(prefix, index), tensors)
        runs = chain.depth is None or index < chain.depth
        if not runs and not FAMILY.supports(layer):
            chain.append(nn.Module())
            continue
        nested = networks.values(component["items"], "net")
        nets = {
            name: build(net, tensors, join(layer.name, name))
            for name, net in zip(_nested_names(layer, len(nested)), nested, strict=True)
        }
        chain.append(FAMILY.module(layer, nets))
        if runs:
            left, right = _context(layer, list(nets.values()))
            _try(chain[index], layer, left + right if layer.type == "Fsmn" else 0)
            chain.left_context += left
            chain.right_context += right
    return chain


def _nested_names(layer: Layer, count: int) -> list[str]:
    if layer.type == "MultiBasisComponent":
        return ["selector", *(f"basis{index}" for index in range(count - 1))]
    return [f"nested{index}" for index in range(count)]


def _context(layer: Layer, nets: list[Chain]) -> tuple[int, int]:
    fields = layer.attributes
    offsets = [0, *(offset for net in nets for offset in (-net.left_context, net.right_context))]
    if layer.type == "Splice":
        offsets += fields["Values"]
    elif layer.type == "Fsmn":
        offsets.append((1 - len(layer.tensors.get("l_filter", [0]))) * fields.get("LStride", 1))
        offsets.append(len(layer.tensors.get("r_filter", [])) * fields.get("RStride", 1))
    return -min(offsets), max(offsets)


def _try(module: nn.Module, layer: Layer, padding: int) -> None:
    inputs, outputs = layer.attributes["InputDim"], layer.attributes["OutputDim"]
    _core.Limit("objects").check(max(inputs, outputs) * (1 + padding), f"the size of layer {layer.name!r}")
    with layers.trying(layer, inputs):
        found = module.eval()(torch.zeros(1, 1, inputs)).shape[-1]
    if found != outputs:
        raise InputError(
            f"layer {layer.name!r}, of type {layer.type}, gives {found} outputs, but its header says {outputs}"
        )
