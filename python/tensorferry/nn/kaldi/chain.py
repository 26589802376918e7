"""An nnet1 network as a module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from tensorferry import _core
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError, UsageError
from tensorferry.formats.kaldi.network.layers import Layer, chain_context, chain_of
from tensorferry.formats.kaldi.network.records import Nnet1
from tensorferry.nn.kaldi import layers
from tensorferry.nn.kaldi.nnet1 import FAMILY
from tensorferry.nn.recurrence import Tensors
from tensorferry.nn.speech import SpeechModule
from tensorferry.nn.timing import Timing


class Chain(SpeechModule, nn.Sequential):
    """Computes what nnet-forward does. The contexts count spliced and filtered frames, not recurrences."""

    depth: int | None = None  # how many of the layers run
    picked: Sequence[int] = ()  # the layers whose outputs are wanted, if not just the last that runs

    def compute(self, x: Tensor, ivector: Tensor | None, timing: Timing) -> Tensors:
        outputs = {}
        for index, layer in enumerate(islice(self, self.depth)):
            x = _apply(layer, x, timing)
            if index in self.picked:
                outputs[index] = timing.subsampled(x, self.frame_subsampling)
        return [outputs[index] for index in self.picked] or [timing.subsampled(x, self.frame_subsampling)]

    def nested(self, x: Tensor, timing: Timing) -> Tensor:
        """Run as a part of another network's layer."""
        for layer in self:
            x = _apply(layer, x, timing)
        return x


def _apply(layer: nn.Module, x: Tensor, timing: Timing) -> Tensor:
    if not isinstance(layer, layers.Component):
        return timing.one_by_one(layer, x)
    y: Tensor = layer(x, timing) if layer.takes_timing else layer(x)
    return y


def build(network: Nnet1, tensors: Mapping[str, Tensor], prefix: str, outputs: Sequence[str] = ()) -> Chain:
    components = chain_of(network, prefix)
    chain = Chain()
    chain.input_dim = network.components[0].input_dim if components else None
    if unknown := [output for output in outputs if output not in map(str, range(len(components)))]:
        raise UsageError(f"output must be a component's number, below {len(components)}, not {unknown[0]!r}")
    if outputs:
        chain.output_names, chain.picked = list(outputs), list(map(int, outputs))
        chain.depth = max(chain.picked) + 1
    for index, layer in enumerate(components):
        loaded = layers.with_tensors(layer, tensors)
        runs = chain.depth is None or index < chain.depth
        if not runs and not FAMILY.supports(loaded):
            chain.append(nn.Module())
            continue
        nested = layer.nested_networks().items()
        nets = {name: build(net, tensors, join(layer.name, name)) for name, net in nested}
        chain.append(FAMILY.module(loaded, nets))
        if runs:
            left, right = chain_context([layer])
            _check_output_width(chain[index], layer, left + right if layer.type == "Fsmn" else 0)
            chain.left_context += left
            chain.right_context += right
    return chain


def _check_output_width(module: nn.Module, layer: Layer, padding: int) -> None:
    inputs, outputs = layer.settings["InputDim"], layer.settings["OutputDim"]
    _core.Limit("objects").check(max(inputs, outputs) * (1 + padding), f"the size of layer {layer.name!r}")
    with layers.explaining_failure(layer, inputs):
        found = module.eval()(torch.zeros(1, 1, inputs)).shape[-1]
    if found != outputs:
        raise InputError(
            f"layer {layer.name!r}, of type {layer.type}, gives {found} outputs, but its header says {outputs}"
        )
