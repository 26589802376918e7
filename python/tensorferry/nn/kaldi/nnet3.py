"""The forward functions of nnet3's own components, in test mode.

One that looks across time gets a list of its input at each offset, which are called its taps.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from tensorferry.nn.kaldi.common import NNET3, blocks, pick_columns
from tensorferry.nn.kaldi.product import linear
from tensorferry.nn.tracing import unflatten, width

FAMILY = NNET3
forward_of = FAMILY.forward_of

_SMALLEST_SCALE = 1e-4


@forward_of("NoOp GeneralDropout SpecAugmentTimeMask ClipGradient")
def identity(x: Tensor) -> Tensor:
    return x


@forward_of("Dropout")
def dropout(x: Tensor, dropout_proportion: float) -> Tensor:
    return x * (1 - dropout_proportion)


@forward_of("DropoutMask")
def dropout_mask(x: Tensor, output_dim: int, dropout_proportion: float, continuous: bool = False) -> Tensor:
    return x.new_full((*x.shape[:2], output_dim), 1 if continuous else 1 - dropout_proportion)


@forward_of("Constant ConstantFunction")
def constant(x: Tensor, output: Tensor) -> Tensor:
    return output.repeat(*x.shape[:2], 1)


@forward_of("BatchNorm", trains=False)
def batch_norm(x: Tensor, stats_mean: Tensor, stats_var: Tensor, epsilon: float, target_rms: float) -> Tensor:
    scale = target_rms * (stats_var.clamp(min=0) + epsilon).rsqrt()
    return _scaled_and_shifted(x, scale, -stats_mean * scale)


@forward_of("PerElementScale NaturalGradientPerElementScale")
def per_element_scale(x: Tensor, params: Tensor) -> Tensor:
    return x * params


@forward_of("PerElementOffset")
def per_element_offset(x: Tensor, offsets: Tensor) -> Tensor:
    return (blocks(x, width(offsets, 0)) + offsets).flatten(-2)


@forward_of("ScaleAndOffset")
def scale_and_offset(x: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
    scales = torch.where(scales >= 0, scales.clamp(min=_SMALLEST_SCALE), scales.clamp(max=-_SMALLEST_SCALE))
    return _scaled_and_shifted(x, scales, offsets)


def _scaled_and_shifted(x: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
    """If they are shorter than a frame, they apply to each block of it."""
    if width(scales) == width(x):
        return torch.addcmul(offsets, x, scales)
    return torch.addcmul(offsets, blocks(x, width(scales)), scales).flatten(-2)


@forward_of("RepeatedAffine NaturalGradientRepeatedAffine")
def repeated_affine(x: Tensor, weight: Tensor, bias: Tensor, num_repeats: int) -> Tensor:
    return linear(unflatten(x, -1, (num_repeats, -1)), weight, bias).flatten(-2)


@forward_of("Permute")
def permute(x: Tensor, column_map: list[int]) -> Tensor:
    return pick_columns(x, column_map)


@forward_of("ElementwiseProduct")
def elementwise_product(x: Tensor, output_dim: int) -> Tensor:
    return blocks(x, output_dim).prod(-2)


@forward_of("SumBlock")
def sum_block(x: Tensor, output_dim: int, scale: float) -> Tensor:
    return blocks(x, output_dim).sum(-2) * scale


@forward_of("Composite")
def composite(x: Tensor, nets: list[nn.Module]) -> Tensor:
    for net in nets:
        x = net(x)
    return x


@forward_of("Tdnn")
def tdnn(taps: list[Tensor], weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if width(taps[0]) < width(weight, 0):
        return linear(torch.cat(taps, -1), weight, bias)
    # Into a bottleneck, adding up the narrow outputs moves less memory than joining the wide inputs.
    first, *others = unflatten(weight, 1, (len(taps), -1)).unbind(1)
    y = linear(taps[0], first, bias)
    for tap, part in zip(taps[1:], others, strict=True):
        y = y + linear(tap, part)
    return y


@forward_of("TimeHeightConvolution")
def time_height_convolution(
    taps: list[Tensor],
    weight: Tensor,
    bias: Tensor,
    offsets: list[int],
    height_in: int,
    height_out: int,
    height_subsample_out: int,
) -> Tensor:
    times, heights = offsets[::2], offsets[1::2]
    span = (height_out - 1) * height_subsample_out + 1
    below, above = max(0, -min(heights)), max(0, max(heights) + span - height_in)
    padded = {
        time: functional.pad(unflatten(tap, -1, (height_in, -1)), (0, 0, below, above))
        for time, tap in zip(sorted(set(times)), taps, strict=True)
    }
    patches = [
        padded[time][:, :, below + height : below + height + span : height_subsample_out]
        for time, height in zip(times, heights, strict=True)
    ]
    return linear(torch.cat(patches, -1), weight, bias).flatten(-2)


@forward_of("Convolution")
def convolution(
    x: Tensor,
    filter_params: Tensor,
    bias: Tensor,
    input_x_dim: int,
    input_y_dim: int,
    filt_x_dim: int,
    filt_y_dim: int,
    filt_x_step: int,
    filt_y_step: int,
    input_vectorization: int,
) -> Tensor:
    if input_vectorization == 1:
        images = unflatten(x, 2, (input_x_dim, input_y_dim, -1)).flatten(0, 1).permute(0, 3, 1, 2)
    else:
        images = unflatten(x, 2, (input_x_dim, -1, input_y_dim)).flatten(0, 1).transpose(1, 2)
    kernels = unflatten(filter_params, 1, (filt_x_dim, filt_y_dim, -1)).permute(0, 3, 1, 2)
    y = functional.conv2d(images, kernels, bias, (filt_x_step, filt_y_step))
    return y.permute(0, 2, 3, 1).reshape(*x.shape[:2], width(y, 1) * width(y, 2) * width(y, 3))


@forward_of("Maxpooling")
def max_pooling(
    x: Tensor,
    input_x_dim: int,
    input_y_dim: int,
    pool_x_size: int,
    pool_y_size: int,
    pool_z_size: int,
    pool_x_step: int,
    pool_y_step: int,
    pool_z_step: int,
) -> Tensor:
    volumes = unflatten(x, -1, (input_x_dim, input_y_dim, -1))
    size, step = (pool_x_size, pool_y_size, pool_z_size), (pool_x_step, pool_y_step, pool_z_step)
    pooled: Tensor = functional.max_pool3d(volumes, size, step)
    return pooled.flatten(2)


@forward_of("LstmNonlinearity")
def lstm(x: Tensor, params: Tensor, use_dropout: bool = False) -> Tensor:
    i, f, g, o, before, *masks = torch.split(x, [width(params)] * 5 + [1] * 3 * use_dropout, -1)
    mask_i, mask_f, mask_o = masks or (None, None, None)

    def gate(value: Tensor, peephole: Tensor, cell: Tensor, mask: Tensor | None) -> Tensor:
        opening = torch.addcmul(value, peephole, cell).sigmoid()
        return opening if mask is None else opening * mask

    cell = gate(f, params[1], before, mask_f) * before + gate(i, params[0], before, mask_i) * g.tanh()
    return torch.cat([cell, gate(o, params[2], cell, mask_o) * cell.tanh()], -1)


@forward_of("GruNonlinearity")
def gru(x: Tensor, w_h: Tensor) -> Tensor:
    cells, recurrent = width(w_h, 0), width(w_h)
    sizes = [cells, recurrent, cells, cells] + [recurrent] * (recurrent != cells)
    z, r, partial, before, *projected = torch.split(x, sizes, -1)
    h = (partial + linear(r * (projected[0] if projected else before), w_h)).tanh()
    return torch.cat([h, (1 - z) * h + z * before], -1)


@forward_of("OutputGruNonlinearity")
def output_gru(x: Tensor, w_h: Tensor) -> Tensor:
    z, partial, before = torch.split(x, [width(w_h, 0)] * 3, -1)
    h = (partial + w_h * before).tanh()
    return torch.cat([h, (1 - z) * h + z * before], -1)


@forward_of("RestrictedAttention")
def attention(
    taps: list[Tensor],
    num_heads: int,
    key_dim: int,
    value_dim: int,
    num_left_inputs: int,
    key_scale: float,
    output_context: bool,
) -> Tensor:
    sizes = [key_dim, value_dim, key_dim, len(taps)]
    heads = [torch.split(unflatten(tap, -1, (num_heads, -1)), sizes, -1) for tap in taps]
    keys, values = (torch.stack([head[part] for head in heads], -2) for part in (0, 1))
    _, _, query, position = heads[num_left_inputs]
    shares = (key_scale * (keys * query[..., None, :]).sum(-1) + position).softmax(-1)
    y = (values * shares[..., None]).sum(-2)
    return (torch.cat([y, shares], -1) if output_context else y).flatten(-2)


@forward_of("StatisticsExtraction")
def frame_statistics(x: Tensor, include_varinance: bool) -> Tensor:  # Kaldi's spelling
    """One frame's count and moments, which the graph then adds up over each period."""
    return torch.cat([torch.ones_like(x[..., :1]), x, *([x.square()] if include_varinance else [])], -1)


@forward_of("StatisticsPooling")
def pooled_statistics(
    sums: Tensor, num_log_count_features: int, output_stddevs: bool, variance_floor: float
) -> Tensor:
    count = sums[..., :1].clamp(min=1)  # A window in the padding is empty, and NaN would spoil the gradients.
    moments = sums[..., 1:] / count
    if output_stddevs:
        mean, square = unflatten(moments, -1, (2, -1)).unbind(-2)
        moments = torch.cat([mean, (square - mean.square()).clamp(min=variance_floor).sqrt()], -1)
    return torch.cat([*[count.log()] * num_log_count_features, moments], -1)
