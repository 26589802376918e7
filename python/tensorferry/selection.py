"""The options of `convert` that choose, rename and cast tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tensorferry import _core, dtypes
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about, listing, near_miss
from tensorferry.tensor import Tensor
from tensorferry.tree import REMOVE, children, join, rebuilt, transform


def select(checkpoint: Checkpoint, path: str) -> Checkpoint:
    """Make the part at a dotted path the root."""
    part = _find(checkpoint.tree, path)
    if part is REMOVE:
        keys = [join("", key) for key, _ in children(checkpoint.tree)]
        hint = near_miss(path, keys) or f"; the top level has {listing(keys)}"
        raise InputError(f"--select: there is nothing at {path!r}{hint}")
    return _restructured(checkpoint, part, f"outside --select {path}")


def _find(node: Any, path: str) -> Any:
    """Keys may hold dots themselves, and in a flat dict a path selects the keys that it begins."""
    items = [(join("", key), value) for key, value in children(node)]
    for key, value in items:
        if key == path:
            return value
        if path.startswith(key + ".") and (found := _find(value, path[len(key) + 1 :])) is not REMOVE:
            return found
    below = [(key[len(path) + 1 :], value) for key, value in items if key.startswith(path + ".")]
    if not below:
        return REMOVE
    return _with_metadata(
        node, below, lambda key: key[len(path) + 1 :] if (key + ".").startswith(path + ".") else None
    )


def filter_names(
    checkpoint: Checkpoint, include: str | Sequence[str], exclude: str | Sequence[str]
) -> Checkpoint:
    include, exclude = _several(include), _several(exclude)

    def reason(name: str) -> str | None:
        if include and not any(fnmatchcase(name, pattern) for pattern in include):
            return "not matched by --include"
        return next(
            (f"matched by --exclude {pattern}" for pattern in exclude if fnmatchcase(name, pattern)), None
        )

    dropped = {name: why for name in checkpoint if (why := reason(name))}
    if checkpoint and len(dropped) == len(checkpoint):
        raise InputError(f"--include and --exclude leave no tensor; the names are {listing(checkpoint)}")
    tree = transform(checkpoint.tree, lambda name, tensor: REMOVE if name in dropped else tensor)
    result = _restructured(checkpoint, tree, dropped.__getitem__) if dropped else checkpoint.replace()
    for pattern in [*include, *exclude]:
        if not any(fnmatchcase(name, pattern) for name in checkpoint):
            result.warn(f"the pattern {pattern!r} matches no tensor")
    return result


def strip_prefixes(checkpoint: Checkpoint, prefixes: str | Sequence[str]) -> Checkpoint:
    """Strip prefixes, in any order and as often as they occur, from names and from the keys of nested dicts.

    Wrappers such as `_orig_mod.`, which start with an underscore, are removed from the middle of a name too.
    """
    prefixes = _several(prefixes)
    choices = [re.escape(_with_its_dot(prefix, checkpoint)) for prefix in prefixes if prefix]
    wrappers = [re.escape(prefix.rstrip(".") + ".") for prefix in prefixes if prefix.startswith("_")]
    pattern = re.compile(
        "|".join([f"^(?:{'|'.join(choices)})+", *(rf"(?<=\.){wrapper}" for wrapper in wrappers)])
    )

    def strip(node: Any, is_root: bool) -> Any:
        if not isinstance(node, dict):
            return node
        items: dict[Any, Any] = {}
        for key, value in node.items():
            inner = strip(value, False)
            renamed = [(pattern.sub("", key) or key if isinstance(key, str) else key, inner)]
            if (
                is_root
                and isinstance(value, dict)
                and any(pattern.match(join(join("", key), k)) for k in value)
            ):
                renamed = [(pattern.sub("", join(join("", key), k)), v) for k, v in inner.items()]
            for new_key, new_value in renamed:
                if new_key in items:
                    raise InputError(
                        f"--strip-prefix gives two entries the name {new_key!r}; leave one out with --exclude"
                    )
                items[new_key] = new_value
        return _with_metadata(
            node, list(items.items()), lambda key: pattern.sub("", key + ".").removesuffix(".")
        )

    result = _restructured(checkpoint, strip(checkpoint.tree, True), "")
    if list(result) == list(checkpoint):
        result.warn(f"--strip-prefix changed nothing: no name starts with {listing(prefixes)}")
    return result


def _with_its_dot(prefix: str, names: Iterable[str]) -> str:
    """Where `module` is a whole part of a name, it means `module.`, and must leave `module_list` alone."""
    return prefix + "." if any(f".{prefix}." in f".{name}" for name in names) else prefix


def cast_floats(checkpoint: Checkpoint, dtype: str, tally: _core.CastTally) -> Checkpoint:
    """Cast the floating-point tensors. Integers are counters and indices, and are left alone."""
    return _convert_each(
        checkpoint,
        f"cast to {dtype}",
        lambda t: t._cast(dtype, tally) if dtypes.kind(t.dtype) == "float" else t,
    )


def make_dense(checkpoint: Checkpoint) -> Checkpoint:
    return _convert_each(checkpoint, "made dense", lambda t: t if t.kind == "dense" else t.dense())


def view_voids(checkpoint: Checkpoint, dtype: str) -> Checkpoint:
    return _convert_each(
        checkpoint, f"viewed as {dtype}", lambda t: t.view(dtype) if t.dtype.startswith("void") else t
    )


def _several(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _convert_each(checkpoint: Checkpoint, operation: str, function: Callable[[Tensor], Tensor]) -> Checkpoint:
    origins = dict(checkpoint.origins)

    def apply(name: str, tensor: Tensor) -> Tensor:
        with about(f"tensor {name!r}"):
            result = function(tensor)
        if result is not tensor:
            sources, earlier = checkpoint._origin(name)
            origins[name] = (sources, f"{earlier}, {operation}" if earlier else operation)
        return result

    return checkpoint.replace(tree=transform(checkpoint.tree, apply), origins=origins)


def _with_metadata(node: Any, items: list[tuple[Any, Any]], rename: Callable[[str], str | None]) -> Any:
    """A state dict's `_metadata` is keyed by module path, and has to follow its keys."""
    result = rebuilt(node, items)
    if isinstance(getattr(node, "_metadata", None), dict):
        renamed = ((rename(str(path)), value) for path, value in node._metadata.items())
        result._metadata = type(node._metadata)((path, value) for path, value in renamed if path is not None)
    return result


def _restructured(before: Checkpoint, tree: Any, reason: str | Callable[[str], str]) -> Checkpoint:
    """Account for a tree that holds some of the same tensor objects under other names."""
    after = before.replace(tree=tree, origins={}, layers={})
    names_of: dict[int, list[str]] = {}
    for name, tensor in before.items():
        names_of.setdefault(id(tensor), []).append(name)
    renamed = {}
    for name, tensor in after.items():
        candidates = names_of[id(tensor)]
        old = next((candidate for candidate in candidates if candidate.endswith(name)), candidates[0])
        candidates.remove(old)
        renamed[old] = name
        after.origins[name] = before._origin(old)
    after.layers = {renamed[old]: kind for old, kind in before.layers.items() if old in renamed}
    after._ties = {renamed[a]: renamed[b] for a, b in before._ties.items() if a in renamed and b in renamed}
    for old in (name for name in before if name not in renamed):
        why = reason if isinstance(reason, str) else reason(old)
        after.dropped.update(dict.fromkeys(before._origin(old)[0], why))
    if after.network and list(after) != list(before):
        after.network = None
        after.warn("the tensors no longer match the network's description, so it is not carried along")
    return after
