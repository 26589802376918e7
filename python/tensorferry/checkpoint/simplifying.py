"""Reducing what a file describes, or what a program passes, to a tree of plain values and tensors."""

from __future__ import annotations

import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.notes import Note
from tensorferry.checkpoint.objects import Blob, Global, Object, Reading, find_tensors
from tensorferry.checkpoint.tree import SCALARS, Size, TorchConstant, join, paths
from tensorferry.errors import InputError, UsageError, about, listing
from tensorferry.tensors.tensor import Tensor, identity_of, is_array

_LEAVES = SCALARS | {Tensor}
_NOT_SAVED = "not part of the module's state dict"

_Simplified = tuple[Any, int, int]  # the plain value, how many objects it counts as, and its height


class Simplifier:
    """Turns any graph into a tree of plain values and tensors, within the limits on depth and size.

    A shared container is simplified once but counted each time, so a graph that would multiply
    into a huge tree is refused without being expanded.

    Attributes:
        dropped: The tensors that the graph has and the tree does not, each with the reason.
    """

    def __init__(self, label: str) -> None:
        self._label = label
        self._depth = _core.Limit("depth")
        self._objects = _core.Limit("objects")
        self._most_depth = self._depth.value
        self._done: dict[int, tuple[Any, int, int, Any] | None] = {}
        self._readings: dict[int, Reading] = {}
        self._changes: dict[str, list[str]] = {}
        self._transient: list[tuple[str, Any]] = []
        self._unsaved: list[tuple[str, Any]] = []
        self._unplaced: list[tuple[str, Any]] = []
        self.dropped: dict[str, str] = {}

    def run(self, root: Any) -> Any:
        try:
            return self._account_for_the_rest(self._visit_alone(root, "", 0)[0])
        except RecursionError:
            raise InputError(
                f"{self._label}: it is nested more deeply than Python's recursion limit"
            ) from None
        finally:
            self._done.clear()

    def warnings(self) -> list[str]:
        return [Note.about(change, paths) for change, paths in self._changes.items()]

    def _note(self, change: str, path: str) -> None:
        self._changes.setdefault(change, []).append(path)

    def _visit(self, node: Any, path: str, depth: int) -> _Simplified:
        kind = type(node)
        if kind in SCALARS or isinstance(node, Tensor):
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
        if reading := self._readings.get(id(node)):
            self._record(reading, path)
        return known[:3]

    def _visit_alone(self, node: Any, path: str, depth: int) -> _Simplified:
        """Visit a node that has no key, beside which its companions could go."""
        simplified = self._visit(node, path, depth)
        if companions := self._companions(node):
            return self._visit({"data": simplified[0], **dict(companions)}, path, depth)
        return simplified

    def _companions(self, node: Any) -> Iterable[tuple[str, Any]]:
        reading = self._readings.get(id(node))
        return reading.companions if reading else ()

    def _record(self, reading: Reading, path: str) -> None:
        if reading.note:
            self._note(reading.note, path)
        if self._objects.value > len(self._unsaved) + len(self._transient) + len(self._unplaced):
            self._transient += [(join(path, name), value) for name, value in reading.transient]
            self._unsaved += [(join(path, name), value) for name, value in reading.unsaved]
            self._unplaced += [(join(path, name), value) for name, value in reading.unplaced]
        else:
            self._objects.check(self._objects.value + 1, self._label)

    def _convert(self, node: Any, path: str, depth: int) -> _Simplified:
        if isinstance(node, _core.View):  # a storage on its own
            return Tensor(node), 1, 0
        if isinstance(node, Global):
            self._note(f"the name {node} was replaced by None", path)
            return None, 1, 0
        if isinstance(node, Object | Blob):
            reading = self._readings[id(node)] = node.read()
            return self._visit_alone(reading.value, path, depth + bool(reading.note))
        if type(node).__module__ == "torch" or not isinstance(node, Mapping | list | tuple | set | frozenset):
            return self._visit(_from_live_object(node, path), path, depth + 1)
        return self._container(node, path, depth)

    def _container(self, node: Any, path: str, depth: int) -> _Simplified:
        # Each child's name repeats the path, so one long key can stand for a great deal of text.
        size = 1 + len(node) * (len(path) // 256)
        self._objects.check(size, self._label)
        if isinstance(node, Mapping):
            entries, content_size, height = self._entries(node, path, depth)
            kind = (
                OrderedDict
                if isinstance(node, OrderedDict)
                else Counter
                if isinstance(node, Counter)
                else dict
            )
            plain: Any = kind(entries)
            if kind is OrderedDict and hasattr(node, "_metadata"):
                plain._metadata = self._module_versions(node._metadata, join(path, "_metadata"), depth + 1)
        elif isinstance(node, set | frozenset):
            plain = {self._key(item, path, depth, position) for position, item in enumerate(node)}
            content_size, height = len(node), 0
        else:
            items, content_size, height = self._items(node, path, depth)
            plain = (list if isinstance(node, list) else tuple)(items)
        self._objects.check(size + content_size, self._label)
        return plain, size + content_size, height + 1

    def _module_versions(self, metadata: Any, path: str, depth: int) -> Any:
        """A state dict's `_metadata`. It has a dict for each module, and equal ones are kept only once."""
        is_new = type(metadata) is OrderedDict and id(metadata) not in self._done
        if is_new and all(map(_is_version_entry, metadata.items())):
            shared: dict[int, Any] = {}
            entries = (
                (key, shared.setdefault(entry["version"], dict(entry))) for key, entry in metadata.items()
            )
            self._done[id(metadata)] = OrderedDict(entries), len(metadata), 2, metadata
        return self._visit(metadata, path, depth)[0]

    def _items(self, node: Any, path: str, depth: int) -> _Simplified:
        if _LEAVES.issuperset(map(type, node)):
            return node, len(node), 0
        items, size, height = [], 0, 0
        for index, item in enumerate(node):
            item, item_size, item_height = self._visit_alone(item, join(path, index), depth + 1)
            items.append(item)
            size, height = size + item_size, max(height, item_height)
        return items, size, height

    def _entries(self, node: Mapping[Any, Any], path: str, depth: int) -> _Simplified:
        if _LEAVES.issuperset(map(type, node.values())) and {str}.issuperset(map(type, node)):
            return node, len(node) + sum(map(len, node)) // 256, 0
        entries: dict[Any, Any] = {}
        size = height = 0
        for key, value in node.items():
            if type(key) not in (str, int):
                key = self._key(key, path, depth, len(entries))
            named = [(key, self._visit(value, join(path, key), depth + 1))]
            for suffix, companion in self._companions(value):
                name = join(join("", key), suffix)
                name += f"#{len(entries)}" if name in node else ""
                named.append((name, self._visit_alone(companion, join(path, name), depth + 1)))
            for name, (entries[name], value_size, value_height) in named:
                size += value_size * (1 + (len(name) // 256 if type(name) is str else 0))
                height = max(height, value_height)
        return entries, size, height

    def _key(self, key: Any, path: str, depth: int, position: int) -> Any:
        if isinstance(key, Global):
            return str(key)
        if not isinstance(key, Object | Tensor | _core.View):
            plain = self._visit(key, path, depth + 1)[0]
            if is_plain_key(plain):
                return plain
        name = f"<{key.class_name if isinstance(key, Object) else 'key'} {position}>"
        self._unplaced.append((join(path, f"{name} itself"), key))
        return name

    def _account_for_the_rest(self, tree: Any) -> Any:
        """Report the tensors that the tree has no place for. Those that must not get lost leave a marker."""
        # What was read has been accounted for by its reading, so the search does not enter it again.
        seen: dict[int, Any] = dict(self._readings)
        transient, unsaved, unplaced = (
            [found for path, value in values for found in find_tensors(value, path, seen)]
            for values in (self._transient, self._unsaved, self._unplaced)
        )
        self.dropped.update((path, _NOT_SAVED) for path, _ in transient)
        if not unsaved and not unplaced:
            return tree
        known = {identity_of(leaf) for _, leaf in (*paths(tree), *transient) if isinstance(leaf, Tensor)}
        for path, tensor in unsaved:
            if tensor.size and identity_of(tensor) not in known:
                known.add(identity_of(tensor))
                self.dropped[path] = _NOT_SAVED
                self._note("tensors that are only attributes, and in no state dict, were left out", path)
        lost = [path for path, tensor in unplaced if tensor.size and identity_of(tensor) not in known]
        return _with_markers(tree, lost) if lost else tree


def _is_version_entry(item: tuple[Any, Any]) -> bool:
    key, entry = item
    return type(key) is str and type(entry) is dict and len(entry) == 1 and type(entry.get("version")) is int


def _with_markers(tree: Any, lost: list[str]) -> Any:
    from tensorferry.tensors.encodings.unread import Unread

    if not isinstance(tree, dict):
        raise InputError(f"it holds tensors in places that cannot be given a name: {listing(lost)}")
    for path in lost:
        marker = Tensor(
            Unread("it is held where a tensor cannot be given a name, such as in a key or a class")
        )
        tree[path if path not in tree else f"{path}#{len(tree)}"] = marker
    return tree


def is_plain_key(key: Any, levels: int = 3) -> bool:
    """Whether it is safe and cheap to hash."""
    if type(key) is tuple:
        return levels > 0 and len(key) <= 32 and all(is_plain_key(item, levels - 1) for item in key)
    return type(key) in SCALARS or type(key) in (str, bytes)


def _from_live_object(value: Any, path: str) -> Any:
    """What a value that a program passes to `save` is stored as."""
    if is_array(value):
        with about(f"tensor {path!r}"):
            return Tensor.from_array(value)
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
    if isinstance(value, str):
        return str.__str__(value)  # An enum's own `__str__` gives its name.
    for plain in (int, float):
        if isinstance(value, plain):
            return plain(value)
    if hasattr(value, "__array__"):  # Its attributes would not include its values.
        raise UsageError(f"cannot save the {type(value).__name__} at {path!r}: pass it through numpy.asarray")
    if hasattr(value, "__dict__") and not callable(value):
        return Object(f"{type(value).__module__}.{type(value).__qualname__}", state=vars(value))
    raise UsageError(
        f"cannot save the {type(value).__name__} at {path!r}: use tensors, containers and plain values"
    )
