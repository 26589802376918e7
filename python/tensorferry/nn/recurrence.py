"""The loop over time that every recurrent layer runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tensorferry.errors import UsageError
from tensorferry.nn import tracing

Tensors = list[Tensor]


class Recurrence(NamedTuple):
    """Every tensor is [batch, frames, dim].

    Attributes:
        step: From a few frames of each input and the state, to those frames of each output and the new state.
        frames_per_step: The most frames that one step can take. It can always take one.
    """

    step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
    inputs: Tensors
    state: Tensors
    frames_per_step: int = 1


Loop = Callable[[Recurrence], tuple[Tensors, Tensors]]


def python_loop(recurrence: Recurrence) -> tuple[Tensors, Tensors]:
    """Run a recurrence from the first frame to the last, and give its outputs and its final state."""
    if torch.compiler.is_dynamo_compiling():  # Unrolled, it would be compiled anew for each length.
        eagerly: Loop = torch.compiler.disable(_run)  # type: ignore[no-untyped-call]
        return eagerly(recurrence)
    if not isinstance(recurrence.inputs[0].shape[1], int) or tracing.is_tracing():
        raise UsageError(
            "this network is recurrent, so a trace or an export of it would hold for one length only; "
            "`tensorferry onnx` exports it for any length, and module.stream() runs it piece by piece"
        )
    return _run(recurrence)


def _run(recurrence: Recurrence) -> tuple[Tensors, Tensors]:
    state, steps = recurrence.state, []
    for frames in zip(
        *(torch.split(x, recurrence.frames_per_step, 1) for x in recurrence.inputs), strict=True
    ):
        outputs, state = recurrence.step(list(frames), state)
        steps.append(outputs)
    return [torch.cat(pieces, 1) for pieces in zip(*steps, strict=True)], state
