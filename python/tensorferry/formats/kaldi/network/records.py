"""A Kaldi model as typed records: all that its file says, in file order, except the values of the weights."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tensorferry.tensors.tensor import Tensor


class Integer(NamedTuple):
    value: int


class Real(NamedTuple):
    value: float
    is_double: bool = False


class Flag(NamedTuple):
    value: bool


class Word(NamedTuple):
    value: str


class IntegerVector(NamedTuple):
    value: list[int]
    is_paired: bool = False  # Then each two numbers are one element.


class UntypedText(NamedTuple):
    """The number after a token that we do not know, as a text file spells it. It may be an int or a float."""

    value: str


class UntypedBits(NamedTuple):
    """As `UntypedText`, from a binary file: its four bytes, read as an int."""

    value: int


class Array(NamedTuple):
    """A matrix or a vector. `name` is that of its tensor; an empty one has neither.

    The tensor of a packed matrix is a vector: its lower triangle, row after row.
    """

    name: str | None
    shape: tuple[int, ...]
    dtype: str
    is_packed: bool = False

    @staticmethod
    def of(name: str, tensor: Tensor) -> "Array":
        return Array(name, tensor.shape, tensor.dtype)


def rows_of_triangle(count: int) -> int | None:
    """How many rows a packed matrix of `count` values has, or None if no triangle has that many."""
    rows = math.isqrt(2 * count)
    return rows if rows * (rows + 1) == 2 * count else None


# A token, such as "<Dim>", is a plain string. The values that follow it belong to it.
Setting: TypeAlias = Integer | Real | Flag | Word | IntegerVector | UntypedText | UntypedBits
Item: TypeAlias = "str | Setting | Array | Nnet1 | Component"


class Nnet1Component(NamedTuple):
    type: str
    marker: str  # as the file spells it, such as "<affinetransform>"
    output_dim: int
    input_dim: int
    items: list[Item]
    closed: bool  # whether <!EndOfComponent> follows, which older readers refuse

    @staticmethod
    def new(
        type: str, output_dim: int, input_dim: int, items: list[Item], *, closed: bool
    ) -> "Nnet1Component":
        return Nnet1Component(type, f"<{type}>", output_dim, input_dim, items, closed)


class Nnet1(NamedTuple):
    components: list[Nnet1Component]
    opened: bool = True  # Old files have no <Nnet>,
    closed: bool = True  # and no </Nnet>.


class Component(NamedTuple):
    """A component of nnet2 or nnet3."""

    type: str
    items: list[Item]
    closing: str  # the token that ends it


class Nnet2(NamedTuple):
    components: dict[str, Component]  # by their numbers, from "0"


class Nnet3(NamedTuple):
    config: list[str]  # the lines that describe the graph
    components: dict[str, Component]


class OtherObject(NamedTuple):
    """Tokens and values that are no network, such as a GMM or a PLDA model."""

    items: list[Item]


class HmmState(NamedTuple):
    forward_class: int
    self_loop_class: int
    arcs: list[tuple[int, float]]  # each transition's destination and probability


class TopologyEntry(NamedTuple):
    phones: list[int]
    states: list[HmmState]


TABLE_WIDTHS = {"<Triples>": 3, "<Tuples>": 4}


class TransitionModel(NamedTuple):
    """The HMMs at the start of a final.mdl. They belong to the decoder, so they are no tensors and never cast."""

    topology: list[TopologyEntry]
    table: str  # a key of `TABLE_WIDTHS`
    rows: list[int]  # the table, flattened: a phone, a state, and one or two pdfs in each row
    log_probs: Tensor

    @property
    def pdf_count(self) -> int:
        """How many outputs a network must have to go with it."""
        width = TABLE_WIDTHS[self.table]
        return 1 + max((number for index, number in enumerate(self.rows) if index % width >= 2), default=-1)


class Model(NamedTuple):
    body: Nnet1 | Nnet2 | Nnet3 | OtherObject
    transitions: TransitionModel | None = None
    suffix: list[Item] | None = None  # what follows the network in a final.mdl: its context and priors

    def arrays(self) -> Iterator[Array]:
        body = self.body
        if isinstance(body, Nnet2 | Nnet3):
            yield from arrays(list(body.components.values()))
        else:
            yield from arrays([body] if isinstance(body, Nnet1) else body.items)
        yield from arrays(self.suffix or [])

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that go with it."""
        return {array.name: array.shape for array in self.arrays() if array.name is not None}


def arrays(items: Sequence[Item]) -> Iterator[Array]:
    """Every matrix and vector among the items, nested ones too, in file order."""
    for item in items:
        if isinstance(item, Array):
            yield item
        elif isinstance(item, Component):
            yield from arrays(item.items)
        elif isinstance(item, Nnet1):
            for component in item.components:
                yield from arrays(component.items)


def tensor_names(items: Sequence[Item]) -> list[str]:
    return [array.name for array in arrays(items) if array.name is not None]


def integer_after(items: Sequence[Item], token: str, default: int) -> int:
    """The int that follows a token, or `default` if there is none."""
    following = items[items.index(f"<{token}>") + 1 :][:1] if f"<{token}>" in items else ()
    return next((item.value for item in following if isinstance(item, Integer)), default)


def options(**values: float) -> list[Item]:
    """Tokens with their values. An int is stored as one, and a float as a float32."""
    items: list[Item] = []
    for token, value in values.items():
        items += [f"<{token}>", Integer(value) if isinstance(value, int) else Real(value)]
    return items
