"""Joining the components of sparse and quantized tensors, for `--dense`."""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.components import HINT, Component, Whole
from tensorferry.checkpoint.history import parts_of
from tensorferry.checkpoint.notes import Note
from tensorferry.checkpoint.tree import children, join, rebuilt, transform
from tensorferry.errors import InputError, LimitError
from tensorferry.tensors.encodings.unread import Unread
from tensorferry.tensors.tensor import Tensor


def join_components(checkpoint: Checkpoint, library: str | None = None) -> Checkpoint:
    """Put one tensor in the place of each set of arrays that make up one, or only of those from `library`."""
    groups: dict[str, dict[str, Component]] = {}
    for name, tensor in checkpoint.items():
        if not isinstance(tensor, Component) or library not in (None, tensor.whole.library):
            continue
        if f".{name}".endswith(f".{tensor.role}"):
            groups.setdefault(name.removesuffix(tensor.role).removesuffix("."), {})[name] = tensor
    if not groups:
        return checkpoint
    parts, wholes = parts_of(checkpoint), {}
    for path, components in groups.items():
        first, *others = components
        values = _values_of(components[first].whole)
        wholes[path] = parts[first].then(values, "made dense", *(parts[name] for name in others))
    owners = {name: path for path, components in groups.items() for name in components}
    tree = transform(checkpoint.tree, lambda name, _: parts[name])
    result = derive(checkpoint, _with_wholes(tree, "", wholes, owners))
    result.warnings = [
        text for text in result.warnings if not (isinstance(text, Note) and text.change.endswith(HINT))
    ]
    return result


def _values_of(whole: Whole) -> Tensor:
    """A failure is put off until the tensor is written, since a later option may leave it out."""
    try:
        return whole.make()
    except LimitError:
        raise
    except InputError as error:
        return Tensor(Unread(str(error)))


def _with_wholes(node: Any, path: str, wholes: dict[str, Part], owners: dict[str, str]) -> Any:
    if path in wholes:
        return wholes[path]
    items = []
    for key, value in children(node):
        name = join(path, key)
        if name in owners:  # The nesting has been flattened, as it is in a set of shards.
            items.append((owners[name].removeprefix(f"{path}." if path else ""), wholes[owners[name]]))
        else:
            items.append((key, _with_wholes(value, name, wholes, owners)))
    return rebuilt(node, items) if items else node
