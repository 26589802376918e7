"""The forward functions of nnet1's components. Each handles the edges of the utterance by itself."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.nn.kaldi.common import NNET1, blocks, convolve_bands, pick_columns
from tensorferry.nn.recurrence import Recurrence, Tensors
from tensorferry.nn.timing import Timing
from tensorferry.nn.tracing import width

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
def splice(x: Tensor, timing: Timing, values: list[int]) -> Tensor:
    left, right = max(0, -min(values)), max(0, max(values))
    padded = timing.with_edges(x, left, right)
    return torch.cat([padded[:, left + offset : offset - right or None] for offset in values], -1)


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
    return torch.cat([weight @ frames.narrow(2, first, width(weight)) for first, weight in pairs], -1)


@forward_of("Fsmn")
def fsmn(
    x: Tensor,
    timing: Timing,
    l_filter: Tensor,
    r_filter: Tensor | None = None,
    l_stride: int = 1,
    r_stride: int = 1,
) -> Tensor:
    def filtered(frames: Tensor, taps: Tensor, stride: int) -> Tensor:
        signal, kernels = frames.transpose(1, 2), taps.transpose(0, 1)[:, None]
        return functional.conv1d(signal, kernels, dilation=stride, groups=width(x)).transpose(1, 2)

    past, future = (
        (width(l_filter, 0) - 1) * l_stride,
        0 if r_filter is None else width(r_filter, 0) * r_stride,
    )
    padded = timing.with_zeros(x, past, future)
    y = padded[:, past : -future or None] + filtered(padded[:, : -future or None], l_filter.flip(0), l_stride)
    return y if r_filter is None else y + filtered(padded[:, past + r_stride :], r_filter, r_stride)


@forward_of("Recurrent")
def recurrent(x: Tensor, timing: Timing, w_forward: Tensor, w_recurrent: Tensor, bias: Tensor) -> Tensor:
    def step(frames: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        output = (frames[0] + functional.linear(state[0], w_recurrent)).tanh()
        return [output], [output]

    state = [x.new_zeros(x.shape[0], 1, width(bias))]
    return timing.run_from_start(Recurrence(step, [functional.linear(x, w_forward, bias)], state))[0]


@forward_of("LstmProjected")
def lstm(
    x: Tensor,
    timing: Timing,
    w_gifo_x: Tensor,
    w_gifo_r: Tensor,
    bias: Tensor,
    peephole_i_c: Tensor,
    peephole_f_c: Tensor,
    peephole_o_c: Tensor,
    w_r_m: Tensor,
    cell_clip: float = 50.0,
) -> Tensor:
    outputs, cells = width(w_r_m, 0), width(w_r_m)

    def step(frames: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        output, cell = state
        g, i, f, o = torch.split(frames[0] + functional.linear(output, w_gifo_r), [cells] * 4, -1)
        cell = (f + peephole_f_c * cell).sigmoid() * cell + (i + peephole_i_c * cell).sigmoid() * g.tanh()
        if cell_clip > 0:
            cell = cell.clamp(-cell_clip, cell_clip)
        output = functional.linear((o + peephole_o_c * cell).sigmoid() * cell.tanh(), w_r_m)
        return [output], [output, cell]

    state = [x.new_zeros(x.shape[0], 1, dim) for dim in (outputs, cells)]
    return timing.run_from_start(Recurrence(step, [functional.linear(x, w_gifo_x, bias)], state))[0]


@forward_of("BlstmProjected")
def blstm(x: Tensor, timing: Timing, cell_clip: float = 50.0, **weights: Tensor) -> Tensor:
    def run(side: str, frames: Tensor) -> Tensor:
        own = {name.removeprefix(side): weight for name, weight in weights.items() if name.startswith(side)}
        return lstm(frames, timing, **own, cell_clip=cell_clip)

    return torch.cat([run("f_", x), timing.reversed(run("b_", timing.reversed(x)))], -1)


@forward_of("SimpleSentenceAveraging")
def simple_sentence_averaging(
    x: Tensor, timing: Timing, shrinkage: float = 0.0, only_summing: bool = False
) -> Tensor:
    y = timing.total(x)
    if not only_summing:
        y = y / (timing.frame_counts(x)[..., None].to(x.dtype) + shrinkage)
    return y.repeat(1, x.shape[1], 1)


@forward_of("SentenceAveraging")
def sentence_averaging(x: Tensor, timing: Timing, nets: list[Any]) -> Tensor:
    return torch.cat([simple_sentence_averaging(nets[0].nested(x, timing), timing), x], -1)


@forward_of("Parallel")
def parallel(x: Tensor, timing: Timing, nets: list[Any]) -> Tensor:
    delay, ahead, outputs = timing.delay, max(net.right_context for net in nets), []
    for net, part in zip(nets, torch.split(x, [net.input_dim for net in nets], -1), strict=True):
        timing.delay = delay  # In a stream each starts from the same frames, and then waits for the slowest.
        outputs.append(timing.delayed(net.nested(part, timing), ahead - net.right_context))
    timing.delay = delay + ahead
    return torch.cat(outputs, -1)


@forward_of("MultiBasis")
def multi_basis(x: Tensor, timing: Timing, nets: list[Any]) -> Tensor:
    selector, *bases = nets
    features, choice = torch.split(x, [width(x) - selector.input_dim, selector.input_dim], -1)
    shares = selector.nested(choice, timing)
    shares = shares * (timing.total(shares) > _BASIS_THRESHOLD)
    outputs = torch.stack([basis.nested(features, timing) for basis in bases], -1)
    return torch.einsum("btok,btk->bto", outputs, shares)
