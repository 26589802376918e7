"""The maths of nnet1's components. Each treats the edges of the utterance by itself."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.nn.kaldi.common import NNET1, blocks, convolve_bands, pick_columns

FAMILY = NNET1
forward_of = FAMILY.forward_of

_LOG_FLOOR = 1e-20
_BASIS_THRESHOLD = 0.1


@forward_of("Softmax HiddenSoftmax")
def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


@forward_of("BlockSoftmax")
def block_softmax(x: Tensor, values: list[int]) -> Tensor:
    return torch.cat([block.softmax(-1) for block in torch.split(x, values, -1)], -1)


@forward_of("ParametricRelu")
def parametric_relu(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return x * torch.where(x >= 0, alpha, beta)


@forward_of("Dropout")
def dropout(
    x: Tensor, training: bool, dropout_rate: float = 0.5, dropout_retention: float | None = None
) -> Tensor:
    return functional.dropout(
        x, dropout_rate if dropout_retention is None else 1 - dropout_retention, training
    )


@forward_of("LengthNorm")
def length_norm(x: Tensor) -> Tensor:
    return x / x.square().sum(-1, keepdim=True).sqrt()


@forward_of("Splice")
def splice(x: Tensor, values: list[int]) -> Tensor:
    times = torch.arange(x.shape[1], device=x.device)[:, None] + torch.tensor(values, device=x.device)
    return x[:, times.clamp(0, x.shape[1] - 1)].flatten(-2)


@forward_of("Copy")
def copy(x: Tensor, values: list[int]) -> Tensor:
    return pick_columns(x, [column - 1 for column in values])


@forward_of("AddShift")
def add_shift(x: Tensor, shift: Tensor) -> Tensor:
    return x + shift


@forward_of("Rescale")
def rescale(x: Tensor, scale: Tensor) -> Tensor:
    return x * scale


@forward_of("Rbm")
def rbm(x: Tensor, vis_hid: Tensor, hid_bias: Tensor, values: list[str]) -> Tensor:
    y = functional.linear(x, vis_hid, hid_bias)
    return y.sigmoid() if values[1].lower().startswith("bern") else y


@forward_of("KlHmm", trains=False)
def kl_hmm(x: Tensor, kl_stats: Tensor) -> Tensor:
    states = kl_stats / kl_stats.sum(-1, keepdim=True).clamp(min=_LOG_FLOOR)
    entropy = -(x * x.clamp(min=_LOG_FLOOR).log()).sum(-1, keepdim=True)
    return functional.linear(x, states.clamp(min=_LOG_FLOOR).log()) + entropy


@forward_of("Convolutional")
def convolution(x: Tensor, filters: Tensor, bias: Tensor, patch_step: int, patch_stride: int) -> Tensor:
    return convolve_bands(blocks(x, patch_stride), filters, bias, patch_step)


@forward_of("MaxPooling")
def max_pooling(x: Tensor, pool_size: int, pool_step: int, pool_stride: int) -> Tensor:
    return blocks(x, pool_stride).unfold(2, pool_size, pool_step).amax(-1).flatten(-2)


@forward_of("AveragePooling")
def average_pooling(x: Tensor, pool_size: int, pool_step: int, pool_stride: int) -> Tensor:
    return blocks(x, pool_stride).unfold(2, pool_size, pool_step).mean(-1).flatten(-2)


@forward_of("FramePooling")
def frame_pooling(x: Tensor, feature_dim: int, frame_offset: list[int], **weights: Tensor) -> Tensor:
    frames = blocks(x, feature_dim)
    pairs = zip(frame_offset, weights.values(), strict=True)
    return torch.cat([weight @ frames.narrow(2, first, len(weight)) for first, weight in pairs], -1)


@forward_of("Fsmn")
def fsmn(
    x: Tensor, l_filter: Tensor, r_filter: Tensor | None = None, l_stride: int = 1, r_stride: int = 1
) -> Tensor:
    def filtered(taps: Tensor, stride: int, padding: tuple[int, int]) -> Tensor:
        signal = functional.pad(x.transpose(1, 2), padding)
        return functional.conv1d(signal, taps.T[:, None], dilation=stride, groups=x.shape[-1]).transpose(1, 2)

    y = x + filtered(l_filter.flip(0), l_stride, ((len(l_filter) - 1) * l_stride, 0))
    if r_filter is None:
        return y
    return y + filtered(r_filter, r_stride, (0, len(r_filter) * r_stride))[:, r_stride:]


@forward_of("Recurrent")
def recurrent(x: Tensor, w_forward: Tensor, w_recurrent: Tensor, bias: Tensor) -> Tensor:
    states = [x.new_zeros(x.shape[0], len(bias))]
    for frame in functional.linear(x, w_forward, bias).unbind(1):
        states.append(torch.addmm(frame, states[-1], w_recurrent.T).tanh())
    return torch.stack(states[1:], 1)


@forward_of("LstmProjected")
def lstm(
    x: Tensor,
    w_gifo_x: Tensor,
    w_gifo_r: Tensor,
    bias: Tensor,
    peephole_i_c: Tensor,
    peephole_f_c: Tensor,
    peephole_o_c: Tensor,
    w_r_m: Tensor,
    cell_clip: float = 50.0,
) -> Tensor:
    cell = x.new_zeros(x.shape[0], w_r_m.shape[1])
    outputs = [x.new_zeros(x.shape[0], len(w_r_m))]
    for frame in functional.linear(x, w_gifo_x, bias).unbind(1):
        g, i, f, o = torch.addmm(frame, outputs[-1], w_gifo_r.T).chunk(4, -1)
        cell = (f + peephole_f_c * cell).sigmoid() * cell + (i + peephole_i_c * cell).sigmoid() * g.tanh()
        if cell_clip > 0:
            cell = cell.clamp(-cell_clip, cell_clip)
        outputs.append(functional.linear((o + peephole_o_c * cell).sigmoid() * cell.tanh(), w_r_m))
    return torch.stack(outputs[1:], 1)


@forward_of("BlstmProjected")
def blstm(x: Tensor, cell_clip: float = 50.0, **weights: Tensor) -> Tensor:
    def run(side: str, frames: Tensor) -> Tensor:
        own = {name.removeprefix(side): weight for name, weight in weights.items() if name.startswith(side)}
        return lstm(frames, **own, cell_clip=cell_clip)

    return torch.cat([run("f_", x), run("b_", x.flip(1)).flip(1)], -1)


@forward_of("SimpleSentenceAveraging")
def simple_sentence_averaging(x: Tensor, shrinkage: float = 0.0, only_summing: bool = False) -> Tensor:
    return (x.sum(1, keepdim=True) / (1 if only_summing else x.shape[1] + shrinkage)).repeat(1, x.shape[1], 1)


@forward_of("SentenceAveraging")
def sentence_averaging(x: Tensor, nets: list[Any]) -> Tensor:
    return torch.cat([nets[0](x).mean(1, keepdim=True).expand(-1, x.shape[1], -1), x], -1)


@forward_of("Parallel")
def parallel(x: Tensor, nets: list[Any]) -> Tensor:
    parts = torch.split(x, [net.input_dim for net in nets], -1)
    return torch.cat([net(part) for net, part in zip(nets, parts, strict=True)], -1)


@forward_of("MultiBasis")
def multi_basis(x: Tensor, nets: list[Any]) -> Tensor:
    selector, *bases = nets
    features, choice = torch.split(x, [x.shape[-1] - selector.input_dim, selector.input_dim], -1)
    shares = selector(choice)
    shares = shares * (shares.sum(1, keepdim=True) > _BASIS_THRESHOLD)
    outputs = torch.stack([basis(features) for basis in bases], -1)
    return torch.einsum("btok,btk->bto", outputs, shares)
