"""A tree as JSON, for the embedded description. A container or an unusual value is `{tag: content}`."""

from __future__ import annotations

import base64
import json
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tensorferry.checkpoint.tree import Namer, Size, TorchConstant, join
from tensorferry.errors import InputError
from tensorferry.tensors.tensor import Tensor

_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": OrderedDict, "counter": Counter}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "size": Size}
_TAGS = {kind: tag for tag, kind in {**_MAPPINGS, **_SEQUENCES}.items()}
_RUN = 1024  # items that are turned into text at a time
_LARGEST_INTEGER = (1 << 64) - 1  # Other parsers would round a longer one.

to_json = json.JSONEncoder(separators=(",", ":")).encode
_to_finite_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def encode_tree(root: Any) -> list[str]:
    """The text in pieces, with each tensor by its name. Nothing but text is made: a tree can be very large."""
    encoder = _Encoder()
    encoder.add(root, "")
    return encoder.pieces


class _Encoder:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.namer = Namer()

    def add(self, node: Any, path: str | None) -> None:
        tag = _TAGS.get(type(node))
        if isinstance(node, Tensor):
            if path is None:
                raise InputError("a state dict's _metadata holds a tensor, which cannot be given a name")
            self.pieces.append(f'{{"tensor":{to_json(self.namer(path))}}}')
        elif tag is None:
            self.pieces.append(to_json(_tag_value(node)))
        elif tag in _MAPPINGS:
            self.add_mapping(tag, node, path)
        else:
            self.add_sequence(tag, sorted(node, key=repr) if tag == "set" else node, path)

    def add_sequence(self, tag: str, items: Any, path: str | None) -> None:
        self.pieces.append(f'{{"{tag}":[')
        for start in range(0, len(items), _RUN):
            self.pieces.append("," if start else "")
            run, first = items[start : start + _RUN], len(self.pieces)
            if text := _numbers_as_json(run):
                self.pieces.append(text[1:-1])
                continue
            for index, item in enumerate(run, start):
                self.pieces.append("," if index > start else "")
                self.add(item, None if path is None else join(path, index))
            self.compact(first)
        self.pieces.append("]}")

    def compact(self, first: int) -> None:
        """Join the latest pieces if they are small, since each costs more memory than its text."""
        if sum(map(len, self.pieces[first:])) < 64 * (len(self.pieces) - first):
            self.pieces[first:] = ["".join(self.pieces[first:])]

    def add_mapping(self, tag: str, node: Any, path: str | None) -> None:
        self.pieces.append(f'{{"{tag}":[')
        first = len(self.pieces)
        for index, (key, value) in enumerate(node.items()):
            self.pieces.append(",[" if index else "[")
            self.add(key, None)
            self.pieces.append(",")
            self.add(value, None if path is None else join(path, key))
            self.pieces.append("]")
            if index % _RUN == _RUN - 1:
                self.compact(first)
                first = len(self.pieces)
        self.pieces.append("]")
        if hasattr(node, "_metadata"):
            self.pieces.append(',"_metadata":')
            self.add(node._metadata, None)
        self.pieces.append("}")


def _numbers_as_json(items: Any) -> str | None:
    """The text of a sequence that holds only numbers that JSON has."""
    kinds = set(map(type, items))
    if kinds <= {float} or (kinds <= {int, float} and max(map(abs, items)) <= _LARGEST_INTEGER):
        with suppress(ValueError):
            return _to_finite_json(items)
    return None


def _tag_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, int) and abs(value) > _LARGEST_INTEGER:
        return {"int": hex(value)}
    if isinstance(value, complex):
        return {"complex": [_tag_value(value.real), _tag_value(value.imag)]}
    if isinstance(value, TorchConstant):
        return {"torch": [value.name, value.arguments and {"tuple": value.arguments}]}
    if isinstance(value, bytes | bytearray):
        return {type(value).__name__: base64.b64encode(value).decode()}
    return value


def decode_tree(node: Any, take: Callable[[str], Tensor]) -> Any:
    """The tree of parsed JSON, which is used up. `take` gives the tensor with a name."""
    if type(node) is not dict:
        return node
    has_metadata, metadata = "_metadata" in node, node.pop("_metadata", None)
    tag, content = node.popitem()
    if tag == "tensor":
        return take(content)
    if tag in _MAPPINGS:
        mapping = _MAPPINGS[tag]({decode_tree(key, take): decode_tree(value, take) for key, value in content})
        if has_metadata:
            mapping._metadata = decode_tree(metadata, take)
        return mapping
    if tag == "size":
        return Size(map(int, content))
    if tag in _SEQUENCES:
        is_plain = dict not in set(map(type, content))
        return _SEQUENCES[tag](content if is_plain else (decode_tree(item, take) for item in content))
    decoders: dict[str, Callable[[], Any]] = {
        "float": lambda: float(content),
        "int": lambda: int(content, 16),
        "complex": lambda: complex(*(decode_tree(part, take) for part in content)),
        "torch": lambda: TorchConstant.checked(content[0], decode_tree(content[1], take)),
        "bytes": lambda: base64.b64decode(content),
        "bytearray": lambda: bytearray(base64.b64decode(content)),
    }
    return decoders[tag]()
