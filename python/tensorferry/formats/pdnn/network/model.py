"""A PDNN network: convolutions, then dense layers, of which the last may be a softmax."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorferry.checkpoint import Part
from tensorferry.tensors.tensor import Tensor

PARAMETERS = ("weight", "bias")
MOMENTUM = ("weight_momentum", "bias_momentum")
CARRIES = ("weight_carry", "bias_carry")
ROLES = (*PARAMETERS, *MOMENTUM, *CARRIES)
ACTIVATIONS = ("sigmoid", "tanh", "relu", "rectifier", "capped_relu", "linear", "maxout")


class Layer(NamedTuple):
    """A layer with its `parts` by role. A dense weight is [in, out], and filters are [out, in, rows, columns]."""

    number: int
    parts: dict[str, Part]
    activation: str | None = None  # None while it is unknown, and for the final layer
    is_final: bool = False
    pool: tuple[int, ...] = ()  # a convolution's window, or a maxout's one size

    @property
    def weight(self) -> Tensor:
        return self.parts["weight"].tensor

    @property
    def is_convolution(self) -> bool:
        return self.weight.ndim == 4

    @property
    def inputs(self) -> int:
        return self.weight.shape[1 if self.is_convolution else 0]

    @property
    def outputs(self) -> int:
        """The number of outputs before the activation, which for maxout is more than `units`."""
        return self.weight.shape[0 if self.is_convolution else 1]

    @property
    def units(self) -> int:
        return self.outputs // self.pool[0] if self.activation == "maxout" and self.pool else self.outputs

    def pooled_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """What a convolution and its pooling make of [maps, rows, columns]."""
        sizes = zip(shape[1:], self.weight.shape[2:], self.pool, strict=True)
        return (self.outputs, *((size - kernel + 1) // pool for size, kernel, pool in sizes))

    def with_only(self, roles: Sequence[str]) -> Layer:
        return self._replace(parts={role: part for role, part in self.parts.items() if role in roles})

    def with_zeros(self, roles: Iterable[str]) -> Layer:
        """The layer with zeros for whichever of these training buffers it lacks."""
        parts = dict(self.parts)
        for role in roles:
            like = parts[role.partition("_")[0]].tensor
            parts.setdefault(role, Part(Tensor.full(like.shape, 0, like.dtype), (), ("zeros",)))
        return self._replace(parts=parts)


class Network(NamedTuple):
    layers: list[Layer]
    dialect: str | None = None
    input_shape: tuple[int, ...] = ()  # a CNN's [maps, rows, columns], where it is known
    flips: bool = True  # Theano convolves; PyTorch and Kaldi correlate

    def swap_layout(self, part: Part) -> Part:
        """Change a part from PDNN's layout to that of PyTorch and Kaldi, or back."""
        if part.tensor.ndim == 4 and self.flips:
            return part.then(part.tensor.flip(2, 3), "flip")
        return part.transposed() if part.tensor.ndim == 2 else part
