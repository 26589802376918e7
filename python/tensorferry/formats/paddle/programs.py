"""A model's program, as protobuf or as PIR JSON: which tensors are stored, and what uses them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.containers.protobuf import Message
from tensorferry.errors import InputError, about, problem_list
from tensorferry.files.source import Source
from tensorferry.formats.paddle import layers
from tensorferry.tensors.tensor import Tensor

_SELECTED_ROWS, _DENSE = 8, 7
_TRANSPOSES = ("transpose_Y", "transpose_y", "trans_y", "transpose_weight")
# For each operator: the kind of layer, and its weight's slot in protobuf and position in PIR.
_OPERATORS = {
    **dict.fromkeys(("mul", "matmul", "matmul_v2", "linear_v2"), ("linear", "Y", 1)),
    "fc": ("linear", "W", 1),
    **dict.fromkeys(("lookup_table", "lookup_table_v2", "embedding"), ("embedding", "W", 1)),
}
_PIR_DTYPES = {
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_c{bits}": f"complex{bits}" for bits in (64, 128)},
    "0.t_bf16": "bfloat16",
    "0.t_ui8": "uint8",
    "0.t_bool": "bool",
}


class Variable(NamedTuple):
    """`dtype` is None where the program's spelling is unknown, and a dimension is -1 where it varies."""

    dtype: str | None
    shape: list[int]

    def fits(self, tensor: Tensor) -> bool:
        # Older releases store a scalar with shape [1].
        declared, stored = self.shape or [1], tensor.shape or (1,)
        return (
            self.dtype in (None, tensor.dtype)
            and len(declared) == len(stored)
            and all(size in (-1, found) for size, found in zip(declared, stored, strict=True))
        )


class Program:
    def __init__(self, source: Source) -> None:
        self.location = source.location
        self.variables: dict[str, Variable] = {}
        self._uses: dict[str, set[str]] = {}
        _core.Limit("header").check(source.span.size, source.location)
        with about(source.location):
            (self._read_protobuf if _is_protobuf(source) else self._read_pir)(source)

    @property
    def order(self) -> list[str]:
        """The names in the order of a combined file, which is not the program's."""
        return sorted(self.variables)

    @property
    def layers(self) -> dict[str, str]:
        """What operators do with a tensor outweighs its name. A table that is also multiplied is an embedding."""
        named = layers.kinds({name: name for name in self.variables if name not in self._uses})
        used = {name: min(kinds) for name, kinds in self._uses.items() if name in self.variables}
        return named | used

    def check(self, stored: Mapping[str, Any], location: str) -> None:
        problems = []
        for name, variable in self.variables.items():
            tensor = stored.get(name)
            if tensor is None:
                problems.append(f"{name!r} is missing")
            elif isinstance(tensor, Tensor) and not variable.fits(tensor):
                problems.append(
                    f"{name!r} is stored as {tensor.dtype} {list(tensor.shape)}, "
                    f"but declared as {variable.dtype} {variable.shape}"
                )
        if problems:
            raise problem_list(f"{location} does not match the program {self.location}", problems)

    def _use(self, name: str, kind: str, transposed: bool) -> None:
        """A weight that the product transposes already has PyTorch's layout."""
        self._uses.setdefault(name, set()).add("transposed_linear" if transposed else kind)

    def _read_protobuf(self, source: Source) -> None:
        for block in Message(source.span).messages(1):
            for variable in block.messages(3):
                if variable.integer(3):  # persistable
                    self._declare(variable.text(1), variable.message(2))
            for operator in block.messages(4):
                if operator.text(3) in _OPERATORS:
                    kind, weight_slot, _ = _OPERATORS[operator.text(3)]
                    transposed = any(a.text(1) in _TRANSPOSES and a.integer(10) for a in operator.messages(4))
                    for slot in operator.messages(1):
                        if slot.text(1) == weight_slot:
                            self._use(slot.text(2), kind, transposed)

    def _declare(self, name: str, declared: Message) -> None:
        kind = declared.integer(1)
        if kind in (_DENSE, _SELECTED_ROWS):
            description = declared.message(3).message(1) if kind == _DENSE else declared.message(2)
            dtype = _core.paddle_dtype(abs(description.integer(1)) % (1 << 64))
            self.variables[name] = Variable(dtype, description.integers(2))

    def _read_pir(self, source: Source) -> None:
        from tensorferry.files.text import read_json

        names: dict[int, str] = {}  # of the parameters, by the number of their value
        for operator in _pir_operators(_pir_field(read_json(source), "program", dict)):
            dialect, _, operation = _pir_field(operator, "#", str).partition(".")
            if dialect == "p" and not operation:
                match operator:
                    case {
                        "A": [_, _, _, name, *_],
                        "O": {"%": int(value), "TT": {"D": [{"#": str(dtype)}, list(shape), *_]}},
                    }:
                        names[value] = str(name)
                        self.variables[str(name)] = Variable(_PIR_DTYPES.get(dtype), shape)
                    case _:
                        raise InputError("the program is damaged: a parameter lacks its name, type or shape")
            elif operation in _OPERATORS:
                kind, _, position = _OPERATORS[operation]
                attributes = {
                    _pir_field(a, "N", str): _pir_field(a, "AT", dict)
                    for a in _pir_field(operator, "A", list)
                }
                transposed = any(attributes.get(key, {}).get("D") for key in _TRANSPOSES)
                for weight in _pir_field(operator, "I", list)[position : position + 1]:
                    if (value := _pir_field(weight, "%", int)) in names:
                        self._use(names[value], kind, transposed)


def recognise(source: Source) -> bool:
    return _is_protobuf(source) or (
        source.text_head.startswith(b"{") and b'"base_code"' in source.head and b'"pir"' in source.head
    )


def _is_protobuf(source: Source) -> bool:
    """A program opens with the length of its first block, that block's number 0 and its parent's tag."""
    head = source.head
    return head[:1] == b"\n" and head[1:9].lstrip(bytes(range(0x80, 0x100)))[1:4] == b"\x08\0\x10"


def _pir_operators(owner: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for region in _pir_field(owner, "regions", list) if "regions" in owner else ():
        for block in _pir_field(region, "blocks", list):
            for operator in _pir_field(block, "ops", list):
                yield operator
                yield from _pir_operators(operator)


def _pir_field(owner: Any, key: str, kind: type) -> Any:
    if not isinstance(owner, dict) or not isinstance(owner.get(key), kind):
        raise InputError(f"the program is damaged: {key!r} is missing, or is not a {kind.__name__}")
    return owner[key]
