"""Reading Kaldi's items into a description and its tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from tensorferry import _core
from tensorferry.errors import InputError, LimitError
from tensorferry.formats.kaldi import fields
from tensorferry.networks.kaldi import Item
from tensorferry.tensor import Tensor
from tensorferry.tree import join

_SNIFFED = {"boolean": "b", "wide_number": "d", "word": "w"}


class Reader:
    def __init__(self, span: _core.Span, offset: int) -> None:
        self.stream = _core.KaldiReader(span, offset)
        self.stream.read_header()
        self.cursor = self.stream.cursor
        self.tensors: dict[str, Tensor] = {}
        self.warnings: list[str] = []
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

    def bare_array(self) -> Tensor:
        view, ragged = self.stream.array("float32")
        if ragged:
            self.fail("the matrix that ends here has rows of different lengths")
        return Tensor(view)

    def field(self, component: str, prefix: str) -> list[Item]:
        """A token and its values, by the table where it has them and by their looks otherwise."""
        start = self.cursor.offset
        token = self.stream.token()
        codes = fields.codes(component, token)
        name = join(prefix, fields.tensor_name(component, token))
        if codes is not None:
            return [token, *(self.value(code, name) for code in codes)]
        if token == "<ColumnMap>" and not self.stream.binary:
            return [token, self.value("iv")]
        items: list[Item] = [token]
        while (ahead := self.stream.ahead()) not in ("token", "end"):
            known = fields.SELF_DESCRIBING.get(token, {}).get(ahead)
            items.append(self.value(known) if known else self.unknown_value(name, token, start))
            if token in fields.SELF_DESCRIBING:
                break
        return items

    def value(self, code: str, name: str = "", shape: tuple[int, ...] | None = None) -> Item:
        """One value. An array gets `name`, and must have `shape` if that is given (-1 for any size)."""
        stream = self.stream
        self._items += 1
        self._objects.check(self._items, "the description of the network")
        if code in ("f", "d"):
            if stream.binary:  # A reader takes either width wherever a real is due.
                code = "d" if stream.ahead() == "wide_number" else "f"
            number = stream.real(code == "d")
            return [code, number if math.isfinite(number) else _core.format_real(number, True)]
        if code in ("iv", "pv"):
            return [code, stream.int_vector(2 if code == "pv" else 1)]
        if code in ("M", "V", "array"):
            return self._array(code, name, shape)
        return [
            code,
            stream.integer() if code == "i" else stream.boolean() if code == "b" else stream.token(),
        ]

    def unknown_value(self, name: str, token: str, start: int) -> Item:
        ahead = self.stream.ahead()
        if ahead == "array":
            return self.value("array", name)
        if ahead == "number" and not self.stream.binary:
            return ["n", self.value("w")[1]]
        if not self.stream.binary or (ahead != "number" and self._lands_well(_SNIFFED[ahead])):
            return self.value(_SNIFFED[ahead])
        # A size byte of 4 may start an int, a float, an int vector or pairs. Keep the reading that ends well.
        for code in ("i", "iv", "pv") if ahead == "number" else ():
            if self._lands_well(code):
                item = self.value(code)
                return ["x", item[1]] if code == "i" else item
        self.cursor.offset = start
        raise InputError(
            f"{self.cursor.place}: {token} is unknown, and its binary value cannot be skipped safely; "
            "convert the text form instead"
        )

    def _lands_well(self, code: str) -> bool:
        """Whether, after a value of this type and any further plain ones, a well-formed token follows."""
        with self.looking_ahead():
            try:
                self.value(code)
                for _ in range(8):
                    ahead = self.stream.ahead()
                    if ahead in ("end", "array", "token"):
                        return ahead != "token" or self.stream.token().endswith(">")
                    self.value(_SNIFFED.get(ahead, "i"))
            except LimitError:
                raise
            except InputError:
                pass
        return False

    def _array(self, code: str, name: str, shape: tuple[int, ...] | None) -> Item:
        self.stream.ahead()
        start = self.cursor.offset
        is_double = name.rpartition(".")[2] in fields.DOUBLE_ARRAYS
        view, ragged = self.stream.array("float64" if is_double else "float32")
        found = view.shape
        if code == "array":
            code = "M" if len(found) == 2 else "V"
        rank = 2 if code == "M" else 1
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
        stored: dict[str, Any] = {"name": None, "shape": list(view.shape), "dtype": view.dtype}
        if view.count:
            stored["name"] = name
            while stored["name"] in self.tensors:
                self._repeats[name] = self._repeats.get(name, 1) + 1
                stored["name"] = f"{name}_{self._repeats[name]}"
            self.tensors[stored["name"]] = Tensor(view)
        return [code, stored]


def _text_shape(view: _core.View, rank: int, wanted: tuple[int, ...] | None, ragged: bool) -> tuple[int, ...]:
    """A header's sizes count for more than where the lines are broken."""
    if rank == 1:
        return (view.count,)
    if wanted and math.prod(wanted) == view.count:
        return wanted
    if wanted and -1 in wanted and max(wanted) > 0 and view.count % max(wanted) == 0:
        return tuple(view.count // max(wanted) if size < 0 else size for size in wanted)
    return view.shape if ragged or len(view.shape) == 2 else (min(view.count, 1), view.count)
