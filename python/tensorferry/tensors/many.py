"""What is asked of every tensor of a checkpoint. The core answers for the ordinary ones all at once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from tensorferry import _core
from tensorferry.tensors.tensor import Tensor, contents_of, identity_of


def total_size(tensors: Mapping[str, Tensor]) -> int:
    """The sum of their `nbytes`."""
    contents = contents_of(tensors.values())
    return _core.total_size(contents) + sum(item.nbytes for item in contents if type(item) is not _core.View)


def dtypes_and_shapes(tensors: Mapping[str, Tensor]) -> list[tuple[str, tuple[int, ...]]]:
    pairs = zip(_core.dtypes_and_shapes(contents_of(tensors.values())), tensors.values(), strict=True)
    return [pair or (tensor.dtype, tensor.shape) for pair, tensor in pairs]


def find_ties(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each tensor that is another name for an earlier one, that name."""
    names = list(tensors)
    first: dict[Hashable, str] = {}
    candidates = (names[index] for index in _core.perhaps_tied(contents_of(tensors.values())))
    originals = ((name, first.setdefault(identity_of(tensors[name]), name)) for name in candidates)
    return {name: original for name, original in originals if name != original}


def perhaps_different(first: list[Tensor], second: list[Tensor]) -> list[int]:
    """The positions of the pairs that need a closer look. The others have the same dtype, shape and bits."""
    return _core.perhaps_different(contents_of(first), contents_of(second))
