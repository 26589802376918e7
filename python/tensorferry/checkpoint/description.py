"""The JSON document that carries what a target format cannot express, so that the way back stays open.

Version 1 has these optional keys beside "version": "tree" (nesting and plain values, with tensors by
name), "ties", "network", "layers" and "metadata". docs/formats.md describes them.
"""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.tree import transform
from tensorferry.errors import InputError
from tensorferry.tensors import many
from tensorferry.tensors.tensor import Tensor, same_values

KEY = "tensorferry"
VERSION = 1


def describe(checkpoint: Checkpoint, *, flat: bool) -> str | None:
    """The document for a target, or None if nothing would be lost. A flat target has no nesting and no ties."""
    parts = {
        "network": checkpoint.network,
        "layers": checkpoint.layers,
        "ties": flat and find_ties(checkpoint),
    }
    tree, metadata = checkpoint.tree, own_metadata(checkpoint)
    is_flat = type(tree) is dict and list(tree) == list(checkpoint) and _has_only_tensors(tree)
    needs_tree = flat and not is_flat and tree is not None
    if not (any(parts.values()) or needs_tree or metadata):
        return None
    from tensorferry.checkpoint.tree_json import encode_tree, to_json

    pieces = [f',"{key}":{to_json(part)}' for key, part in parts.items() if part]
    if needs_tree:
        pieces += [',"tree":', *encode_tree(tree)]
    if metadata:
        pieces += [',"metadata":', to_json(metadata)]
    return "".join([f'{{"version":{VERSION}', *pieces, "}"])


def own_metadata(checkpoint: Checkpoint) -> dict[str, str]:
    """The metadata without the marker that writers add by themselves."""
    return dict(item for item in checkpoint.metadata.items() if item != ("format", "pt"))


def restore(checkpoint: Checkpoint, text: str | bytes | None) -> Checkpoint:
    """Apply the document that came with a checkpoint, unless another tool has changed the tensors since."""
    if text is None:
        return checkpoint
    import json

    from tensorferry.checkpoint.tree_json import decode_tree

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
            restored = Checkpoint(
                decode_tree(document["tree"], unused.pop),
                format=checkpoint.format,
                dropped=checkpoint.dropped,
                warnings=checkpoint.warnings,
            )
            restored.provenance = checkpoint.provenance
            if unused:
                raise KeyError(next(iter(unused)))
        network = document.get("network")
        restored = restored.replace(
            network={**network, "kind": str(network["kind"])} if network else None,
            layers=_strings(document.get("layers", {})),
            metadata={**checkpoint.metadata, **_strings(document.get("metadata", {}))},
        )
        restored.provenance.copies = _strings(document.get("ties", {}))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        checkpoint.warn("its tensorferry description does not match its tensors, and was ignored")
        return checkpoint
    return restored


def find_ties(checkpoint: Checkpoint) -> dict[str, str]:
    """For each tensor that is another name for an earlier one, that name."""
    ties = many.find_ties(checkpoint)
    ties.update(
        item
        for item in checkpoint.provenance.copies.items()
        if item[0] in checkpoint and item[1] in checkpoint
    )
    return {name: ties[name] for name in checkpoint if ties.get(name, name) != name} if ties else {}


def retie(checkpoint: Checkpoint) -> Checkpoint:
    """Tie again the copies that a flat format separated, as long as they are still equal."""
    copies = checkpoint.provenance.copies
    if not copies:
        return checkpoint

    def original(name: str, tensor: Tensor) -> Part:
        other = checkpoint.get(copies[name]) if name in copies else None
        part = Part.of(checkpoint, name)._replace(copy_group=None)
        if other is None or (other.dtype, other.shape, other.kind) != (
            tensor.dtype,
            tensor.shape,
            tensor.kind,
        ):
            return part
        return part._replace(tensor=other) if tensor.kind == "dense" and same_values(tensor, other) else part

    return derive(checkpoint, transform(checkpoint.tree, original))


def _has_only_tensors(mapping: dict[Any, Any]) -> bool:
    return all(issubclass(kind, Tensor) for kind in set(map(type, mapping.values())))


def _strings(mapping: dict[Any, Any]) -> dict[str, str]:
    return {str(key): str(value) for key, value in mapping.items()}
