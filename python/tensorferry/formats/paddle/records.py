"""Tensor records: one in a variable's file, or many back to back in a combined file. They hold no names."""

from __future__ import annotations

from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.tensors.tensor import Tensor, to_list

_DTYPE_TAG = b"\x08"


def recognise(source: Source) -> bool:
    head = source.span.read(0, 21)
    if head[:4] != bytes(4):
        return False
    if head[:16] == bytes(16) and head[20:] == _DTYPE_TAG:
        return True
    try:  # With sequence offsets or row numbers in front, only a whole parse tells.
        return bool(_core.read_paddle(source.span))
    except InputError:
        return False


def read(source: Source, warnings: list[str]) -> list[Any]:
    """Each record as a tensor, or as a dict if it holds only some rows of one."""
    found: list[Any] = []
    for values, rows, height in _core.read_paddle(source.span):
        if rows is None:
            found.append(Tensor(values))
            continue
        _core.Limit("objects").check(rows.count, source.location)
        numbers = to_list(Tensor(rows))
        found.append({"values": Tensor(values), "rows": numbers, "height": height})
        warnings.append(
            f"{source.location} holds {len(numbers)} selected rows of a tensor with {height}; "
            "they are read as 'values', beside their numbers in 'rows' and the 'height'"
        )
    return found


def read_nameless(source: Source, warnings: list[str]) -> Any:
    """The only record, or all of them by position."""
    found = read(source, warnings)
    if len(found) == 1:
        return found[0]
    warnings.append(
        f"{source.location} stores no names, so its {len(found)} tensors are numbered in file order; "
        "put its program (__model__, .pdmodel or .json) beside it to name them"
    )
    return {str(position): record for position, record in enumerate(found)}
