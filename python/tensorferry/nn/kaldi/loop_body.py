"""One pass of an nnet3 recurrence: the next rows of each of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tensorferry.formats.kaldi.network.descriptors import Key
from tensorferry.nn import tracing
from tensorferry.nn.recurrence import Tensors
from tensorferry.nn.timing import only_where


class Operand(NamedTuple):
    """One part of a term's sum.

    Attributes:
        source: The number of one of the loop's inputs, or a node of the loop.
        lag: How many rows back that node is read.
        mask: The number of the input that says at which times the read counts.
    """

    source: int | Key
    scale: float = 1.0
    lag: int = 0
    mask: int | None = None


class LoopBody:
    """The step of a `Recurrence`. Its state is the last few rows of the nodes that are read with a lag.

    Args:
        terms: The terms of each node, in the order in which the nodes are computed.
        apply: Computes a node from the values of its terms.
        results: The nodes that the step gives as its outputs.
    """

    def __init__(
        self,
        terms: Mapping[Key, list[list[Operand]]],
        apply: Callable[[Key, Tensors], Tensor],
        results: Sequence[Key],
    ) -> None:
        self._terms, self._apply, self._results = terms, apply, results
        lagging = [operand for node in terms.values() for term in node for operand in term if operand.lag]
        self.shortest_lag = min([operand.lag for operand in lagging], default=1)
        self.depths = {  # how many rows of each node the state holds
            key: max(lags) for key in terms if (lags := [one.lag for one in lagging if one.source == key])
        }

    def step(self, inputs: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        count = tracing.width(inputs[0], 1)
        past = dict(zip(self.depths, state, strict=True))
        now: dict[Key, Tensor] = {}

        def read(operand: Operand) -> Tensor:
            source, _, lag, mask = operand
            if isinstance(source, int):
                return inputs[source]
            x = past[source][:, -lag : count - lag or None] if lag else now[source]
            return x if mask is None else only_where(inputs[mask], x)

        for key, terms in self._terms.items():
            now[key] = self._apply(
                key, [scaled_sum([(read(one), one.scale) for one in term]) for term in terms]
            )
        state = [
            now[key] if depth == count else torch.cat([past[key][:, count:], now[key]], 1)
            for key, depth in self.depths.items()
        ]
        return [now[key] for key in self._results], state


def scaled_sum(parts: list[tuple[Tensor, float]]) -> Tensor:
    total = parts[0][0] if parts[0][1] == 1 else parts[0][0] * parts[0][1]
    for x, scale in parts[1:]:
        total = torch.add(total, x, alpha=scale)
    return total
