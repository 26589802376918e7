"""Utterances cut into the chunks that nnet3-compute works in, each of which gets its own i-vector.

Kaldi computes each chunk by itself, with the frames around it as context. Here the chunks become the batch.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tensorferry.errors import UsageError
from tensorferry.nn import tracing
from tensorferry.nn.kaldi.coverage import round_up
from tensorferry.nn.timing import take_frames

_FRAMES_PER_CHUNK = 50  # Kaldi's default
_MOST_FRAMES_WITHOUT_IVECTOR = 50  # Beyond it, Kaldi takes the period to be wrong.


class Chunks(NamedTuple):
    """How a batch of utterances is cut.

    Attributes:
        size: The frames in a full chunk.
        starts: The time at which each chunk starts, as [chunks].
        lengths: The frames in each, as [batch, chunks]. A chunk of padding counts as one frame.
        is_real: Whether each starts within its utterance.
        rows: How many rows the longest utterance gives.
    """

    size: int
    subsampling: int
    starts: Tensor
    lengths: Tensor
    is_real: Tensor
    rows: int

    @classmethod
    def of(cls, x: Tensor, lengths: Tensor, size: int | None, modulus: int, subsampling: int) -> Chunks:
        """Like Kaldi, this rounds the size up to a multiple of `modulus`."""
        size = _FRAMES_PER_CHUNK if size is None else _positive("frames_per_chunk", size)
        frames = x.shape[1]
        size = round_up(size if tracing.is_recording() else min(size, frames), modulus)
        starts = torch.arange((frames + (size - 1)) // size, device=x.device) * size
        left = (lengths - starts).expand(x.shape[0], -1)
        return cls(
            size,
            subsampling,
            starts,
            left.clamp(1, size),
            left > 0,
            (frames + (subsampling - 1)) // subsampling,
        )

    def frames(self, x: Tensor, times: Tensor) -> Tensor:
        """The frames at these times from the start of each chunk, as [batch * chunks, times, dim]."""
        numbers = (self.starts[:, None] + times).clamp(min=0).clamp(max=x.shape[1] - 1)
        return x[:, numbers].flatten(0, 1)

    def repeated(self, ivector: Tensor) -> Tensor:
        """Each utterance's one i-vector for each of its chunks."""
        return ivector.expand(-1, self.starts.shape[0], -1).flatten(0, 1)[:, None]

    def ivectors(self, ivectors: Tensor | None, period: int | None, dim: int) -> Tensor:
        """The online i-vector for the middle of each chunk, as [batch * chunks, 1, dim]."""
        period, batch = _positive("online_ivector_period", period), self.lengths.shape[0]
        if not (
            isinstance(ivectors, Tensor)
            and ivectors.ndim in (2, 3)
            and tracing.width(ivectors) == dim
            and (tracing.is_recording() or (ivectors.shape[:-2] in ((), (1,), (batch,)) and ivectors.numel()))
        ):
            found = list(ivectors.shape) if isinstance(ivectors, Tensor) else type(ivectors).__name__
            raise UsageError(
                f"online_ivectors must be a tensor of [rows, {dim}] or [batch, rows, {dim}], not {found}"
            )
        middles = self.starts + (self.lengths - 1) // self.subsampling * self.subsampling // 2
        rows, last = middles // period * self.is_real, ivectors.shape[-2] - 1
        if not tracing.is_recording() and (int(rows.max()) - last) * period > _MOST_FRAMES_WITHOUT_IVECTOR:
            raise UsageError(
                f"{last + 1} online i-vectors at a period of {period} do not reach frame "
                f"{int((middles * self.is_real).max())}; is online_ivector_period right?"
            )
        return take_frames(ivectors.expand(batch, -1, -1), rows.clamp(max=last)).flatten(0, 1)[:, None]

    def joined(self, y: Tensor) -> Tensor:
        """The rows of each utterance, from those of its chunks."""
        rows = y[:, : self.size // self.subsampling]
        return tracing.first_rows(rows.reshape(self.lengths.shape[0], -1, tracing.width(y)), self.rows)


def _positive(name: str, value: int | None) -> int:
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{name} must be a positive integer, not {value!r}")
    return value
