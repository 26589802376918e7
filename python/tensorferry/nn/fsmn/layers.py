"""FSMN's layers, nested so that their parameters have FunASR's or WeKWS's names."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from tensorferry.formats.fsmn.network.model import CTC_LAYERS, MEAN, Fsmn, head_layers
from tensorferry.formats.fsmn.network.state_dict import Naming
from tensorferry.nn.speech import SpeechModule
from tensorferry.nn.timing import Timing
from tensorferry.tensors.tensor import torch_copy


class Memory(nn.Module):
    """Adds to each frame a weighted sum of those around it, channel by channel. Beyond the ends are zeros."""

    def __init__(self, model: Fsmn, delayed: bool) -> None:
        super().__init__()
        sizes, (left_stride, right_stride) = model.sizes, model.strides or (1, 1)
        self.past = (sizes.lorder - 1) * left_stride
        self.future = sizes.rorder * right_stride
        self.right_stride = right_stride
        self.delay = self.future if delayed else 0
        self.conv_left = _depthwise(sizes.proj_dim, sizes.lorder, left_stride)
        self.conv_right = _depthwise(sizes.proj_dim, sizes.rorder, right_stride) if sizes.rorder else None

    def forward(self, x: torch.Tensor, timing: Timing | None = None) -> torch.Tensor:
        padded = (timing or Timing()).with_zeros(x, self.past + self.delay, self.future - self.delay)
        padded = padded.transpose(-1, -2).unsqueeze(-1)
        end = -self.future or None
        y: torch.Tensor = self.conv_left(padded[..., :end, :]) + padded[..., self.past : end, :]
        if self.conv_right is not None:
            y = y + self.conv_right(padded[..., self.past + self.right_stride :, :])
        return y.flatten(-2).transpose(-1, -2)


class Normalisation(nn.Module):
    mean: torch.Tensor
    istd: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.empty(width))
        self.register_buffer("istd", torch.empty(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) * self.istd


class Encoder(nn.Module):
    def __init__(self, model: Fsmn, delayed: bool) -> None:
        super().__init__()
        sizes = model.sizes
        self.use_softmax = model.softmax is not False
        self.in_linear1 = _linear(sizes.input_dim, sizes.input_affine_dim)
        self.in_linear2 = _linear(sizes.input_affine_dim, sizes.linear_dim)
        self.fsmn = nn.Sequential(*(_block(model, delayed) for _ in range(sizes.fsmn_layers)))
        self.heads = [head_layers(head) for head in range(len(sizes.heads))]
        for first, _ in self.heads:
            self.add_module(first, _linear(sizes.linear_dim, sizes.output_affine_dim))
        for (_, second), outputs in zip(self.heads, sizes.heads, strict=True):
            self.add_module(second, _linear(sizes.output_affine_dim, outputs))

    def forward(self, x: torch.Tensor, timing: Timing | None = None) -> list[torch.Tensor]:
        hidden = self.in_linear2(self.in_linear1(x)).relu()
        if timing is None or timing.lengths is None:
            hidden = self.fsmn(hidden)
        else:  # A Sequential cannot pass the timing on.
            for layer in (layer for block in self.fsmn.children() for layer in block.children()):
                hidden = layer(hidden, timing) if isinstance(layer, Memory) else layer(hidden)
        logits = [
            self.get_submodule(second)(self.get_submodule(first)(hidden)) for first, second in self.heads
        ]
        return [y.softmax(-1) for y in logits] if self.use_softmax else logits


class Model(SpeechModule):
    """Takes [T, features] or [batch, T, features]. With two heads it returns a pair.

    `left_context` and `right_context` count the frames that an output depends on. A `delayed` model looks at
    no future frame, as WeKWS's does, and its output is late by `delay` frames instead.
    """

    def __init__(self, model: Fsmn, *, delayed: bool) -> None:
        super().__init__()
        naming = Naming.usual(model.is_wekws)
        self._encoder = naming.encoder.rstrip(".")
        self._ctc = [layer.partition(".")[0] for layer in CTC_LAYERS]
        with torch.device("meta"):
            self.global_cmvn = Normalisation(model.sizes.input_dim) if MEAN in model.tensors else None
            self.add_module(self._encoder, Encoder(model, delayed))
            for name, layer in zip(self._ctc, CTC_LAYERS, strict=True):
                if (weight := model.tensors.get(f"{layer}.weight")) is not None:
                    self.add_module(name, _named(ctc_lo=nn.Linear(weight.shape[1], weight.shape[0])))
        state = {naming.stored(name): torch_copy(tensor) for name, tensor in model.tensors.items()}
        self.load_state_dict(state, assign=True)
        memories = [module for module in self.modules() if isinstance(module, Memory)]
        self.delay = sum(memory.delay for memory in memories)
        self.left_context = sum(memory.past for memory in memories) + self.delay
        self.right_context = sum(memory.future for memory in memories) - self.delay
        self._describe_ends()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._describe_ends()  # Version 0.1.0 did not save them.

    def _describe_ends(self) -> None:
        encoder: Any = self.get_submodule(self._encoder)
        self.input_dim = encoder.in_linear1.linear.in_features
        self.output_names = ["output", "output2"][: len(encoder.heads)]

    def compute(self, x: torch.Tensor, ivector: torch.Tensor | None, timing: Timing) -> list[torch.Tensor]:
        x = x if self.global_cmvn is None else self.global_cmvn(x)
        heads = zip(self._ctc, self.get_submodule(self._encoder)(x, timing), strict=False)
        return [
            timing.subsampled(getattr(self, name)(y) if hasattr(self, name) else y, 1) for name, y in heads
        ]


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Sequential:
    return _named(linear=nn.Linear(inputs, outputs, bias))


def _depthwise(channels: int, taps: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, (taps, 1), dilation=(stride, 1), groups=channels, bias=False)


def _block(model: Fsmn, delayed: bool) -> nn.Sequential:
    wide, narrow = model.sizes.linear_dim, model.sizes.proj_dim
    block = _named(
        linear=_linear(wide, narrow, bias=False),
        fsmn_block=Memory(model, delayed),
        affine=_linear(narrow, wide),
        relu=nn.ReLU(),
    )
    return nn.Sequential(*block) if model.is_wekws else block
