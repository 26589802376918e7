"""Where a batch of frames lies in its utterances, for the layers that look across time.

Such a layer is written once, against `Timing`. It then runs on whole utterances, on a padded batch, and on
one chunk of a stream. Every tensor here is [batch, frames, dim].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.errors import UsageError
from tensorferry.nn import tracing
from tensorferry.nn.recurrence import Loop, Recurrence, Tensors, python_loop

UNKNOWN_LENGTH = 1 << 60  # of a stream that has not ended


class Timing:
    """Whole utterances. `lengths`, of [batch, 1], is given if some end before the last frame."""

    def __init__(self, lengths: Tensor | None = None, loop: Loop = python_loop) -> None:
        self.lengths = lengths
        self.delay = 0  # how many frames the current layer's input lags behind the network's, in a stream
        self._loop = loop

    def with_zeros(self, x: Tensor, left: int, right: int) -> Tensor:
        """The frames with `left` more before them and `right` more after. Outside the utterance they are zeros."""
        return functional.pad(self.without_padding(x), (0, 0, left, right))

    def with_edges(self, x: Tensor, left: int, right: int) -> Tensor:
        """As `with_zeros`, but outside the utterance its first and last frames repeat."""
        times = torch.arange(-left, x.shape[1] + right, device=x.device).clamp(min=0)
        return take_frames(x, torch.minimum(times, self.frame_counts(x) - 1))

    def run(self, recurrence: Recurrence) -> Tensors:
        """The outputs of a recurrence that starts with the first of its inputs' frames."""
        return self._loop(recurrence)[0]

    def run_from_start(self, recurrence: Recurrence) -> Tensors:
        """The outputs of a recurrence that starts with the first frame of the utterance."""
        return self.run(recurrence)

    def delayed(self, x: Tensor, frames: int) -> Tensor:
        """Hold a stream back, so that it lines up with one that lags by `frames` more."""
        return x

    def subsampled(self, x: Tensor, step: int) -> Tensor:
        """The network's output from its last layer's: the frames at the multiples of `step`."""
        return x if step == 1 else tracing.first_rows(x, (x.shape[1] + (step - 1)) // step, step)

    def reversed(self, x: Tensor) -> Tensor:
        """Each utterance backward, with its padding still at the end."""
        if self.lengths is None:
            return x.flip(1)
        return take_frames(x, (self.lengths - 1 - frame_numbers(x)).clamp(min=0))

    def total(self, x: Tensor) -> Tensor:
        """The sum over each utterance, as one frame."""
        return self.without_padding(x).sum(1, keepdim=True)

    def one_by_one(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Run a user's layer, which may look at any frame and knows nothing of padding."""
        if self.lengths is None:
            return layer(x)
        if tracing.is_tracing():
            raise UsageError(
                "a trace with lengths= through a registered layer would hold for these lengths only"
            )
        rows = [
            layer(row[None, :length])[0] for row, length in zip(x, self.lengths[:, 0].tolist(), strict=True)
        ]
        return torch.stack([functional.pad(row, (0, 0, 0, x.shape[1] - len(row))) for row in rows])

    def frame_counts(self, x: Tensor) -> Tensor:
        """The length of each utterance, as [batch, 1] or [1, 1]."""
        return x.new_zeros(1, 1, dtype=torch.int64) + x.shape[1] if self.lengths is None else self.lengths

    def without_padding(self, x: Tensor) -> Tensor:
        """The frames, with zeros in place of those outside the utterance."""
        return x if self.lengths is None else only_where(frame_numbers(x) < self.lengths, x)


class Chunk(Timing):
    """The next frames of a stream. A layer that looks ahead answers late, and adds that to `delay`.

    Attributes:
        start: The time of the chunk's first frame. A stream begins before 0, with copies of its first frame.
        lookahead: How many frames the chunk goes on past the time of the last row that it must give.
        state: What the layers keep for the next chunk, in the order in which they ran.
    """

    lengths: Tensor

    def __init__(
        self,
        start: int | Tensor,
        lengths: Tensor,
        lookahead: int,
        earlier: Sequence[Tensor],
        loop: Loop = python_loop,
    ) -> None:
        super().__init__(lengths, loop)
        self.start, self.lookahead = start, lookahead
        self.state: Tensors = []
        self._earlier = earlier  # the state that the chunk before left; empty for the first

    def with_past(self, x: Tensor, frames: int) -> Tensor:
        """The frames, after the last few that this place saw in earlier chunks."""
        if frames <= 0:
            return x
        (past,) = self._recall([x.new_zeros(x.shape[0], frames, tracing.width(x))])
        joined = torch.cat([past, x], 1)
        self.state.append(joined[:, -frames:].clone())
        return joined

    def with_zeros(self, x: Tensor, left: int, right: int) -> Tensor:
        joined = self.with_past(self.without_padding(x), left + right)
        self.delay += right
        return joined

    def with_edges(self, x: Tensor, left: int, right: int) -> Tensor:
        joined = self.with_past(x, left + right)
        first = self.start - self.delay - left - right
        times = torch.minimum((frame_numbers(joined) + first).clamp(min=0), self.lengths - 1)
        self.delay += right
        return take_frames(joined, (times - first).clamp(min=0).clamp(max=joined.shape[1] - 1))

    def run(self, recurrence: Recurrence) -> Tensors:
        outputs, state = self._loop(recurrence._replace(state=self._recall(recurrence.state)))
        self.state += state
        return outputs

    def run_from_start(self, recurrence: Recurrence) -> Tensors:
        def step(frames: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
            outputs, state = recurrence.step(frames[:-1], state)
            return outputs, [only_where(frames[-1], part) for part in state]

        has_started = (self._times(recurrence.inputs[0]) >= 0)[None]
        return self.run(Recurrence(step, [*recurrence.inputs, has_started], recurrence.state))

    def delayed(self, x: Tensor, frames: int) -> Tensor:
        return self.with_past(x, frames)[:, : -frames or None]

    def subsampled(self, x: Tensor, step: int) -> Tensor:
        return self.delayed(x, self.lookahead - self.delay)[:, step - 1 :: step]

    def reversed(self, x: Tensor) -> Tensor:
        raise needs_the_future("a recurrence runs backward in time")

    def total(self, x: Tensor) -> Tensor:
        raise needs_the_future("a layer sums over all frames")

    def one_by_one(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        raise needs_the_future("a registered nnet1 layer may look at any frame")

    def without_padding(self, x: Tensor) -> Tensor:
        times = self._times(x)
        return only_where((times >= 0) & (times < self.lengths), x)

    def _times(self, x: Tensor) -> Tensor:
        return frame_numbers(x) + (self.start - self.delay)

    def _recall(self, initial: Tensors) -> Tensors:
        done = len(self.state)
        return list(self._earlier[done : done + len(initial)]) if self._earlier else initial


def needs_the_future(reason: str) -> UsageError:
    return UsageError(
        f"this network needs the whole utterance, so it cannot run in chunks or stream: {reason}"
    )


def frame_numbers(x: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device)


def take_frames(x: Tensor, numbers: Tensor) -> Tensor:
    """The frames with these numbers, of [batch or 1, frames]."""
    return x.gather(1, numbers[..., None].expand(x.shape[0], -1, tracing.width(x)))


def only_where(mask: Tensor, x: Tensor) -> Tensor:
    """Zeros in place of the frames for which `mask`, of [batch or 1, frames], is false. They may hold NaN."""
    return torch.where(mask[..., None], x, x.new_zeros(()))
