"""A tensor's history: where it came from and what was done to it. `derive` keeps it with these."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tensorferry import _core
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Inputs
from tensorferry.tensors.tensor import Tensor

# A tensor's names in the source files, and the operations on them in words.
Origin = tuple[tuple[str, ...], str]


class Provenance:
    """What a checkpoint remembers about its files, beyond what users see.

    Attributes:
        inputs: The files that it was read from, which no output may replace.
        globals: What its pickles name that was not interpreted.
        copies: For a tensor that was tied until a flat format stored it twice, the other's name.
        casts: The tally of each cast that it went through, with the dtype cast to.
        variant: Which of its format's variants it was read from, where the format has several.
        template: The checkpoint whose structure `--like` put it into.
    """

    def __init__(self) -> None:
        self.inputs = Inputs()
        self.globals: list[str] = []
        self.copies: dict[str, str] = {}
        self.casts: dict[_core.CastTally, str] = {}
        self.variant: str | None = None
        self.template: Traced | None = None

    @staticmethod
    def joining(earlier: Sequence[Provenance], copies: dict[str, str]) -> Provenance:
        """The provenance of a checkpoint that is made from others."""
        joined = Provenance()
        joined.inputs = Inputs.joining([each.inputs for each in earlier])
        joined.globals = [name for each in earlier for name in each.globals]
        joined.copies = copies
        joined.casts = {tally: dtype for each in earlier for tally, dtype in each.casts.items()}
        joined.variant, joined.template = earlier[0].variant, earlier[0].template
        return joined


class Traced(Protocol):
    """The side of a `Checkpoint` that holds its history."""

    origins: dict[str, Origin]
    dropped: dict[str, str]
    layers: dict[str, str]
    provenance: Provenance

    def __getitem__(self, name: str, /) -> Tensor: ...

    def __iter__(self) -> Iterator[str]: ...


class Part(NamedTuple):
    """A tensor on its way into a derived checkpoint, with its history.

    Attributes:
        tensor: Its values.
        sources: The names in the source files of the tensors that it is made of.
        operations: What was done to them, in words.
        layer: The kind of layer that it belongs to, if that is known.
        copy_group: Equal for parts that are separately stored copies of one tied tensor.
    """

    tensor: Tensor
    sources: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    layer: str | None = None
    copy_group: Hashable = None

    @staticmethod
    def of(checkpoint: Traced, name: str) -> Part:
        """A checkpoint's tensor, with its history so far."""
        sources, operations = origin_of(checkpoint, name)
        copies = checkpoint.provenance.copies
        group = (id(copies), copies.get(name, name)) if copies else None
        steps = (operations,) if operations else ()
        return Part(checkpoint[name], sources, steps, checkpoint.layers.get(name), group)

    @staticmethod
    def from_template(tensor: Tensor) -> Part:
        """A tensor that the weights lack, and that `--like` takes from its template."""
        return Part(tensor, (), ("taken from the template",))

    def then(self, tensor: Tensor, operation: str, *others: Part) -> Part:
        """The part that `operation` makes of this one and any `others`. Its values are `tensor`."""
        sources, steps = self.sources, self.operations
        if others:
            sources = tuple(dict.fromkeys(source for part in (self, *others) for source in part.sources))
            steps += tuple(dict.fromkeys(s for part in others for s in part.operations if s not in steps))
        if operation in ("transpose", "flip") and steps[-1:] == (operation,):
            return Part(tensor, sources, steps[:-1], self.layer)
        return Part(tensor, sources, (*steps, operation) if operation else steps, self.layer)

    def converted(self, tensor: Tensor, operation: str) -> Part:
        """As `then`, for a change such as a cast, after which copies of one tensor are still equal."""
        return (
            self
            if tensor is self.tensor
            else self.then(tensor, operation)._replace(copy_group=self.copy_group)
        )

    def transposed(self) -> Part:
        return self.then(self.tensor.T, "transpose")

    def compute(self, operation: str, function: Callable[..., Any], *others: Part) -> Part:
        """Apply `function` to the values of this small part and the others, in float64, and round once."""
        import numpy as np

        parts = (self, *others)
        try:
            with np.errstate(all="ignore"):
                values = function(*(part.tensor.cast("float64").numpy() for part in parts))
        except ValueError:
            raise InputError(f"the shapes of {listing(part.sources for part in parts)} do not fit") from None
        return self.then(Tensor.from_array(values).cast(self.tensor.dtype), operation, *others)

    def minus(self, bias: Part | None) -> Part:
        return self.compute("minus a bias", lambda a, b: a - b, bias) if bias else self

    def plus(self, bias: Part | None) -> Part:
        return self.compute("plus a bias", lambda a, b: a + b, bias) if bias else self


def origin_of(checkpoint: Traced, name: str) -> Origin:
    return checkpoint.origins.get(name) or ((name,), "")


def parts_of(checkpoint: Traced) -> dict[str, Part]:
    """Every tensor of a checkpoint as a part, by its dotted name."""
    return {name: Part.of(checkpoint, name) for name in checkpoint}


def find_origins(parts: Mapping[str, Part]) -> dict[str, Origin]:
    """The origin of each part that was renamed or computed."""
    return {
        name: (part.sources, ", ".join(part.operations))
        for name, part in parts.items()
        if part.operations or part.sources != (name,)
    }


def find_copies(parts: Mapping[str, Part]) -> dict[str, str]:
    """For each part that is a copy of an earlier one, that one's name."""
    first: dict[Hashable, str] = {}
    groups = {
        name: first.setdefault(part.copy_group, name) for name, part in parts.items() if part.copy_group
    }
    return {name: original for name, original in groups.items() if name != original}


def find_dropped(
    sources: Sequence[Traced], parts: Mapping[str, Part], reasons: Mapping[str, str] | str
) -> tuple[dict[str, str], list[str]]:
    """Each source tensor that is in no part with the reason, and those for which no reason was given."""
    used = {source for part in parts.values() for source in part.sources}
    dropped = {name: reason for source in sources for name, reason in source.dropped.items()}
    unexplained = []
    for checkpoint in sources:
        for name in checkpoint:
            for source in origin_of(checkpoint, name)[0]:
                if source not in used and source not in dropped:
                    reason = reasons if isinstance(reasons, str) else reasons.get(name)
                    dropped[source] = reason or "not used"
                    unexplained += [] if reason else [source]
    return dropped, unexplained


def continue_parts(
    before: Traced, after: Mapping[str, Tensor], origins: Mapping[str, Origin]
) -> dict[str, Part]:
    """The history of tensors that a caller has rearranged by hand, and has given the `origins` of some."""
    earlier = parts_of(before)
    # Of several names for one object, a tensor under a new name continues one that is no longer in use.
    by_object = {id(part.tensor): name for name, part in reversed(earlier.items())}
    by_object |= {id(part.tensor): name for name, part in reversed(earlier.items()) if name not in after}
    parts = {}
    for name, tensor in after.items():
        part = earlier.get(name)
        if (part is None or part.tensor is not tensor) and id(tensor) in by_object:
            part = earlier[by_object[id(tensor)]]
        elif part is None or part.tensor is not tensor:
            part = part.then(tensor, "") if part else Part(tensor, (name,))
        if name in origins:
            sources, operations = origins[name]
            part = part._replace(sources=tuple(sources), operations=(operations,) if operations else ())
        parts[name] = part
    return parts
