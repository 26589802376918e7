"""Sizes in a map: integer arithmetic on named numbers, which come from the user or the model's config."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorferry.errors import InputError, listing

LARGEST = 1 << 62
_LONGEST_TEXT = 200
_LONGEST_CHAIN = 30  # of sizes that are defined by other sizes


class UnknownSizeError(InputError):
    def __init__(self, *names: str) -> None:
        super().__init__(*names)
        self.names = names

    def __str__(self) -> str:
        name, *others = self.names
        also = f" (nor {listing(others)})" if others else ""
        return f"the size {name!r} is not in the model's config{also}; give it with --set {name}=NUMBER"


def _divide_exactly(dividend: int, divisor: int) -> int:
    if dividend % divisor:
        raise ArithmeticError(f"{dividend} is not a multiple of {divisor}")
    return dividend // divisor


_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide_exactly,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class Expression:
    """Whole numbers and names, joined by `+ - * / // %` and brackets. Python parses it and never runs it.

    Attributes:
        names: The names in it, once for each use.
    """

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.names: list[str] = []
        try:
            if len(self.text) > _LONGEST_TEXT or "#" in self.text:
                raise ValueError
            self._tree = ast.parse(self.text, mode="eval").body
            self._collect_names(self._tree)
        except (SyntaxError, ValueError):
            raise InputError(
                f"{self.text[:_LONGEST_TEXT]!r} is not a size; use whole numbers, names, + - * / // % and brackets"
            ) from None

    def value(self, look_up: Callable[[str], int]) -> int:
        try:
            return _value(self._tree, look_up)
        except ArithmeticError as error:
            raise InputError(f"cannot work out {self.text}: {error}") from None

    def is_linear_in(self, name: str) -> bool:
        """Whether it is `a * name + b`, so that its value tells that of `name`."""
        return self.names.count(name) == 1 and not any(
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod)
            and any(isinstance(inner, ast.Name) and inner.id == name for inner in ast.walk(node))
            for node in ast.walk(self._tree)
        )

    def _collect_names(self, node: ast.expr) -> None:
        match node:
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                self._collect_names(left)
                self._collect_names(right)
            case ast.UnaryOp(ast.USub(), operand):
                self._collect_names(operand)
            case ast.Constant(number) if type(number) is int:
                pass
            case _:
                self.names.append(_dotted_name(node))


def _dotted_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    raise ValueError


def _value(node: ast.expr, look_up: Callable[[str], int]) -> int:
    match node:
        case ast.BinOp(left, sign, right):
            number = _OPERATORS[type(sign)](_value(left, look_up), _value(right, look_up))
        case ast.UnaryOp(_, operand):
            number = -_value(operand, look_up)
        case ast.Constant(int(constant)):
            number = constant
        case _:
            number = look_up(_dotted_name(node))
    if abs(number) >= LARGEST:
        raise ArithmeticError("it is too large")
    return number


class Sizes:
    """The values of a map's names. Each is worked out when it is first needed.

    Args:
        given: The user's values, which come first.
        defined: The map's own `sizes`. Of a name's expressions, the first that can be worked out counts.
        config: Gives the model's config, which comes last.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        defined: Mapping[str, Sequence[Expression]],
        config: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._given, self._defined, self._config = given, defined, config
        self._found: dict[str, int] = {}
        self._pending: list[str] = []

    def __call__(self, name: str) -> int:
        if name in self._pending:  # `head_dim: [head_dim, ...]` means the config's.
            return self._from_config(name)
        if name not in self._found:
            value = _number_at(self._given, name)
            self._found[name] = self._from_map(name) if value is None else value
        return self._found[name]

    def _from_map(self, name: str) -> int:
        if name not in self._defined:
            return self._from_config(name)
        if len(self._pending) > _LONGEST_CHAIN:
            raise InputError(f"the size {name!r} is defined through too many others")
        unknown = [name]
        self._pending.append(name)
        try:
            for expression in self._defined[name]:
                try:
                    return expression.value(self)
                except UnknownSizeError as error:
                    unknown += error.names
        finally:
            self._pending.pop()
        raise UnknownSizeError(*dict.fromkeys(unknown))

    def _from_config(self, name: str) -> int:
        if (value := _number_at(self._config(), name)) is None:
            raise UnknownSizeError(name)
        return value


def _number_at(config: Mapping[str, Any], name: str) -> int | None:
    """The number under a key, or at a dotted path of keys. Configs write null for "not set"."""
    value: Any = config
    for key in [name] if name in config else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    if value is None or type(value) is int:
        return value
    raise InputError(f"the size {name!r} must be a whole number, not {value!r}")
