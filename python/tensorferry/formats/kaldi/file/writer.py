"""Laying out Kaldi's items, in either mode."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Sequence

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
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
from tensorferry.plugin import Target
from tensorferry.tensors.tensor import Tensor

_SMALLEST_FLOAT_BITS = 1 << 23  # As a float, anything below this would be a denormal: take it for an int.


class StreamWriter:
    def __init__(self, checkpoint: Checkpoint, target: Target, *, binary: bool) -> None:
        self.binary = binary
        self._checkpoint = checkpoint
        self._target = target
        self._plan = _core.Plan()
        self._last_token = ""

    def finish(self) -> _core.Plan:
        return self._plan

    def raw(self, text: str) -> None:
        self._plan.add_bytes(text.encode(errors="surrogateescape"))

    def header(self) -> None:
        self.raw("\0B" if self.binary else "")

    def newline(self) -> None:
        self.raw("" if self.binary else "\n")

    def token(self, token: str) -> None:
        if not re.fullmatch(r"[^\x00-\x20]+", token):
            raise InputError(
                f"Kaldi cannot store the name {token!r}: it is empty or has white space; rename it with --map"
            )
        self._last_token = token
        self.raw(token + " ")

    def lines(self, *tokens: str) -> None:
        for token in tokens:
            self.token(token)
            self.newline()

    def integers(self, *numbers: int) -> None:
        if self.binary:
            self._plan.add_bytes(b"".join(struct.pack("<Bi", 4, number) for number in numbers))
        else:
            self.raw("".join(f"{number:d} " for number in numbers))

    def real(self, number: float, wide: bool = False) -> None:
        if self.binary:
            self._plan.add_bytes(struct.pack("<Bd" if wide else "<Bf", 8 if wide else 4, number))
        else:
            self.raw(_core.format_real(number, wide) + " ")

    def int_vector(self, numbers: Sequence[int], width: int = 1) -> None:
        if self.binary:
            self._plan.add_bytes(struct.pack(f"<Bi{len(numbers)}i", 4, len(numbers) // width, *numbers))
        else:
            groups = (
                ",".join(f"{n:d}" for n in numbers[i : i + width]) for i in range(0, len(numbers), width)
            )
            self.raw("[ " + "".join(group + " " for group in groups) + "]\n")

    def items(self, items: Iterable[Item]) -> None:
        for item in items:
            self.item(item)

    def item(self, item: Item) -> None:
        """Any item but a nested network or component, which its own module writes."""
        match item:
            case str(token) | Word(token):
                self.token(token)
            case Integer(number):
                self.integers(number)
            case Real(value, is_double):
                self.real(value, is_double)
            case Flag(is_set):
                self.raw(("T" if is_set else "F") + ("" if self.binary else " "))
            case IntegerVector(numbers, is_paired):
                self.int_vector(numbers, 2 if is_paired else 1)
            case Array(name, shape, dtype, is_packed):
                tensor = Tensor.full(shape, 0, dtype) if name is None else self._checkpoint[name]
                # Descriptions from the first release call these vectors, so the token counts as well.
                is_packed = is_packed or fields.types_after("", self._last_token) == ["packed..."]
                (self.packed_matrix if is_packed else self.bare_array)(name or "", tensor)
            case UntypedText(text):
                self._write_guess(self._from_text(text)) if self.binary else self.token(text)
            case UntypedBits(bits):
                self.integers(bits) if self.binary else self._write_guess(_from_bits(bits))
            case _:
                raise TypeError(item)

    def _from_text(self, text: str) -> Integer | Real:
        if re.fullmatch(r"[-+]?[0-9]{1,9}", text):
            return Integer(int(text))
        try:
            return Real(struct.unpack("<f", struct.pack("<f", float(text)))[0])
        except (ValueError, OverflowError):
            raise InputError(
                f"{self._last_token} is unknown, and its value {text!r} has no binary form"
            ) from None

    def _write_guess(self, number: Integer | Real) -> None:
        """A number of an unknown field, going into the mode that it did not come from."""
        kind = "an integer" if isinstance(number, Integer) else "a float"
        self._target.warn(
            f"the type of {self._last_token} is unknown; judging by its value, it was written as {kind}"
        )
        self.item(number)

    def bare_array(self, name: str, tensor: Tensor) -> None:
        view = self._target.wide_floats(name, tensor)
        if tensor.ndim not in (1, 2) or max(tensor.shape) >= 1 << 31:
            raise InputError(
                f"Kaldi has only vectors and matrices, but tensor {name!r} has the shape {list(tensor.shape)}; "
                "reshape it with --map, or leave it out with --exclude"
            )
        if self.binary:
            self.raw(("D" if view.dtype == "float64" else "F") + ("M " if tensor.ndim == 2 else "V "))
            self.integers(*view.shape)
            self._plan.add_tensor(view, name)
        else:
            self.raw(" [\n  " if tensor.ndim == 2 and view.count else " [ ")
            self._plan.add_text(view, name, view.shape[-1], " \n  ", " ")
            self.raw("]\n")

    def packed_matrix(self, name: str, tensor: Tensor) -> None:
        view = self._target.wide_floats(name, tensor)
        rows = rows_of_triangle(view.count)
        if rows is None or tensor.ndim != 1:
            raise InputError(f"tensor {name!r} of shape {list(tensor.shape)} is not a packed lower triangle")
        if self.binary:
            self.raw("DP " if view.dtype == "float64" else "FP ")
            self.integers(rows)
            self._plan.add_tensor(view, name)
            return
        self.raw("[" if rows else "[ ")
        for length in range(1, rows + 1):
            self.raw("\n")
            self._plan.add_text(view.slice(0, length * (length - 1) // 2, length, 1), name, length, " ", " ")
        self.raw("]\n")


def _from_bits(bits: int) -> Integer | Real:
    if abs(bits) < _SMALLEST_FLOAT_BITS:
        return Integer(bits)
    return Real(struct.unpack("<f", struct.pack("<i", bits))[0])
