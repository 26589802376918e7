"""Trees: the nested dicts, lists and plain values that hold a checkpoint's tensors, and their names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.tensor import Tensor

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


def join(path: str, key: object) -> str:
    text = key if isinstance(key, str) else key.decode("latin-1") if isinstance(key, bytes) else str(key)
    return f"{path}.{text}" if path else text


def children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, dict):
        return node.items()
    return enumerate(node) if type(node) in (list, tuple) else ()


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
    """Every leaf with its path, tensor or not."""
    if not isinstance(node, dict) and type(node) not in (list, tuple):
        yield path, node
    for key, value in children(node):
        yield from paths(value, join(path, key))


def plain_paths(root: Any) -> list[str]:
    """Where the values are that a target of tensors alone would lose."""
    return [path for path, leaf in paths(root) if not isinstance(leaf, Tensor | None)]


def transform(root: Any, function: Callable[[str, Tensor], Any]) -> Any:
    """Replace each tensor by `function(name, tensor)`. `REMOVE` deletes it, or leaves None in a list."""
    namer = Namer()

    def visit(node: Any, path: str) -> Any:
        if isinstance(node, Tensor):
            return function(namer(path), node)
        if not isinstance(node, dict) and type(node) not in (list, tuple):
            return node
        items = [(key, visit(value, join(path, key))) for key, value in children(node)]
        if isinstance(node, dict):
            return rebuilt(node, (item for item in items if item[1] is not REMOVE))
        return rebuilt(node, ((key, None if value is REMOVE else value) for key, value in items))

    result = visit(root, "")
    return {} if result is REMOVE else result
