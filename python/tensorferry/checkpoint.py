"""The form that every reader produces and every writer consumes."""

from __future__ import annotations

import copy
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any

from tensorferry import limits
from tensorferry.errors import UsageError, listing
from tensorferry.files.source import Inputs
from tensorferry.simplifying import Simplifier
from tensorferry.tensor import Tensor
from tensorferry.tree import Namer, paths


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
        origins: Mapping[str, tuple[tuple[str, ...], str]] | None = None,
        warnings: Iterable[str] = (),
    ) -> None:
        self.format = format
        self.network = network
        self.metadata = dict(metadata or {})
        self.layers = dict(layers or {})
        self.dropped = dict(dropped or {})
        self.origins = dict(origins or {})
        self.warnings = list(warnings)
        self._ties: dict[str, str] = {}  # copies that were tied before a flat format separated them
        self._globals: list[str] = []  # what a pickle names that we do not interpret
        self._native: Any = None  # whatever more the reading format wants to keep for itself
        self._inputs = Inputs()
        self._tensors: dict[str, Tensor] | None = None
        self._set_tree(tree)

    def _set_tree(self, tree: Any) -> None:
        simplifier = Simplifier("the checkpoint")
        self.tree = simplifier.run(tree)
        namer = Namer()
        self._tensors = {namer(path): leaf for path, leaf in paths(self.tree) if isinstance(leaf, Tensor)}
        self.dropped.update(simplifier.dropped)
        self.warnings += simplifier.warnings()
        if namer.renamed:
            self.warn(
                f"different keys give the same dotted name; the later ones are {listing(namer.renamed)}"
            )

    def replace(self, **changes: Any) -> Checkpoint:
        """A copy with other attributes. It keeps the warnings, the dropped tensors and its sources."""
        unknown = [name for name in changes if name.startswith("_") or not hasattr(self, name)]
        if unknown:
            raise UsageError(f"a checkpoint has no attribute {listing(unknown)}")
        other = copy.copy(self)
        for name in ("metadata", "layers", "dropped", "origins", "warnings"):
            setattr(other, name, copy.copy(getattr(self, name)))
        vars(other).update(changes)
        if "tree" in changes:
            other._native = None
            other._set_tree(changes["tree"])
        return other

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def close(self) -> None:
        """Let go of the files. Tensors and arrays that were taken out stay valid."""
        self.tree = self._tensors = self._native = None
        self._inputs = Inputs()

    def _origin(self, name: str) -> tuple[tuple[str, ...], str]:
        return self.origins.get(name, ((name,), ""))

    def _check_growth(self, size: int = 0) -> None:
        """Refuse to compute far more data than the files hold, as stride 0 or shared references can ask."""
        if self._inputs.size:
            size = size or sum(tensor.nbytes for tensor in self.values())
            limits.check_ratio(
                "growth", size, self._inputs.size, f"{self._inputs.name}: the size of its data"
            )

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
