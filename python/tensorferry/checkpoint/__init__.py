"""The form that every reader produces and every writer consumes."""

from __future__ import annotations

import copy
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from tensorferry import runtime
from tensorferry.checkpoint import history
from tensorferry.checkpoint.companions import Companions
from tensorferry.checkpoint.history import Origin, Part, Provenance
from tensorferry.checkpoint.simplifying import Simplifier
from tensorferry.checkpoint.tree import Namer, replace_leaves, tensors_by_name, transform
from tensorferry.errors import UsageError, listing
from tensorferry.tensors.many import total_size
from tensorferry.tensors.tensor import Tensor

__all__ = ["Checkpoint", "Part", "check_growth", "derive", "tree_of_parts"]

_SAME: Any = object()


class Checkpoint(Mapping[str, Tensor]):
    """A tree of lazy tensors and plain values. As a mapping, it gives the tensors by their dotted names.

    Attributes:
        tree: The nested dicts, lists and plain values.
        format: The format it was read from, if any.
        network: The layers and their attributes, as JSON data with a "kind", for formats that have them.
        metadata: The free-form strings of a safetensors header.
        layers: What kind of layer a tensor belongs to, where a file says so. Name maps test this.
        dropped: The source tensors that are no longer here, each with the reason.
        origins: For a tensor that was renamed or computed: its source names, and the operations in words.
        warnings: What the user should hear about.
        companions: The config, tokenizer and other files beside it. It is not public, and may change.
        provenance: What the package itself keeps about its files. It is not public, and may change.
    """

    def __init__(
        self,
        tree: Any,
        *,
        format: str | None = None,
        network: dict[str, Any] | None = None,
        metadata: Mapping[str, str] | None = None,
        layers: Mapping[str, str] | None = None,
        dropped: Mapping[str, str] | None = None,
        origins: Mapping[str, Origin] | None = None,
        warnings: Iterable[str] = (),
    ) -> None:
        self.format = format
        self.network = network
        self.metadata = dict(metadata or {})
        self.layers = dict(layers or {})
        self.dropped = dict(dropped or {})
        self.origins = dict(origins or {})
        self.warnings = list(warnings)
        self.companions = Companions()
        self.provenance = Provenance()
        simplifier, namer = Simplifier("the checkpoint"), Namer()
        self.tree = simplifier.run(tree)
        self._tensors: dict[str, Tensor] | None = tensors_by_name(self.tree, namer)
        self.dropped.update(simplifier.dropped)
        self.warnings += simplifier.warnings()
        _warn_of_equal_names(self, namer)

    def replace(self, **changes: Any) -> Checkpoint:
        """A copy in which the attributes named in `changes` have other values.

        With a new `tree`, a tensor keeps its history if it keeps its name or is the same object as before.
        Those that are gone are reported as dropped, unless new `origins` name them as sources.
        """
        unknown = [name for name in changes if name.startswith("_") or not hasattr(self, name)]
        if unknown:
            raise UsageError(f"a checkpoint has no attribute {listing(unknown)}")
        other = copy.copy(self)
        for name in ("metadata", "layers", "dropped", "origins", "warnings", "provenance"):
            setattr(other, name, copy.copy(getattr(self, name)))
        if "tree" not in changes:
            vars(other).update(changes)
            return other
        new = Checkpoint(changes.pop("tree"))
        parts = history.continue_parts(self, new, changes.pop("origins", {}))
        other.dropped = {**changes.pop("dropped", self.dropped), **new.dropped}
        other.warnings = [*changes.pop("warnings", self.warnings), *new.warnings]
        tree = transform(new.tree, lambda name, _: parts[name])
        result = derive(other, tree, dropped="left out of the new tree", network=self.network)
        vars(result).update(changes)
        return result

    def warn(self, message: str) -> None:
        """Add a `message` to the warnings, unless it is there already."""
        if message not in self.warnings:
            self.warnings.append(message)

    def close(self) -> None:
        """Let go of the files. Tensors and arrays that were taken out stay valid."""
        self.tree = self._tensors = None
        self.companions = Companions()
        self.provenance = Provenance()

    @property
    def _open(self) -> dict[str, Tensor]:
        if self._tensors is None:
            raise UsageError("the checkpoint is closed")
        return self._tensors

    def __getitem__(self, name: str) -> Tensor:
        return self._open[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._open)

    def __len__(self) -> int:
        return len(self._open)

    def items(self) -> ItemsView[str, Tensor]:
        return self._open.items()

    def values(self) -> ValuesView[Tensor]:
        return self._open.values()

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Checkpoint({self.format}, {'closed' if self._tensors is None else f'{len(self)} tensors'})"


def derive(
    sources: Checkpoint | Sequence[Checkpoint],
    tree: Any,
    *,
    dropped: Mapping[str, str] | str | None = None,
    network: dict[str, Any] | None = _SAME,
) -> Checkpoint:
    """Make a checkpoint from others. Nothing else keeps the origins, ties, drops and layer kinds.

    Args:
        sources: The checkpoints that the parts come from. The first gives the format, metadata and companions.
        tree: Dicts, lists and plain values, with a `Part` wherever the result has a tensor.
        dropped: Why tensors of the sources are in no part: a reason for each name, or one for all.
            A tensor that is neither used nor given a reason is reported too, and with a warning.
        network: The result's description. By default it is the source's, as long as no name changes.
    """
    sources = [sources] if isinstance(sources, Checkpoint) else sources
    first, namer = sources[0], Namer()
    parts: dict[str, Part] = {}
    warnings = dict.fromkeys(message for source in sources for message in source.warnings)
    result = Checkpoint(None, format=first.format, metadata=first.metadata, warnings=warnings)
    result.tree = replace_leaves(tree, Part, lambda name, part: parts.setdefault(name, part).tensor, namer)
    result._tensors = {name: part.tensor for name, part in parts.items()}
    _warn_of_equal_names(result, namer)

    result.companions = first.companions
    result.origins = history.find_origins(parts)
    result.layers = {name: part.layer for name, part in parts.items() if part.layer}
    result.provenance = Provenance.joining(
        [source.provenance for source in sources], history.find_copies(parts)
    )
    result.dropped, unexplained = history.find_dropped(sources, parts, dropped or {})
    if unexplained:
        result.warn(f"these tensors were not used: {listing(unexplained)}")

    result.network = first.network if network is _SAME else network
    if network is _SAME and first.network and list(result) != list(first):
        result.network = None
        result.warn("the tensors no longer match the network's description, so it is not carried along")
    return result


def tree_of_parts(checkpoint: Checkpoint) -> Any:
    """The checkpoint's tree with a `Part` for each tensor, to be rearranged and given to `derive`."""
    return transform(checkpoint.tree, lambda name, _: Part.of(checkpoint, name))


def check_growth(checkpoint: Checkpoint, size: int = 0) -> None:
    """Refuse to compute far more data than the files hold, as stride 0 or shared references can ask.

    `size` is the number of bytes to compute, by default those of all the tensors.
    """
    inputs = checkpoint.provenance.inputs
    if inputs.size:
        size = size or total_size(checkpoint)
        runtime.check_ratio("growth", size, inputs.size, f"{inputs.name}: the size of its data")


def _warn_of_equal_names(checkpoint: Checkpoint, namer: Namer) -> None:
    if namer.renamed:
        checkpoint.warn(
            f"different keys give the same dotted name; the later ones are {listing(namer.renamed)}"
        )
