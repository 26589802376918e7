"""The options of `convert` that choose, rename and reinterpret tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tensorferry.checkpoint import Checkpoint, Part, derive, tree_of_parts
from tensorferry.checkpoint.notes import is_within, narrow_notes
from tensorferry.checkpoint.tree import REMOVE, children, join, paths, rebuilt, transform
from tensorferry.errors import InputError, about, listing, near_miss
from tensorferry.tensors.tensor import Tensor


def select(checkpoint: Checkpoint, path: str) -> Checkpoint:
    """Make the part at a dotted path the root."""
    part = _find(tree_of_parts(checkpoint), path)
    if part is REMOVE:
        keys = [join("", key) for key, _ in children(checkpoint.tree)]
        hint = near_miss(path, keys) or f"; the top level has {listing(keys)}"
        raise InputError(f"--select: there is nothing at {path!r}{hint}")
    if all(leaf is None for _, leaf in paths(part)):
        refuse_empty_selection(checkpoint, path)
    result = derive(checkpoint, part, dropped=f"outside --select {path}")
    result.warnings = narrow_notes(result.warnings, lambda at: is_within(at, path) or is_within(path, at))
    return result


def refuse_empty_selection(source: Checkpoint, path: str) -> None:
    """Fail for a `path` that holds no tensor, and say where the tensors are. A source with none may pass."""
    if source:
        places = dict.fromkeys(name.partition(".")[0] for name in source)
        raise InputError(f"--select: there is no tensor at {path!r}; the tensors are under {listing(places)}")


def _find(node: Any, path: str) -> Any:
    """Keys may hold dots themselves, and in a flat dict a path selects the keys that it begins."""
    items = [(join("", key), value) for key, value in children(node)]
    found = [
        value if key == path else _find(value, path[len(key) + 1 :])
        for key, value in items
        if f"{path}.".startswith(f"{key}.")
    ]
    if below := [(key[len(path) + 1 :], value) for key, value in items if key.startswith(path + ".")]:
        found.append(
            _with_metadata(node, below, lambda key: key[len(path) + 1 :] if is_within(key, path) else None)
        )
    first, *others = [part for part in found if part is not REMOVE] or [REMOVE]
    if not others or isinstance(first, Part):
        return first
    # Names under one path may be spread over nested and dotted keys, and all of them are meant.
    merged: dict[Any, Any] = {}
    for key, value in (item for part in (first, *others) for item in children(part)):
        if key in merged:
            raise InputError(f"--select: two entries at {path!r} have the name {key!r}")
        merged[key] = value
    return rebuilt(first, merged.items()) if isinstance(first, dict) else merged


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
    tree = transform(
        checkpoint.tree, lambda name, _: REMOVE if name in dropped else Part.of(checkpoint, name)
    )
    result = derive(checkpoint, tree, dropped=dropped) if dropped else checkpoint.replace()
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

    result = derive(checkpoint, strip(tree_of_parts(checkpoint), True))
    if list(result) == list(checkpoint):
        result.warn(f"--strip-prefix changed nothing: no name starts with {listing(prefixes)}")
    return result


def _with_its_dot(prefix: str, names: Iterable[str]) -> str:
    """Where `module` is a whole part of a name, it means `module.`, and must leave `module_list` alone."""
    return prefix + "." if any(f".{prefix}." in f".{name}" for name in names) else prefix


def nest(checkpoint: Checkpoint, path: str) -> Checkpoint:
    """Put the whole tree at a dotted path of new dicts: the inverse of `select`."""
    tree = tree_of_parts(checkpoint)
    for key in reversed(path.split(".")):
        tree = {key: tree}
    return derive(checkpoint, tree)


def make_dense(checkpoint: Checkpoint) -> Checkpoint:
    """Replace sparse and quantized tensors by the values that they stand for."""
    from tensorferry.checkpoint.joining import join_components

    return convert_each(
        join_components(checkpoint), "made dense", lambda t: t if t.kind == "dense" else t.dense()
    )


def view_voids(checkpoint: Checkpoint, dtype: str) -> Checkpoint:
    return convert_each(
        checkpoint, f"viewed as {dtype}", lambda t: t.view(dtype) if t.dtype.startswith("void") else t
    )


def _several(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def convert_each(checkpoint: Checkpoint, operation: str, function: Callable[[Tensor], Tensor]) -> Checkpoint:
    """Replace each tensor by `function` of it. Those that change have `operation` added to their history."""

    def apply(name: str, tensor: Tensor) -> Part:
        with about(f"tensor {name!r}"):
            return Part.of(checkpoint, name).converted(function(tensor), operation)

    return derive(checkpoint, transform(checkpoint.tree, apply))


def _with_metadata(node: Any, items: list[tuple[Any, Any]], rename: Callable[[str], str | None]) -> Any:
    """A state dict's `_metadata` is keyed by module path, and has to follow its keys."""
    result = rebuilt(node, items)
    if isinstance(getattr(node, "_metadata", None), dict):
        renamed = ((rename(str(path)), value) for path, value in node._metadata.items())
        result._metadata = type(node._metadata)((path, value) for path, value in renamed if path is not None)
    return result
