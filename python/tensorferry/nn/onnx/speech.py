"""The inputs and outputs of an exported speech network: for whole utterances, or for one step of a stream."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorferry.errors import InputError, UsageError
from tensorferry.nn import tracing
from tensorferry.nn.onnx import recording
from tensorferry.nn.onnx.interface import Arrays, Check, Inputs, Interface, Shape, feed_at_once
from tensorferry.nn.onnx.scan import marked_loop
from tensorferry.nn.recurrence import Tensors
from tensorferry.nn.speech import SpeechModule
from tensorferry.nn.timing import UNKNOWN_LENGTH, Chunk, Timing, take_frames

_STATE = ("state", "position", "length")


def interface(network: nn.Module, chunk: int | None, has_lengths: bool) -> Interface:
    module = network if isinstance(network, SpeechModule) else _FrameByFrame(network)
    if module.input_dim is None:
        raise InputError("the network reads no features")
    shortest = module.left_context + module.right_context + module.min_frames
    # The model is recorded at one batch size and length, and checked at two others.
    example, *cases = (
        _random_inputs(module, batch, frames, has_lengths)
        for batch, frames in (
            (2, shortest + 10),
            (1, shortest + 5),
            (3, 2 * shortest + 43 + 2 * (chunk or 0)),
        )
    )
    with torch.no_grad():
        expected = [_as_list(module(**case)) for case in cases]
    names = [
        name if name[0].isalpha() and name not in ("feats", *_STATE, *example) else f"output_{name}"
        for name in module.output_names
    ]
    widths = dict(
        zip(["output"] if len(names) == 1 else names, (y.shape[2] for y in expected[0]), strict=True)
    )
    if len(widths) < len(names):
        raise UsageError("an output is named twice")
    inputs: dict[str, Shape] = {name: ("batch", *x.shape[1:]) for name, x in example.items()}
    metadata = {
        "left_context": module.left_context,
        "right_context": module.right_context,
        "frame_subsampling": module.frame_subsampling,
        "min_frames": module.min_frames,
    }
    function: Callable[[Inputs], Tensors] = partial(_whole_utterances, module)
    feed: Callable[[Inputs, Callable[[Inputs], Arrays]], Arrays] = feed_at_once
    inputs["feats"] = ("batch", chunk or "T", module.input_dim)
    outputs: dict[str, Shape] = {name: ("batch", "rows", dim) for name, dim in widths.items()}
    if chunk:
        function = step = _Step(module, chunk)
        feed = step.feed
        state: dict[str, Shape] = {
            "state": ("batch", step.state_size),
            "position": (1,),
            "length": ("batch",),
        }
        inputs |= state
        outputs = {name: ("batch", step.rows, dim) for name, dim in widths.items()}
        outputs |= {f"next_{name}": shape for name, shape in state.items()}
        example = {**_random_inputs(module, 2, chunk, False), **step.initial_state(2)}
        metadata |= {"chunk": chunk, "delay": step.delay}
    checks = [
        Check(f"{case['feats'].shape[1]} frames", partial(feed, case), wanted)
        for case, wanted in zip(cases, expected, strict=True)
    ]
    return Interface(recording.by_tracing, network, function, example, inputs, outputs, checks, metadata)


class _FrameByFrame(SpeechModule):
    """PDNN's network, which takes [batch, features], applied to each frame."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, first = network, next(network.children())
        sizes: Any = [first.in_features] if isinstance(first, nn.Linear) else first.unflattened_size
        self.input_dim = math.prod(sizes)

    def compute(self, x: Tensor, ivector: Tensor | None, timing: Timing) -> Tensors:
        y = self.network(x.flatten(0, 1))
        return [y.reshape(*x.shape[:2], tracing.width(y))]


class _Step:
    """One chunk of a stream, with all state in three tensors that start as zeros.

    Attributes:
        delay: How many rows the stream gives before the utterance's first.
    """

    def __init__(self, module: SpeechModule, frames: int) -> None:
        pace, subsampling = module.pace(), module.frame_subsampling
        if frames % pace.period:
            raise UsageError(f"for this network, chunk must be a multiple of {pace.period}, not {frames}")
        lag = math.ceil((pace.lookahead + 1 - subsampling) / pace.period) * pace.period
        self._module, self._frames, self._lookahead = module, frames, lag + subsampling - 1
        self._warm_up = math.ceil(pace.warm_up / pace.period) * pace.period
        self._shapes = [
            (1, module.input_dim or 0),
            *(x.shape[1:] for x in module.blank_chunk(self._lookahead)[1]),
        ]
        self.rows, self.delay = frames // subsampling, lag // subsampling
        self.state_size = sum(map(math.prod, self._shapes))

    def initial_state(self, batch: int) -> Inputs:
        counts = torch.zeros(1, dtype=torch.int64), torch.zeros(batch, dtype=torch.int64)
        return dict(zip(_STATE, (torch.zeros(batch, self.state_size), *counts), strict=True))

    def __call__(self, inputs: Inputs) -> Tensors:
        packed, position, length = (inputs[name] for name in _STATE)
        parts = torch.split(packed, [math.prod(shape) for shape in self._shapes], 1)
        last_frame, *state = (
            part.reshape(-1, *shape) for part, shape in zip(parts, self._shapes, strict=True)
        )
        lengths = torch.where(length > 0, length, UNKNOWN_LENGTH)[:, None]
        # The first step also runs the copies of the first frame. Past the end, the last frame repeats.
        extra: Any = (position[0] == 0).long() * self._warm_up if self._warm_up else 0
        times = torch.arange(extra + self._frames) + (position - extra)
        numbers = (torch.minimum(times.clamp(min=0), lengths - 1) - position + 1).clamp(min=0)
        x = take_frames(torch.cat([last_frame, inputs["feats"]], 1), numbers)
        chunk = Chunk(position - extra, lengths, self._lookahead, state, marked_loop)
        outputs = self._module.compute(x, self._module.ivector_rows(inputs.get("ivector"), x), chunk)
        packed = torch.cat([part.flatten(1) for part in (x[:, -1:], *chunk.state)], 1)
        return [*(y[:, -self.rows :] for y in outputs), packed, position + self._frames, length.clone()]

    def feed(self, case: Inputs, run: Callable[[Inputs], Arrays]) -> Arrays:
        """Run utterances through the exported step, as docs/onnx.md tells its users to."""
        batch, frames = case["feats"].shape[:2]
        rows = math.ceil(frames / self._module.frame_subsampling)
        steps = math.ceil((self.delay + rows) / self.rows)
        padded = nn.functional.pad(case["feats"], (0, 0, 0, steps * self._frames - frames))
        state, pieces = self.initial_state(batch), []
        for number, feats in enumerate(torch.split(padded, self._frames, 1), 1):
            if number * self._frames > frames:
                state["length"] = torch.full((batch,), frames)
            results = run({**case, "feats": feats.contiguous(), **state})
            pieces.append(results[: -len(_STATE)])
            state = dict(zip(_STATE, map(torch.from_numpy, results[-len(_STATE) :]), strict=True))
        return [
            np.concatenate(parts, 1)[:, self.delay : self.delay + rows] for parts in zip(*pieces, strict=True)
        ]


def _whole_utterances(module: SpeechModule, inputs: Inputs) -> Tensors:
    x, timing = module.prepare(inputs["feats"], inputs.get("lengths"))
    timing = Timing(timing.lengths, marked_loop)
    return _as_list(
        module.result(module.compute(x, module.ivector_rows(inputs.get("ivector"), x), timing), 3, timing)
    )


def _random_inputs(module: SpeechModule, batch: int, frames: int, has_lengths: bool) -> Inputs:
    generator = torch.Generator().manual_seed(frames)
    inputs = {"feats": torch.randn(batch, frames, module.input_dim or 0, generator=generator)}
    if module.ivector_dim:
        inputs["ivector"] = torch.randn(batch, module.ivector_dim, generator=generator)
    if has_lengths:
        inputs["lengths"] = frames - 2 * torch.arange(batch)
    return inputs


def _as_list(result: Tensor | tuple[Tensor, ...]) -> Tensors:
    return [result] if isinstance(result, Tensor) else list(result)
