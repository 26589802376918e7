"""The JSON document that carries what a target format cannot express, so that the way back stays open.

Version 1 has these optional keys beside "version": "tree" (nesting and plain values, with tensors by
name), "ties", "network", "layers" and "metadata". docs/formats.md describes them.
"""

from __future__ import annotations

import base64
import json
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.tensor import Tensor, same_values
from tensorferry.tree import Size, TorchConstant, transform

KEY = "tensorferry"
VERSION = 1

_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": OrderedDict, "counter": Counter}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "size": Size}
_TAGS = {
    kind: tag for tag, kind in {**_MAPPINGS, **_SEQUENCES, "bytes": bytes, "bytearray": bytearray}.items()
}


class _Name(str):
    __slots__ = ()


def describe(checkpoint: Checkpoint, *, flat: bool) -> str | None:
    """The document for a target, or None if nothing would be lost. A flat target has no nesting and no ties."""
    parts: dict[str, Any] = {"network": checkpoint.network, "layers": checkpoint.layers}
    if flat:
        parts["ties"] = find_ties(checkpoint)
        tree = checkpoint.tree
        if type(tree) is not dict or list(tree.items()) != list(checkpoint.items()):
            parts["tree"] = _encode(transform(tree, lambda name, _: _Name(name)))
    parts["metadata"] = dict(item for item in checkpoint.metadata.items() if item != ("format", "pt"))
    parts = {key: part for key, part in parts.items() if part}
    return json.dumps({"version": VERSION, **parts}, separators=(",", ":")) if parts else None


def restore(checkpoint: Checkpoint, text: str | bytes | None) -> Checkpoint:
    """Apply the document that came with a checkpoint, unless another tool has changed the tensors since."""
    if text is None:
        return checkpoint
    try:
        document = json.loads(text)
        version = int(document["version"])
        if version > VERSION:
            raise InputError(
                f"its tensorferry description has version {version}, "
                f"and this release reads up to {VERSION}; upgrade tensorferry"
            )
        restored = checkpoint
        if "tree" in document:
            unused = dict(checkpoint)
            tree = _decode(document["tree"], unused.pop)
            restored = checkpoint.replace(tree=tree)
            if unused:
                raise KeyError(next(iter(unused)))
        network = document.get("network")
        restored = restored.replace(
            network={**network, "kind": str(network["kind"])} if network else None,
            layers=_strings(document.get("layers", {})),
            metadata={**checkpoint.metadata, **_strings(document.get("metadata", {}))},
        )
        restored._ties = _strings(document.get("ties", {}))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        checkpoint.warn("its tensorferry description does not match its tensors, and was ignored")
        return checkpoint
    return restored


def find_ties(checkpoint: Checkpoint) -> dict[str, str]:
    """For each tensor that is another name for an earlier one, that name."""
    first: dict[Hashable, str] = {}
    ties = {name: first.setdefault(tensor._identity, name) for name, tensor in checkpoint.items()}
    ties.update(item for item in checkpoint._ties.items() if item[0] in checkpoint and item[1] in checkpoint)
    return {name: original for name, original in ties.items() if name != original}


def retie(checkpoint: Checkpoint) -> Checkpoint:
    """Tie again the copies that a flat format separated, as long as they are still equal."""
    if not checkpoint._ties:
        return checkpoint

    def original(name: str, tensor: Tensor) -> Tensor:
        other = checkpoint.get(checkpoint._ties[name]) if name in checkpoint._ties else None
        if other is None or (other.dtype, other.shape, other.kind) != (tensor.dtype, tensor.shape, "dense"):
            return tensor
        return other if same_values(tensor, other) else tensor

    tied = checkpoint.replace(tree=transform(checkpoint.tree, original))
    tied._ties = {}
    return tied


def _strings(mapping: dict[Any, Any]) -> dict[str, str]:
    return {str(key): str(value) for key, value in mapping.items()}


def _encode(node: Any) -> Any:
    if isinstance(node, _Name):
        return {"tensor": node}
    if isinstance(node, float) and not math.isfinite(node):
        return {"float": repr(node)}
    if isinstance(node, int) and node.bit_length() > 64:
        return {"int": hex(node)}
    if isinstance(node, complex):
        return {"complex": [_encode(node.real), _encode(node.imag)]}
    if isinstance(node, TorchConstant):
        return {"torch": [node.name, _encode(node.arguments)]}
    tag = _TAGS.get(type(node))
    if tag is None:
        return node
    if tag in _MAPPINGS:
        encoded = {tag: [[_encode(key), _encode(value)] for key, value in node.items()]}
        return {**encoded, "_metadata": _encode(node._metadata)} if hasattr(node, "_metadata") else encoded
    if tag in _SEQUENCES:
        return {tag: [_encode(item) for item in (sorted(node, key=repr) if tag == "set" else node)]}
    return {tag: base64.b64encode(node).decode()}


def _decode(node: Any, take: Callable[[str], Tensor]) -> Any:
    if not isinstance(node, dict):
        return node
    tag, content = [item for item in node.items() if item[0] != "_metadata"].pop()
    if tag in _MAPPINGS:
        mapping = _MAPPINGS[tag]({_decode(key, take): _decode(value, take) for key, value in content})
        if "_metadata" in node:
            mapping._metadata = _decode(node["_metadata"], take)
        return mapping
    if tag in _SEQUENCES:
        return (
            Size(map(int, content))
            if tag == "size"
            else _SEQUENCES[tag](_decode(item, take) for item in content)
        )
    decoders: dict[str, Callable[[], Any]] = {
        "tensor": lambda: take(content),
        "float": lambda: float(content),
        "int": lambda: int(content, 16),
        "complex": lambda: complex(*(_decode(part, take) for part in content)),
        "torch": lambda: TorchConstant.checked(content[0], _decode(content[1], take)),
        "bytes": lambda: base64.b64decode(content),
        "bytearray": lambda: bytearray(base64.b64decode(content)),
    }
    return decoders[tag]()
