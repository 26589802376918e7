"""Tensors on their way to other names, with an account of where each came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, listing
from tensorferry.tensor import Tensor


class Part(NamedTuple):
    """A tensor, the source tensors that it is made of, and what was done to them."""

    tensor: Tensor
    sources: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()

    @staticmethod
    def of(checkpoint: Checkpoint, name: str) -> Part:
        sources, operations = checkpoint._origin(name)
        return Part(checkpoint[name], sources, (operations,) if operations else ())

    def then(self, tensor: Tensor, operation: str) -> Part:
        undoes = operation in ("transpose", "flip") and self.operations[-1:] == (operation,)
        return Part(tensor, self.sources, self.operations[:-1] if undoes else (*self.operations, operation))

    def transposed(self) -> Part:
        return self.then(self.tensor.T, "transpose")

    def compute(self, operation: str, function: Callable[..., Any], *others: Part) -> Part:
        """Apply `function` to the values of this part and the others, in float64, and round once."""
        import numpy as np

        parts = (self, *others)
        try:
            with np.errstate(all="ignore"):
                values = function(*(part.tensor.cast("float64").numpy() for part in parts))
        except ValueError:
            raise InputError(f"the shapes of {listing(part.sources for part in parts)} do not fit") from None
        sources = tuple(dict.fromkeys(source for part in parts for source in part.sources))
        tensor = Tensor.from_array(values).cast(self.tensor.dtype)
        return self.then(tensor, operation)._replace(sources=sources)

    def minus(self, bias: Part | None) -> Part:
        return self.compute("minus a bias", lambda a, b: a - b, bias) if bias else self

    def plus(self, bias: Part | None) -> Part:
        return self.compute("plus a bias", lambda a, b: a + b, bias) if bias else self


def assemble(
    source: Checkpoint, parts: Mapping[str, Part], description: dict[str, Any] | None, **entries: Any
) -> Checkpoint:
    """The checkpoint that `source` becomes, with plain `entries` after its tensors."""
    return source.replace(
        tree={name: part.tensor for name, part in parts.items()} | entries,
        origins={name: (part.sources, ", ".join(part.operations)) for name, part in parts.items()},
        network=description,
        layers={},
    )
