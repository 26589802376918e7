"""The forward functions that nnet1, nnet2 and nnet3 share. Every input is [batch, frames, dim]."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.nn.kaldi.layers import Family
from tensorferry.nn.kaldi.product import linear
from tensorferry.nn.tracing import constant, unflatten, width

NNET1, NNET2, NNET3 = Family("nnet1"), Family("nnet2"), Family("nnet3")


def blocks(x: Tensor, size: int) -> Tensor:
    return unflatten(x, -1, (-1, size))


@NNET1.forward_of("AffineTransform LinearTransform")
@NNET2.forward_of("Affine AffineComponentPreconditioned AffineComponentPreconditionedOnline")
@NNET2.forward_of("FixedAffine FixedLinear", trains=False)
@NNET3.forward_of("Affine NaturalGradientAffine Linear")
@NNET3.forward_of("FixedAffine", trains=False)
def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return linear(x, weight, bias)


@NNET2.forward_of("BlockAffine BlockAffineComponentPreconditioned")
@NNET3.forward_of("BlockAffine")
def block_affine(x: Tensor, weight: Tensor, bias: Tensor, num_blocks: int) -> Tensor:
    weights = unflatten(weight, 0, (num_blocks, -1))
    return torch.einsum("btki,koi->btko", unflatten(x, -1, (num_blocks, -1)), weights).flatten(-2) + bias


@NNET1.forward_of("Sigmoid")
@NNET2.forward_of("Sigmoid")
@NNET3.forward_of("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@NNET1.forward_of("Tanh")
@NNET2.forward_of("Tanh")
@NNET3.forward_of("Tanh")
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@NNET1.forward_of("ReLU RectifiedLinear")
@NNET2.forward_of("RectifiedLinear")
@NNET3.forward_of("RectifiedLinear")
def relu(x: Tensor) -> Tensor:
    return x.relu()


@NNET2.forward_of("Softmax")
@NNET3.forward_of("Softmax")
def floored_softmax(x: Tensor) -> Tensor:
    return x.softmax(-1).clamp(min=1e-20)


@NNET3.forward_of("LogSoftmax")
def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


@NNET2.forward_of("Normalize")
@NNET3.forward_of("Normalize")
def normalize(x: Tensor, block_dim: int = 0, target_rms: float = 1.0, add_log_stddev: bool = False) -> Tensor:
    x = blocks(x, block_dim or width(x))
    scale = (x.square().mean(-1, keepdim=True) / target_rms**2).clamp(min=2.0**-66).sqrt()
    y = torch.cat([x / scale, (scale * target_rms).log()], -1) if add_log_stddev else x / scale
    return y.flatten(-2)


@NNET2.forward_of("Pnorm")
@NNET3.forward_of("Pnorm")
def pnorm(x: Tensor, output_dim: int, p: float = 2.0) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(unflatten(x, -1, (output_dim, -1)), p, -1)
    return norms


@NNET2.forward_of("SumGroup")
@NNET3.forward_of("SumGroup")
def sum_group(x: Tensor, sizes: list[int]) -> Tensor:
    if sum(sizes) != width(x) or min(sizes) < 1:
        raise ValueError("the sizes of its groups do not add up to that")
    groups = constant([group for group, size in enumerate(sizes) for _ in range(size)], x)
    return x.new_zeros(*x.shape[:-1], len(sizes)).scatter_add(-1, groups.expand(x.shape), x)


@NNET2.forward_of("FixedScale", trains=False)
@NNET3.forward_of("FixedScale", trains=False)
def fixed_scale(x: Tensor, scales: Tensor) -> Tensor:
    return x * scales


@NNET2.forward_of("FixedBias", trains=False)
@NNET3.forward_of("FixedBias", trains=False)
def fixed_bias(x: Tensor, bias: Tensor) -> Tensor:
    return x + bias


@NNET2.forward_of("Scale")
@NNET3.forward_of("BackpropTruncation")
def scaled(x: Tensor, scale: float = 1.0) -> Tensor:
    return x if scale == 1 else x * scale


def convolve_bands(bands: Tensor, filters: Tensor, bias: Tensor, step: int) -> Tensor:
    """Convolve [batch, frames, channel, position] along the positions, into frames of (position, filter)."""
    kernels = unflatten(filters, 1, (width(bands, 2), -1))
    y = functional.conv1d(bands.flatten(0, 1), kernels, bias, stride=step)
    return y.transpose(1, 2).reshape(*bands.shape[:2], width(y, 1) * width(y, 2))


def pick_columns(x: Tensor, columns: list[int]) -> Tensor:
    return x.index_select(-1, constant(columns, x))
