"""What Kaldi's and FSMN's modules share: how they are called, on whole utterances or on a stream."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tensorferry.errors import UsageError
from tensorferry.nn import tracing
from tensorferry.nn.recurrence import Tensors
from tensorferry.nn.timing import UNKNOWN_LENGTH, Chunk, Timing, frame_numbers, only_where

Lengths = Tensor | Sequence[int]
Result = Tensor | tuple[Tensor, ...]


class Pace(NamedTuple):
    """How a network takes a stream. All three count input frames.

    Attributes:
        period: The size of a chunk is a multiple of it.
        lookahead: How many frames must follow a row's own before that row can be computed.
        warm_up: How many copies of the first frame must come before it.
    """

    period: int
    lookahead: int
    warm_up: int = 0


class SpeechModule(nn.Module):
    """A network from frames of features to rows of scores. A subclass supplies `compute`."""

    input_dim: int | None = None
    ivector_dim: int | None = None
    frame_subsampling = 1
    left_context = 0
    right_context = 0
    min_frames = 1  # more only if the features are not padded
    output_names: Sequence[str] = ("output",)
    returns_tuple = False

    def compute(self, x: Tensor, ivector: Tensor | None, timing: Timing) -> Tensors:
        """Each output, from checked features of [batch, frames, dim] and an i-vector of [batch, 1, dim]."""
        raise NotImplementedError

    def pace(self) -> Pace:
        return Pace(self.frame_subsampling, self.right_context)

    def forward(self, feats: Tensor, ivector: Tensor | None = None, lengths: Lengths | None = None) -> Result:
        """Run whole utterances.

        Args:
            feats: [frames, dim] or [batch, frames, dim].
            ivector: [dim] or [batch, dim], if the network takes one.
            lengths: The number of frames in each utterance of a padded batch.
        """
        x, timing = self.prepare(feats, lengths)
        return self.result(self.compute(x, self.ivector_rows(ivector, x), timing), feats.ndim, timing)

    def stream(self, ivector: Tensor | None = None) -> Stream:
        """Start an utterance whose frames arrive piece by piece.

        Args:
            ivector: [dim] or [batch, dim], if the network takes one.
        """
        return Stream(self, ivector)

    def prepare(self, feats: Tensor, lengths: Lengths | None) -> tuple[Tensor, Timing]:
        """Check a caller's features, and give them as a batch whose padding repeats each last frame."""
        x = _as_batch(feats, self.input_dim)
        if lengths is None:
            return x, Timing()
        timing = Timing(_checked_lengths(lengths, x))
        return timing.with_edges(x, 0, 0), timing

    def ivector_rows(self, ivector: Tensor | None, x: Tensor) -> Tensor | None:
        """Check a caller's i-vector, and give it as [batch, 1, dim]."""
        dim = self.ivector_dim
        if dim is None:
            if ivector is not None:
                raise UsageError(
                    "this network has no i-vector input; if it takes one, append it to each frame"
                )
            return None
        if not (
            isinstance(ivector, Tensor)
            and ivector.ndim in (1, 2)
            and tracing.width(ivector) == dim
            and (tracing.is_recording() or ivector.shape[:-1] in ((), (1,), x.shape[:1]))
        ):
            found = list(ivector.shape) if isinstance(ivector, Tensor) else type(ivector).__name__
            raise UsageError(
                f"this network needs ivector=, a tensor of [{dim}] or [batch, {dim}], not {found}"
            )
        return ivector.to(x.dtype).reshape(-1, 1, dim).expand(x.shape[0], 1, dim)

    def result(self, outputs: Tensors, ndim: int, timing: Timing) -> Result:
        """The outputs as the caller gets them: zeros past each length, and no batch unless there was one."""
        if timing.lengths is not None:
            outputs = [
                only_where(frame_numbers(y) * self.frame_subsampling < timing.lengths, y) for y in outputs
            ]
        outputs = outputs if ndim == 3 else [y[0] for y in outputs]
        return tuple(outputs) if self.returns_tuple or len(outputs) > 1 else outputs[0]

    def blank_chunk(self, lookahead: int) -> tuple[Tensors, Tensors]:
        """The outputs and the state after a chunk of zeros, which show their shapes. Fails if it cannot stream."""
        like = next(itertools.chain(self.parameters(), self.buffers()), torch.zeros(())).new_zeros(())
        x = like.expand(1, self.pace().period, self.input_dim or 1)
        ivector = like.expand(1, 1, self.ivector_dim) if self.ivector_dim else None
        chunk = Chunk(0, _lengths_of(UNKNOWN_LENGTH, x), lookahead, [])
        with torch.no_grad():
            return self.compute(x, ivector, chunk), chunk.state


class Stream:
    """One utterance, or a batch of equal length, on its way through a network. It keeps no gradients."""

    def __init__(self, module: SpeechModule, ivector: Tensor | None) -> None:
        self._module, self._ivector, self._pace = module, ivector, module.pace()
        self._no_rows = [y[:, :0] for y in module.blank_chunk(self._pace.lookahead)[0]]
        # Chunks end `lookahead` frames after a row, so that no row waits longer than it must.
        self._lag = self._pace.lookahead + 1 - module.frame_subsampling
        self._start = -self._pace.warm_up - (-self._pace.warm_up - self._lag) % self._pace.period
        self._state: Tensors = []
        self._waiting: Tensor | None = None  # the frame before `_start`, and all that have come since
        self._frames, self._ndim, self._is_finished = 0, 2, False

    @torch.no_grad()
    def push(self, frames: Tensor) -> Result:
        """Add [frames, dim] or [batch, frames, dim], and give the rows that became ready, which may be none."""
        self._check_open()
        x = _as_batch(frames, self._module.input_dim, may_be_empty=True)
        if self._waiting is None:
            self._ndim = frames.ndim
            self._no_rows = [x.new_zeros(len(x), 0, y.shape[2]) for y in self._no_rows]
            if x.shape[1] == 0:
                return self._result(self._no_rows)
            self._waiting = x[:, :1].expand(-1, 1 - self._start, -1)
        elif (frames.ndim, len(x)) != (self._ndim, len(self._waiting)):
            raise UsageError(f"every push must have the same batch as the first, not {list(frames.shape)}")
        self._frames += x.shape[1]
        return self._advance(torch.cat([self._waiting, x], 1), UNKNOWN_LENGTH)

    @torch.no_grad()
    def finish(self) -> Result:
        """End the utterance, and give the rows that were waiting for later frames."""
        self._check_open()
        self._is_finished = True
        if self._waiting is None:
            return self._result(self._no_rows)
        padding = self._waiting[:, -1:].expand(-1, self._pace.lookahead + self._pace.period, -1)
        return self._advance(torch.cat([self._waiting, padding], 1), self._frames)

    def _advance(self, waiting: Tensor, length: int) -> Result:
        count = (waiting.shape[1] - 1) // self._pace.period * self._pace.period
        x = waiting[:, 1 : 1 + count]
        ivector = self._module.ivector_rows(self._ivector, x)
        self._waiting = waiting[:, count:].clone()
        if count == 0:
            return self._result(self._no_rows)
        chunk = Chunk(self._start, _lengths_of(length, x), self._pace.lookahead, self._state)
        outputs = self._module.compute(x, ivector, chunk)
        step = self._module.frame_subsampling
        first_row, all_rows = (self._start - self._lag) // step, -(-length // step)
        self._start, self._state = self._start + count, chunk.state
        return self._result([y[:, max(-first_row, 0) : max(all_rows - first_row, 0)] for y in outputs])

    def _result(self, outputs: Tensors) -> Result:
        return self._module.result(outputs, self._ndim, Timing())

    def _check_open(self) -> None:
        if self._is_finished:
            raise UsageError("this stream has finished; module.stream() starts another")


def _as_batch(feats: Tensor, dim: int | None, *, may_be_empty: bool = False) -> Tensor:
    if not isinstance(feats, Tensor) or not feats.is_floating_point():
        raise UsageError("the features must be a floating-point torch.Tensor")
    if (
        feats.ndim not in (2, 3)
        or dim not in (None, tracing.width(feats))
        or not (may_be_empty or tracing.is_tracing() or feats.shape[-2] > 0)
    ):
        raise UsageError(
            f"the features must be [frames, {dim or 'dim'}] or [batch, frames, {dim or 'dim'}] with at least "
            f"one frame, not {list(feats.shape)}"
        )
    return feats if feats.ndim == 3 else feats[None]


def _checked_lengths(lengths: Lengths, x: Tensor) -> Tensor:
    counts = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    if counts.is_floating_point() or not (
        tracing.is_recording()
        or (counts.shape == x.shape[:1] and bool(((counts >= 1) & (counts <= x.shape[1])).all()))
    ):
        raise UsageError(
            f"lengths must be {len(x)} whole numbers from 1 to {x.shape[1]}, one for each utterance, "
            f"not {str(counts.tolist())[:200]}"
        )
    return counts.to(x.device, torch.int64)[:, None]


def _lengths_of(length: int, x: Tensor) -> Tensor:
    return x.new_full((1, 1), length, dtype=torch.int64)
