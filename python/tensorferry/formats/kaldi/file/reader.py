"""Reading Kaldi's items into records and their tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tensorferry import _core
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError, LimitError
from tensorferry.formats.kaldi.file import fields
from tensorferry.formats.kaldi.network.records import (
    Array,
    Flag,
    Integer,
    IntegerVector,
    Item,
    Real,
    UntypedBits,
    UntypedText,
    Word,
    rows_of_triangle,
)
from tensorferry.tensors.tensor import Tensor

# The type of an unknown field's value, by what the stream sees ahead.
_SNIFFED = {"boolean": "bool", "wide_number": "double", "word": "word"}


class StreamReader:
    def __init__(self, span: _core.Span, offset: int) -> None:
        self.stream = _core.KaldiReader(span, offset)
        self.stream.read_header()
        self.cursor = self.stream.cursor
        self.tensors: dict[str, Tensor] = {}
        self.warnings: list[str] = []
        self.has_doubles = False  # whether all arrays in text are read as float64
        self._depth = 0
        self._items = 0
        self._repeats: dict[str, int] = {}
        self._objects = _core.Limit("objects")

    def fail(self, message: str) -> NoReturn:
        raise InputError(f"{self.cursor.place}: {message}")

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        start = self.cursor.offset
        try:
            yield
        finally:
            self.cursor.offset = start

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        _core.Limit("depth").check(self._depth, "the nesting of networks")
        yield
        self._depth -= 1

    def peek_token(self) -> str | None:
        return self.peek_tokens(1)[0]

    def peek_tokens(self, count: int) -> list[str | None]:
        if self.stream.ahead() != "token":
            return [None] * count
        with self.looking_ahead():
            return [self.stream.token() if self.stream.ahead() == "token" else None for _ in range(count)]

    def accept(self, token: str) -> bool:
        return self.peek_token() == token and bool(self.stream.token())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            at_end = self.stream.ahead() == "end"
            found = (
                "the data ends; the file may be cut off" if at_end else f"found {self.cursor.lookahead(24)!r}"
            )
            self.fail(f"expected {token} but {found}")

    def expect_end(self) -> None:
        self.cursor.skip_space()
        if self.cursor.remaining:
            self.warnings.append(
                f"the last {self.cursor.remaining} bytes, after the end of the object, were ignored"
            )

    def bare_array(self) -> tuple[Tensor, bool]:
        """An array that is no field's value, and whether it is a packed matrix."""
        view, ragged, is_packed = self.stream.array("float32")
        if ragged and not is_packed:
            self.fail("the matrix that ends here has rows of different lengths")
        return Tensor(view), is_packed

    def field(self, component: str, prefix: str) -> list[Item]:
        """A token and its values, by the table where it has them and by their looks otherwise."""
        start = self.cursor.offset
        token = self.stream.token()
        types = fields.types_after(component, token)
        name = join(prefix, fields.tensor_name(component, token))
        if types is not None:
            return [token, *(item for kind in types for item in self._values(kind, name))]
        if token == "<ColumnMap>" and not self.stream.binary:
            return [token, self.value("ints")]
        items: list[Item] = [token]
        while (ahead := self.stream.ahead()) not in ("token", "end"):
            known = fields.SELF_DESCRIBING.get(token, {}).get(ahead)
            items.append(self.value(known) if known else self.unknown_value(name, token, start))
            if token in fields.SELF_DESCRIBING:
                break
        return items

    def _values(self, kind: str, name: str) -> Iterator[Item]:
        if not kind.endswith("..."):
            yield self.value(kind, name)
        while kind.endswith("...") and self.stream.ahead() not in ("token", "end"):
            yield self.value(kind.removesuffix("..."), name)

    def value(self, kind: str, name: str = "", shape: tuple[int, ...] | None = None) -> Item:
        """One value of a type that `fields` names, a "word", or an "array" of either rank.

        An array gets `name`, and must have `shape` if that is given (-1 for any size).
        """
        stream = self.stream
        if kind in ("float", "double"):
            return self.real(kind == "double")
        self._count_item()
        if kind in ("ints", "pairs"):
            return IntegerVector(stream.int_vector(2 if kind == "pairs" else 1), kind == "pairs")
        if kind in ("matrix", "vector", "packed", "array"):
            return self._array(kind, name, shape)
        if kind == "int":
            return Integer(stream.integer())
        return Flag(stream.boolean()) if kind == "bool" else Word(stream.token())

    def real(self, is_double: bool = False) -> Real:
        self._count_item()
        if self.stream.binary:  # Kaldi takes either width wherever a real is due.
            is_double = self.stream.ahead() == "wide_number"
        return Real(self.stream.real(is_double), is_double)

    def unknown_value(self, name: str, token: str, start: int) -> Item:
        ahead = self.stream.ahead()
        if ahead == "array":
            return self.value("array", name)
        if ahead == "number" and not self.stream.binary:
            self._count_item()
            return UntypedText(self.stream.token())
        if not self.stream.binary or (ahead != "number" and self._lands_well(_SNIFFED[ahead])):
            return self.value(_SNIFFED[ahead])
        # A size byte of 4 may start an int, a float, an int vector or pairs. Keep the reading that ends well.
        for kind in ("int", "ints", "pairs") if ahead == "number" else ():
            if self._lands_well(kind):
                item = self.value(kind)
                return UntypedBits(item.value) if isinstance(item, Integer) else item
        self.cursor.offset = start
        raise InputError(
            f"{self.cursor.place}: {token} is unknown, and its binary value cannot be skipped safely; "
            "convert the text form instead"
        )

    def _count_item(self) -> None:
        self._items += 1
        self._objects.check(self._items, "the description of the network")

    def _lands_well(self, kind: str) -> bool:
        """Whether, after a value of this type and any further plain ones, a well-formed token follows."""
        with self.looking_ahead():
            try:
                self.value(kind)
                for _ in range(8):
                    ahead = self.stream.ahead()
                    if ahead in ("end", "array", "token"):
                        return ahead != "token" or self.stream.token().endswith(">")
                    self.value(_SNIFFED.get(ahead, "int"))
            except LimitError:
                raise
            except InputError:
                pass
        return False

    def _array(self, kind: str, name: str, shape: tuple[int, ...] | None) -> Array:
        self.stream.ahead()
        start = self.cursor.offset
        is_double = self.has_doubles or name.rpartition(".")[2] in fields.DOUBLE_ARRAYS
        view, ragged, is_packed = self.stream.array("float64" if is_double else "float32")
        if kind != "array" and not self.stream.binary:  # The table knows better than the text's layout.
            is_packed = kind == "packed" and rows_of_triangle(view.count) is not None
        if kind != "array" and is_packed != (kind == "packed"):
            self.cursor.offset = start
            self.fail(f"{name!r} should {'not ' if is_packed else ''}be a packed triangular matrix")
        found = view.shape
        rank = 2 if kind == "matrix" or (kind == "array" and len(found) == 2) else 1
        if not self.stream.binary:
            view = view.reshape(_text_shape(view, rank, shape, ragged))
        fits = shape is None or all(
            wanted in (-1, size) for wanted, size in zip(shape, view.shape, strict=False)
        )
        if len(view.shape) != rank or not fits:
            self.cursor.offset = start
            if ragged and shape is None:
                self.fail(f"the rows of {name!r} differ in length")
            wanted = " x ".join("n" if size < 0 else str(size) for size in shape or ()) or f"rank {rank}"
            self.fail(f"{name!r} should be {wanted} but has {view.count} values, in the shape {list(found)}")
        if not view.count:
            return Array(None, view.shape, view.dtype, is_packed)
        unique = name
        while unique in self.tensors:
            self._repeats[name] = self._repeats.get(name, 1) + 1
            unique = f"{name}_{self._repeats[name]}"
        self.tensors[unique] = Tensor(view)
        return Array(unique, view.shape, view.dtype, is_packed)


def _text_shape(view: _core.View, rank: int, wanted: tuple[int, ...] | None, ragged: bool) -> tuple[int, ...]:
    """The shape of a text array: the one that its component's header asks for, or else that of its lines."""
    if rank == 1:
        return (view.count,)
    if wanted and math.prod(wanted) == view.count:
        return wanted
    if wanted and -1 in wanted and max(wanted) > 0 and view.count % max(wanted) == 0:
        return tuple(view.count // max(wanted) if size < 0 else size for size in wanted)
    return view.shape if ragged or len(view.shape) == 2 else (min(view.count, 1), view.count)
