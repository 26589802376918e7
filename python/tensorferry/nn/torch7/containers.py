"""Modules that run other modules. Children are named by their position, and Lua's tables are lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from tensorferry.nn.torch7.layers import declared


class Container(nn.Module):
    def __init__(self, children: Iterable[nn.Module]) -> None:
        super().__init__()
        for position, child in enumerate(children):
            self.add_module(str(position), child)

    def __getitem__(self, position: int) -> nn.Module:
        return list(self.children())[position]


class ConcatTable(Container):
    def forward(self, input: Any) -> list[Any]:
        return [child(input) for child in self.children()]


class ParallelTable(Container):
    def forward(self, inputs: Sequence[Any]) -> list[Any]:
        return [child(inputs[position]) for position, child in enumerate(self.children())]


class Concat(Container):
    def __init__(self, children: Iterable[nn.Module], dim: int) -> None:
        super().__init__(children)
        self.dim = dim

    def forward(self, input: Any) -> torch.Tensor:
        return self.join([child(input) for child in self.children()])

    def join(self, parts: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(parts, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class DepthConcat(Concat):
    """Joins feature maps of different sizes, with the smaller ones centred in zeros."""

    def join(self, parts: list[torch.Tensor]) -> torch.Tensor:
        def centred(part: torch.Tensor) -> torch.Tensor:
            padding = []
            for axis in reversed(range(part.dim())):
                largest = max(other.shape[axis] for other in parts)
                gap = 0 if axis == self.dim % part.dim() else largest - part.shape[axis]
                padding += [gap // 2, gap - gap // 2]
            return F.pad(part, padding)

        return super().join([centred(part) for part in parts])


class Step(NamedTuple):
    """A node of a graph: the earlier steps that it reads (None for the input), its child, and a 1-based pick."""

    inputs: tuple[int, ...] | None
    child: int | None
    pick: int | None


class Graph(Container):
    """An nngraph network. Several inputs are passed as one list."""

    def __init__(self, children: Iterable[nn.Module], steps: Sequence[Step]) -> None:
        super().__init__(children)
        self.steps = steps

    def forward(self, input: Any) -> Any:
        children = list(self.children())
        results: list[Any] = []
        for step in self.steps:
            arguments = [input] if step.inputs is None else [results[index] for index in step.inputs]
            value = arguments[0] if len(arguments) == 1 else arguments
            if step.pick is not None:
                value = value[step.pick - 1]
            results.append(value if step.child is None else children[step.child](value))
        return results[-1]


class WeightNorm(Container):
    def __init__(self, child: nn.Module, g: torch.Size, v: torch.Size) -> None:
        super().__init__([child])
        self.g = declared(g)
        self.v = declared(v)

    def forward(self, input: Any) -> Any:
        child: Any = self[0]
        rows = self.v.flatten(1)
        weight = rows * self.g.reshape(-1, 1) / torch.sqrt(rows.square().sum(1, keepdim=True) + 1e-4)
        shape = child.weight_shape if child.weight is None else child.weight.shape
        if isinstance(child, nn.Conv1d):
            weight = weight.reshape(shape[0], shape[2], shape[1]).transpose(1, 2)
        return torch.func.functional_call(child, {"weight": weight.reshape(shape)}, (input,))


def without_weight(module: Any) -> nn.Module:
    """Remove the weight from the child of a `WeightNorm`, which is handed one on each call."""
    module.weight_shape, module.weight = module.weight.shape, None
    return module  # type: ignore[no-any-return]


class SubtractiveNormalization(nn.Module):
    """Subtracts a local mean, which is corrected at the borders by the mean of an image of ones."""

    def __init__(self, estimator: nn.Sequential, buffers: dict[str, torch.Size]) -> None:
        super().__init__()
        self.meanestimator = estimator
        for name, shape in buffers.items():
            self.register_buffer(name, torch.empty(shape, device="meta"))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        sums, coverage = input, torch.ones_like(input)
        # The last layer only repeats the mean for each channel, as broadcasting does.
        for layer in list(self.meanestimator)[:-1]:
            sums, coverage = layer(sums), layer(coverage)
        return input - sums / coverage
