"""The forward functions of nnet2's own components. One that splices gets a list of its input at each offset."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.nn.kaldi.common import NNET2, blocks, convolve_bands, pick_columns
from tensorferry.nn.kaldi.product import linear
from tensorferry.nn.tracing import constant, unflatten, width

FAMILY = NNET2
forward_of = FAMILY.forward_of


@forward_of("Splice")
def splice(taps: list[Tensor], const_component_dim: int = 0) -> Tensor:
    varying = width(taps[0]) - const_component_dim
    return torch.cat([*(tap[..., :varying] for tap in taps), taps[0][..., varying:]], -1)


@forward_of("SpliceMax")
def splice_max(taps: list[Tensor]) -> Tensor:
    return torch.stack(taps).amax(0)


@forward_of("LogSoftmax")
def floored_log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1).clamp(min=math.log(1e-20))


@forward_of("SoftHinge")
def soft_hinge(x: Tensor) -> Tensor:
    return functional.softplus(x, threshold=10)


@forward_of("Maxout")
def maxout(x: Tensor, output_dim: int) -> Tensor:
    return unflatten(x, -1, (output_dim, -1)).amax(-1)


@forward_of("Power")
def absolute_power(x: Tensor, power: float) -> Tensor:
    return x.abs().pow(power)


@forward_of("Dropout")
def disabled_dropout(x: Tensor, dropout_scale: float, dropout_proportion: float) -> Tensor:
    if dropout_scale != 1 and dropout_proportion != 0:
        raise ValueError(
            "nnet2 drops at random even when it decodes; nnet-am-copy --remove-dropout takes it out"
        )
    return x


@forward_of("Permute")
def permute(x: Tensor, reorder: list[int]) -> Tensor:
    return pick_columns(x, sorted(range(len(reorder)), key=lambda column: reorder[column]))


@forward_of("Dct")
def dct(x: Tensor, dct_dim: int, reorder: bool, dct_keep_dim: int = 0) -> Tensor:
    chunks = unflatten(x, -1, (dct_dim, -1)).transpose(-1, -2) if reorder else blocks(x, dct_dim)
    if not 0 <= dct_keep_dim <= dct_dim:
        raise ValueError(f"it cannot keep {dct_keep_dim} of {dct_dim} coefficients")
    basis = [
        [
            math.sqrt((2 if row else 1) / dct_dim) * math.cos(math.pi / dct_dim * row * (n + 0.5))
            for n in range(dct_dim)
        ]
        for row in range(dct_keep_dim or dct_dim)
    ]
    y = linear(chunks, constant(basis, x, x.dtype))
    return (y.transpose(-1, -2) if reorder else y).flatten(-2)


@forward_of("Convolutional1d")
def convolution(
    x: Tensor,
    filter_params: Tensor,
    bias: Tensor,
    patch_step: int,
    patch_stride: int,
    appended_conv: bool = False,
) -> Tensor:
    bands = (
        unflatten(x, -1, (patch_stride, -1)).transpose(-1, -2) if appended_conv else blocks(x, patch_stride)
    )
    return convolve_bands(bands, filter_params, bias, patch_step)


@forward_of("Maxpooling")
def max_pooling(x: Tensor, pool_size: int, pool_stride: int) -> Tensor:
    return unflatten(x, -1, (-1, pool_size, pool_stride)).amax(-2).flatten(-2)
