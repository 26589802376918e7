"""What `paddle.save` writes: a pickle of NumPy arrays, with a few conventions of its own."""

from __future__ import annotations

import re
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.objects import Global
from tensorferry.checkpoint.tree import paths, transform
from tensorferry.containers import unpickling
from tensorferry.containers.array_pickling import ArrayPickler
from tensorferry.containers.pickling import Call
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.formats.paddle import layers
from tensorferry.plugin import Target, Writer
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, concat

_NAME_TABLE = "StructuredToParameterName@@"
_SPLIT_TABLE = "UnpackBigParamInfor@@"
_TUPLE, _EVAL = Global("builtins", "tuple"), Global("builtins", "eval")
_WIDENED = {"uint16": "int32", "uint32": "int64"}
_CODES = {
    **{
        dtype: code
        for dtype, code in dtypes.NUMPY_CODES.items()
        if dtype == "uint8" or not dtype.startswith(("uint", "void"))
    },
    "bfloat16": "u2",
}


class _Unpickler(unpickling.Unpickler):
    """Outside a state dict, Paddle disguises a tensor as a call of `tuple` or `eval`. Neither is made."""

    def __init__(self) -> None:
        super().__init__()
        self.disguised: list[tuple[Tensor, str]] = []  # with the name of its variable

    def knows(self, name: str) -> bool:
        return name in (str(_TUPLE), str(_EVAL)) or super().knows(name)

    def call(self, function: Any, arguments: Any) -> Any:
        if isinstance(function, Global) and function in (_TUPLE, _EVAL):
            match function.name, arguments:
                case "tuple", ((str(variable), Tensor() as tensor),):
                    self.disguised.append((tensor, variable))
                    return tensor
                case "eval", ("data", {"data": Tensor() as tensor}):
                    self.disguised.append((tensor, ""))
                    return tensor
            self.foreign[str(function)] = None
        return super().call(function, arguments)


def _load(source: Source) -> tuple[Any, unpickling.Unpickler, list[tuple[Tensor, str]]]:
    root, plain = unpickling.load(source)
    if str(_TUPLE) not in plain.foreign and str(_EVAL) not in plain.foreign:
        return root, plain, []
    if "paddle" not in source.cache:
        ours = _Unpickler()
        source.cache["paddle"] = ours.load(_core.Cursor(source.span)), ours
        ours.warnings = plain.warnings
    root, ours = source.cache["paddle"]
    return root, ours, ours.disguised


def recognise(source: Source) -> bool:
    """A dict of arrays with none of Paddle's conventions is Paddle's only by its name."""
    if not source.head.startswith(b"\x80"):
        return False
    root, _, disguised = _load(source)
    has_table = isinstance(root, dict) and (_NAME_TABLE in root or _SPLIT_TABLE in root)
    return has_table or bool(disguised or re.search(r"\.pd(params|opt|tensor|ema)\b", source.name))


def read(source: Source) -> Checkpoint:
    root, unpickler, disguised = _load(source)
    table = {}
    if isinstance(root, dict):
        root = root.copy()
        table, splits = root.pop(_NAME_TABLE, {}), root.pop(_SPLIT_TABLE, {})
        if not (isinstance(table, dict) and isinstance(splits, dict)):
            raise InputError(f"it is damaged: its {_NAME_TABLE} or {_SPLIT_TABLE} is not a dict")
        for name, split in splits.items():
            root[name] = _joined(root, name, split)
    checkpoint = unpickler.checkpoint(root)
    variables = {id(tensor): variable for tensor, variable in disguised if variable}
    checkpoint.layers = layers.kinds(
        {name: str(table.get(name) or variables.get(id(tensor), name)) for name, tensor in checkpoint.items()}
    )
    if all(tensor.dtype != "uint16" for tensor in checkpoint.values()):
        return checkpoint
    # NumPy has no bfloat16, so Paddle stores it as uint16, and loads every uint16 as bfloat16.
    return checkpoint.replace(
        tree=transform(checkpoint.tree, lambda _, t: t.view("bfloat16") if t.dtype == "uint16" else t)
    )


def _joined(root: dict[Any, Any], name: str, split: Any) -> Tensor:
    match split:
        case {"slices": [*parts], "OriginShape": [*shape]} if all(type(size) is int for size in shape):
            parts = list(dict.fromkeys(map(str, parts)))
        case _:
            raise InputError(
                f"tensor {name!r} was stored in parts, and the list of them or its shape is damaged"
            )
    if missing := [part for part in parts if not isinstance(root.get(part), Tensor)]:
        raise InputError(f"tensor {name!r} was stored in parts, and these are missing: {listing(missing)}")
    with about(f"the parts of tensor {name!r}"):
        return concat([root.pop(part) for part in parts]).reshape(shape)


class _DisguisingPickler(ArrayPickler):
    def __init__(self, target: Target, tensors: list[Tensor], variables: dict[str, str]) -> None:
        super().__init__(target, tensors, _CODES)
        self._variables = variables

    def spell_tensor(self, name: str, tensor: Tensor) -> Call:
        return Call(*_TUPLE, (self._variables[name], super().spell_tensor(name, tensor)))


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    target.warn_if_network_is_lost(checkpoint)
    tree = transform(checkpoint.tree, lambda _, t: t.cast(_WIDENED[t.dtype]) if t.dtype in _WIDENED else t)
    if widened := [name for name, tensor in checkpoint.items() if tensor.dtype in _WIDENED]:
        target.warn(f"Paddle has no uint16 or uint32, so these became wider integers: {listing(widened)}")
    if isinstance(tree, dict) and (reserved := tree.keys() & {_NAME_TABLE, _SPLIT_TABLE}):
        raise InputError(f"Paddle reserves the key {listing(reserved)}; read the source with --from paddle")
    variables = layers.variable_names(list(checkpoint), checkpoint.layers)
    tensors = [leaf for _, leaf in paths(tree) if isinstance(leaf, Tensor)]
    if not _is_state_dict(tree):
        return _DisguisingPickler(target, tensors, variables).plan(tree)
    return ArrayPickler(target, tensors, _CODES).plan({**tree, _NAME_TABLE: variables})


def _is_state_dict(tree: Any) -> bool:
    """Whether every tensor stands at the top, under a string. A name table can describe no others."""
    return isinstance(tree, dict) and all(
        (isinstance(key, str) and leaf is value) or not isinstance(leaf, Tensor)
        for key, value in tree.items()
        for _, leaf in paths(value)
    )


WRITER = Writer(write)
