"""Trees: the nested dicts, lists and plain values that hold a checkpoint's tensors, and their names.

No walk is a nested function that calls itself. That is a reference cycle, and would keep a caller's tensors
alive until the garbage collector next runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tensorferry import _core
from tensorferry.tensors.exporting import import_torch
from tensorferry.tensors.tensor import Tensor

_Leaf = TypeVar("_Leaf")

REMOVE: Any = object()
TORCH_NAMES = frozenset(_core.dtypes) - {"void8", "void16"} | {
    *("qint8", "quint8", "qint32", "quint4x2", "quint2x4"),
    *("per_tensor_affine", "per_tensor_symmetric"),
    *("per_channel_affine", "per_channel_symmetric", "per_channel_affine_float_qparams"),
}


class Size(tuple[int, ...]):
    """A `torch.Size`."""

    __slots__ = ()


class TorchConstant(NamedTuple):
    """A harmless value from the `torch` namespace: a dtype, a quantization scheme, or a device."""

    name: str
    arguments: tuple[Any, ...] | None

    @staticmethod
    def checked(name: str, arguments: Any) -> TorchConstant:
        """These are written into pickles, so a file must not be able to choose any other name."""
        if arguments is None and name in TORCH_NAMES:
            return TorchConstant(name, None)
        if (
            name == "device"
            and 0 < len(arguments) < 3
            and all(type(part) in (str, int) for part in arguments)
        ):
            return TorchConstant(name, tuple(arguments))
        raise ValueError(f"torch.{name} is not a constant")


SCALARS = frozenset({type(None), bool, int, float, complex, Size, TorchConstant})
_PLAIN = SCALARS | {str, bytes, bytearray}
_SHORT = 8  # the items that a list may have and not be worth treating as one value


def join(path: str, key: object) -> str:
    text = key if isinstance(key, str) else key.decode("latin-1") if isinstance(key, bytes) else str(key)
    return f"{path}.{text}" if path else text


def children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, dict):
        return node.items()
    return enumerate(node) if type(node) in (list, tuple) else ()


def is_flat(node: Any) -> bool:
    """Whether it is a dict with nothing but tensors, under keys that are text."""
    if not isinstance(node, dict):
        return False
    return {Tensor}.issuperset(map(type, node.values())) and {str}.issuperset(map(type, node))


def is_plain_list(node: Any) -> bool:
    """Whether it is a long list of plain values, such as a history of losses, which walks need not enter."""
    return type(node) in (list, tuple) and len(node) > _SHORT and _PLAIN.issuperset(map(type, node))


def _is_leaf(node: Any) -> bool:
    return is_plain_list(node) or (not isinstance(node, dict) and type(node) not in (list, tuple))


def rebuilt(node: Any, items: Iterable[tuple[Any, Any]]) -> Any:
    """A container of the same kind as `node`, with other children."""
    if not isinstance(node, dict):
        return type(node)(value for _, value in items)
    copy = type(node)(dict(items))
    if hasattr(node, "_metadata"):
        copy._metadata = node._metadata  # type: ignore[attr-defined]
    return copy


class Namer:
    """Gives each tensor its path as a name, with #2, #3... where paths collide."""

    def __init__(self) -> None:
        self._last_number: dict[str, int] = {}
        self.renamed: list[str] = []

    def __call__(self, path: str) -> str:
        name = path
        while name in self._last_number:
            self._last_number[path] += 1
            name = f"{path}#{self._last_number[path]}"
        self._last_number[name] = 1
        if name != path:
            self.renamed.append(name)
        return name


def paths(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf with its path, tensor or not. A long list of plain values is one leaf."""
    if _is_leaf(node):
        yield path, node
        return
    for key, value in children(node):
        yield from paths(value, join(path, key))


def tensors_by_name(root: Any, namer: Namer) -> dict[str, Tensor]:
    """A tree's tensors, in order."""
    found: dict[str, Tensor] = {}
    if _collect(root, "", found) == len(found):
        return found
    return {namer(path): leaf for path, leaf in paths(root) if isinstance(leaf, Tensor)}


def _collect(node: Any, path: str, found: dict[str, Tensor]) -> int:
    """Add the tensors to `found` by their paths, and count them."""
    if isinstance(node, Tensor):
        found[path] = node
        return 1
    if is_flat(node):
        found.update(zip(map(f"{path}.".__add__, node), node.values(), strict=True) if path else node)
        return len(node)
    if is_plain_list(node):
        return 0
    return sum(_collect(value, join(path, key), found) for key, value in children(node))


def plain_paths(root: Any) -> list[str]:
    """Where the values are that a target of tensors alone would lose."""
    return [path for path, leaf in paths(root) if not isinstance(leaf, Tensor | None)]


def transform(root: Any, function: Callable[[str, Tensor], Any]) -> Any:
    """Replace each tensor by `function(name, tensor)`. `REMOVE` deletes it, or leaves None in a list."""
    return replace_leaves(root, Tensor, function, Namer())


def replace_leaves(root: Any, kind: type[_Leaf], function: Callable[[str, _Leaf], Any], namer: Namer) -> Any:
    """As `transform`, for the leaves of any class."""
    result = _replaced(root, "", kind, lambda path, leaf: function(namer(path), leaf))
    return {} if result is REMOVE else result


def _replaced(node: Any, path: str, kind: type[_Leaf], function: Callable[[str, _Leaf], Any]) -> Any:
    if isinstance(node, kind):
        return function(path, node)
    if _is_leaf(node):
        return node
    items = [(key, _replaced(value, join(path, key), kind, function)) for key, value in children(node)]
    if isinstance(node, dict):
        return rebuilt(node, (item for item in items if item[1] is not REMOVE))
    return rebuilt(node, ((key, None if value is REMOVE else value) for key, value in items))


def with_torch_values(node: Any) -> Any:
    """The tree with PyTorch's own sizes, dtypes and devices in place of our stand-ins."""
    torch = import_torch()
    if isinstance(node, Size):
        return torch.Size(node)
    if isinstance(node, TorchConstant):
        value = getattr(torch, node.name)
        try:
            return value if node.arguments is None else value(*node.arguments)
        except (RuntimeError, TypeError):  # a device that this PyTorch does not know
            return ":".join(map(str, node.arguments or ()))
    if is_plain_list(node) and {Size, TorchConstant}.isdisjoint(map(type, node)):
        return node
    items = [(key, with_torch_values(value)) for key, value in children(node)]
    return rebuilt(node, items) if items else node
