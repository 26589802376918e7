"""Laying out Kaldi's items, in either mode."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Sequence

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.formats import Target
from tensorferry.networks.kaldi import Description, Item
from tensorferry.tensor import Tensor

_SMALLEST_FLOAT_BITS = 1 << 23  # As a float, anything below this would be a denormal: take it for an int.


class Writer:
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

    def real(self, number: float | str, wide: bool = False) -> None:
        if self.binary:
            self._plan.add_bytes(struct.pack("<Bd" if wide else "<Bf", 8 if wide else 4, float(number)))
        else:
            self.raw(_core.format_real(float(number), wide) + " ")

    def int_vector(self, numbers: Sequence[int], width: int = 1) -> None:
        if self.binary:
            self._plan.add_bytes(struct.pack(f"<Bi{len(numbers)}i", 4, len(numbers) // width, *numbers))
        else:
            groups = (
                ",".join(f"{n:d}" for n in numbers[i : i + width]) for i in range(0, len(numbers), width)
            )
            self.raw("[ " + "".join(group + " " for group in groups) + "]\n")

    def items(
        self, items: Iterable[Item], nested: Callable[[Writer, Description], None] | None = None
    ) -> None:
        for item in items:
            if isinstance(item, str):
                self.token(item)
            elif item[0] in ("net", "component") and nested:
                nested(self, item[1])
            else:
                self._value(*item)

    def _value(self, code: str, value: Item) -> None:
        if code == "i":
            self.integers(value)
        elif code in ("f", "d"):
            self.real(value, wide=code == "d")
        elif code == "b":
            self.raw(("T" if value else "F") + ("" if self.binary else " "))
        elif code in ("iv", "pv"):
            self.int_vector(value, 2 if code == "pv" else 1)
        elif code in ("M", "V"):
            name = value["name"]
            self.bare_array(
                name or "",
                Tensor.full(value["shape"], 0, value["dtype"]) if name is None else self._checkpoint[name],
            )
        elif code == "w" or (code == "n" and not self.binary):
            self.token(value)
        elif code == "x" and self.binary:
            self.integers(value)
        else:
            self._guess(code, value)

    def _guess(self, code: str, value: Item) -> None:
        """A number of an unknown field, going into the mode that it did not come from."""
        is_integer = (
            abs(value) < _SMALLEST_FLOAT_BITS if code == "x" else re.fullmatch(r"[-+]?\d{1,9}", value)
        )
        kind = "an integer" if is_integer else "a float"
        self._checkpoint.warn(
            f"the type of {self._last_token} is unknown; judging by its value, it was written as {kind}"
        )
        if is_integer:
            self.integers(int(value))
        else:
            self.real(struct.unpack("<f", struct.pack("<i", value))[0] if code == "x" else value)

    def bare_array(self, name: str, tensor: Tensor) -> None:
        view = self._target.wide_floats(name, tensor, self._checkpoint)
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
