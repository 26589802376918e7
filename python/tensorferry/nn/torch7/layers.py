"""Layers with weights or modes that no stock layer equals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

Pair = tuple[int, ...]


def declared(shape: tuple[int, ...]) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"))


class Operation(nn.Module):
    """A function of `operations`, with its settings."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        super().__init__()
        self.function, self.settings = function, settings

    def forward(self, input: Any) -> Any:
        return self.function(input, **self.settings)

    def extra_repr(self) -> str:
        return ", ".join(
            [self.function.__name__, *(f"{key}={value}" for key, value in self.settings.items())]
        )


class TemporalConvolution(nn.Conv1d):
    """A convolution over time, for data of shape [batch, time, features]."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.transpose(-1, -2)).transpose(-1, -2)


class LookupTable(nn.Embedding):
    """An embedding for indices that count from 1, of any dtype."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.long() - 1)


class ScaledDropout(nn.Module):
    """Dropout times `scale`. Torch7's older kinds scale at inference, not in training."""

    def __init__(self, p: float, scale: float, *, planes: bool, always: bool) -> None:
        super().__init__()
        self.p, self.scale, self.planes, self.always = p, scale, planes, always

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (self.training or self.always):
            return input * self.scale
        mask = input.new_ones((*input.shape[:-2], 1, 1) if self.planes else input.shape)
        return input * F.dropout(mask, self.p) * self.scale

    def extra_repr(self) -> str:
        return f"p={self.p}, scale={self.scale}"


class Elementwise(nn.Module):
    """Multiplies by `weight`, or adds `bias`."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.name = name
        self.register_parameter(name, declared(shape))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        operand: torch.Tensor = getattr(self, self.name)
        if operand.numel() == input.numel():
            operand = operand.reshape(input.shape)
        elif operand.dim() != input.dim() and operand.numel() * input.shape[0] == input.numel():
            operand = operand.reshape(input.shape[1:])
        return input * operand if self.name == "weight" else input + operand


class ConvolutionMap(nn.Module):
    """A convolution with one kernel for each (input plane, output plane) row of `connTable`."""

    connTable: torch.Tensor

    def __init__(self, links: int, inputs: int, outputs: int, kernel: Pair, stride: Pair) -> None:
        super().__init__()
        self.inputs, self.outputs, self.stride = inputs, outputs, stride
        self.weight = declared((links, *kernel))
        self.bias = declared((outputs,))
        self.register_buffer("connTable", torch.empty(links, 2, device="meta"))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        source, target = (self.connTable.long() - 1).unbind(1)
        dense = self.weight.new_zeros(self.outputs * self.inputs, *self.weight.shape[1:])
        dense = dense.index_add(0, target * self.inputs + source, self.weight)
        return F.conv2d(input, torch.unflatten(dense, 0, (self.outputs, self.inputs)), self.bias, self.stride)


class SubSampling(nn.Module):
    """Each window's sum, scaled and shifted per channel."""

    def __init__(self, planes: int, kernel: Pair, stride: Pair) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride
        self.weight = declared((planes,))
        self.bias = declared((planes,))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        sums = F.avg_pool2d(input, self.kernel, self.stride, divisor_override=1)
        return sums * self.weight[:, None, None] + self.bias[:, None, None]
