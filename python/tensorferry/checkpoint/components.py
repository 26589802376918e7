"""Tensors that a library pickles as several arrays, such as SciPy's sparse matrices."""

from collections.abc import Callable
from typing import NamedTuple

from tensorferry import _core
from tensorferry.tensors.tensor import Tensor

HINT = "was read as the tensors that it is made of, which --dense would join"


class Whole(NamedTuple):
    """Such a tensor: the `library` that it belongs to, and a function that makes its values."""

    library: str
    make: Callable[[], Tensor]


class Component(Tensor):
    """One of its arrays. It is an ordinary tensor, until `--dense` replaces them all by the whole.

    `role` is what its name adds to the name of the whole.
    """

    __slots__ = ("role", "whole")

    def __init__(self, values: _core.View, role: str, whole: Whole) -> None:
        super().__init__(values)
        self.role = role
        self.whole = whole
