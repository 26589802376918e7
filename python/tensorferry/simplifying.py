"""Reducing what a file describes, or what a program passes, to a tree of plain values and tensors."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError, UsageError, listing
from tensorferry.objects import Blob, Global, Object
from tensorferry.tensor import Tensor
from tensorferry.tree import Size, TorchConstant, join

_SCALARS = frozenset({type(None), bool, int, float, complex, Size, TorchConstant})


class Simplifier:
    """Turns any graph into a tree of plain values and tensors, within the limits on depth and size.

    A shared container is simplified once but counted each time, so a graph that would multiply
    into a huge tree is refused without being expanded.
    """

    def __init__(self, label: str) -> None:
        self._label = label
        self._depth = _core.Limit("depth")
        self._objects = _core.Limit("objects")
        self._most_depth = self._depth.value
        self._done: dict[int, tuple[Any, int, int, Any] | None] = {}
        self._changes: dict[str, list[str]] = {}
        self.dropped: dict[str, str] = {}

    def run(self, root: Any) -> Any:
        try:
            return self._visit(root, "", 0)[0]
        except RecursionError:
            raise InputError(
                f"{self._label}: it is nested more deeply than Python's recursion limit"
            ) from None
        finally:
            self._done.clear()

    def warnings(self) -> list[str]:
        return [f"{change}: {listing(paths, 3)}" for change, paths in self._changes.items()]

    def _note(self, change: str, path: str) -> None:
        self._changes.setdefault(change, []).append(path)

    def _visit(self, node: Any, path: str, depth: int) -> tuple[Any, int, int]:
        """The plain value, how many objects it counts as, and its height."""
        kind = type(node)
        if kind in _SCALARS or isinstance(node, Tensor):
            return node, 1, 0
        if kind in (str, bytes, bytearray):
            return node, 1 + len(node) // 64, 0
        if id(node) not in self._done:
            if depth > self._most_depth:
                self._depth.check(depth, self._label)
            self._done[id(node)] = None
            # The node is kept as well, so that its id is not used again.
            self._done[id(node)] = (*self._convert(node, path, depth), node)
        known = self._done[id(node)]
        if known is None:
            self._note("references back to an enclosing object were cut", path)
            return None, 1, 0
        if depth + known[2] > self._most_depth:
            self._depth.check(depth + known[2], self._label)
        return known[:3]

    def _convert(self, node: Any, path: str, depth: int) -> tuple[Any, int, int]:
        if isinstance(node, Blob):
            return self._visit(node.value(), path, depth)
        if isinstance(node, Global):
            self._note(f"the name {node} was replaced by None", path)
            return None, 1, 0
        if isinstance(node, Object):
            self._note(f"{node.class_name} was read as plain data", path)
            self.dropped.update({join(path, name): why for name, why in (node.omitted or {}).items()})
            return self._visit(node.data(), path, depth + 1)
        if type(node).__module__ == "torch" or not isinstance(node, Mapping | list | tuple | set | frozenset):
            return self._visit(_from_live_object(node, path), path, depth + 1)
        return self._container(node, path, depth)

    def _container(self, node: Any, path: str, depth: int) -> tuple[Any, int, int]:
        items: list[tuple[Any, Any]] = []
        # Each child's name repeats the path, so one long key can stand for a great deal of text.
        size, height = 1 + len(node) * (len(path) // 256), 0
        self._objects.check(size, self._label)
        for key, value in node.items() if isinstance(node, Mapping) else enumerate(node):
            if type(key) not in (str, int):
                key = self._key(key, path, depth, len(items))
            value, value_size, value_height = self._visit(value, join(path, key), depth + 1)
            items.append((key, value))
            size += value_size * (1 + (len(key) // 256 if type(key) is str else 0))
            height = max(height, value_height)
        self._objects.check(size, self._label)
        if isinstance(node, set | frozenset):
            return {self._key(value, path, depth, i) for i, value in items}, size, height + 1
        if not isinstance(node, Mapping):
            return (list if isinstance(node, list) else tuple)(value for _, value in items), size, height + 1
        plain = (
            OrderedDict if isinstance(node, OrderedDict) else Counter if isinstance(node, Counter) else dict
        )(dict(items))
        if isinstance(plain, OrderedDict) and hasattr(node, "_metadata"):
            plain._metadata = self._visit(node._metadata, join(path, "_metadata"), depth + 1)[0]  # type: ignore[attr-defined]
        return plain, size, height + 1

    def _key(self, key: Any, path: str, depth: int, position: int) -> Any:
        if isinstance(key, Global):
            return str(key)
        if not isinstance(key, Object | Tensor):
            plain = self._visit(key, path, depth + 1)[0]
            if is_plain_key(plain):
                return plain
        return f"<{key.class_name if isinstance(key, Object) else 'key'} {position}>"


def is_plain_key(key: Any, levels: int = 3) -> bool:
    """Whether it is safe and cheap to hash."""
    if type(key) is tuple:
        return levels > 0 and len(key) <= 32 and all(is_plain_key(item, levels - 1) for item in key)
    return type(key) in _SCALARS or type(key) in (str, bytes)


def _from_live_object(value: Any, path: str) -> Any:
    """What a value that a program passes to `save` is stored as."""
    import os

    from tensorferry import interop

    if interop.is_array(value):
        return interop.adopt(value)
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        return value.item()
    if torch and isinstance(value, torch.nn.Module):
        return value.state_dict()
    if torch and isinstance(value, torch.Size):
        return Size(value)
    if torch and isinstance(value, torch.dtype | torch.qscheme):
        return TorchConstant(str(value).removeprefix("torch."), None)
    if torch and isinstance(value, torch.device):
        return TorchConstant("device", (str(value),))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for plain in (int, float, str):
        if isinstance(value, plain):
            return plain(value)
    if hasattr(value, "__dict__") and not callable(value):
        return Object(f"{type(value).__module__}.{type(value).__qualname__}", state=vars(value))
    raise UsageError(
        f"cannot save the {type(value).__name__} at {path!r}: use tensors, containers and plain values"
    )
