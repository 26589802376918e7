"""Linking the tensors of two checkpoints that hold the same values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from tensorferry.errors import about
from tensorferry.maps.matching.links import Link, Matching, Step, layout_steps
from tensorferry.maps.matching.names import layer_of, likeness, role_of
from tensorferry.maps.matching.values import Index, Summary, find_steps, has_numbers, tolerance
from tensorferry.runtime import Progress
from tensorferry.tensors.tensor import Tensor

BY_VALUES = "values"
BY_NAMES = "equal values and similar names"
_MOST_TRIALS = 2000  # of pieces for one axis of one tensor


class _Side(NamedTuple):
    """One checkpoint: all its tensors, those not yet linked, and their summaries."""

    tensors: Mapping[str, Tensor]
    free: dict[str, Tensor]
    lookup: Index

    def distinctive(self) -> list[str]:
        """The free tensors whose values tell them from others, as zeros and ones do not."""
        summaries = self.lookup.summaries
        return [name for name in self.free if name in summaries and not summaries[name].is_constant]

    def free_by_layer(self) -> dict[str, dict[str, str]]:
        """The names of the free tensors that hold numbers, by layer and role."""
        layers: dict[str, dict[str, str]] = {}
        for name in filter(self.lookup.summaries.__contains__, self.free):
            layers.setdefault(layer_of(name), {})[role_of(name)] = name
        return layers


def link(matching: Matching, progress: Progress | None) -> None:
    """Add the links that values prove, and decide whether the two are the same model."""
    a, b = _summarise(matching, progress)
    before = [sum(side.free[name].size for name in side.distinctive()) for side in (a, b)]
    for name in a.distinctive():
        if name in a.free:
            _link_equals(matching, name, a, b)
    for whole, parts, forwards in ((a, b, True), (b, a, False)):
        for name in whole.distinctive():
            if found := _find_split(name, whole, parts):
                matching.add(found if forwards else found.reversed())
    after = [sum(side.free[name].size for name in side.distinctive()) for side in (a, b)]
    matching.same_model = any(2 * left < total for left, total in zip(after, before, strict=True))
    if matching.same_model:
        _link_constants(matching, a, b)
    for each in matching.links:
        if each.sources and each.targets:
            bounds = tolerance(a.tensors[each.sources[0]].dtype, b.tensors[each.targets[0]].dtype)
            matching.tolerance = max(bounds[0], matching.tolerance[0]), max(bounds[1], matching.tolerance[1])


def _summarise(matching: Matching, progress: Progress | None) -> Iterator[_Side]:
    total, done = sum(tensor.nbytes for side in (matching.a, matching.b) for tensor in side.values()), 0
    for free in (matching.a, matching.b):
        summaries = {}
        for name, tensor in free.items():
            if has_numbers(tensor):
                with about(f"tensor {name!r}"):
                    summaries[name] = Summary.of(tensor)
            done += tensor.nbytes
            if progress:
                progress(done, total)
        yield _Side(dict(free), free, Index(summaries))


def _equals(tensor: Tensor, summary: Summary, side: _Side) -> dict[str, list[Step]]:
    """The free tensors of a side that `tensor` can be turned into, each with the steps."""
    candidates = [name for name in side.lookup.candidates(summary) if name in side.free]
    found = {name: find_steps(tensor, side.free[name]) for name in candidates}
    return {name: steps for name, steps in found.items() if steps is not None}


def _link_equals(matching: Matching, name: str, a: _Side, b: _Side) -> None:
    """Link all the tensors that have this one's values. The copies that only one side has become ties."""
    summary = a.lookup.summaries[name]
    targets = _equals(a.free[name], summary, b)
    if not targets:
        return
    twins = [other for other in a.lookup.candidates(summary) if other in a.free and other != name]
    sources = [name, *(other for other in twins if find_steps(a.free[name], a.free[other]) is not None)]
    pairs = [(source, target) for source in sources for target in targets]
    evidence = BY_VALUES if min(len(sources), len(targets)) == 1 else BY_NAMES
    for source, target in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
        if source in a.free and target in b.free:
            steps = targets[target] if source == name else find_steps(a.free[source], b.free[target])
            if steps is not None:
                matching.add(Link((source,), (target,), steps=steps, evidence=evidence))
    for side, names in ((a, sources), (b, list(targets))):
        linked = [other for other in names if other not in side.free]
        for copy in [other for other in names if other in side.free]:
            original = next(
                (o for o in linked if find_steps(side.tensors[copy], side.tensors[o]) == []), None
            )
            if original is not None:
                tie = Link((copy,), (), "tie", text=original, evidence=BY_VALUES)
                matching.add(tie if side is a else tie.reversed())


def _find_split(name: str, whole: _Side, parts: _Side) -> Link | None:
    """Cut a tensor along one axis into tensors of the other side."""
    tensor, summary = whole.free[name], whole.lookup.summaries[name]
    slack = 2.0**-7 * max(abs(summary.least), abs(summary.greatest))
    inside = {
        part.size
        for part in (parts.lookup.summaries[other] for other in parts.free if other in parts.lookup.summaries)
        if 0 < part.size < tensor.size
        and summary.least - slack <= part.least
        and part.greatest <= summary.greatest + slack
    }
    for axis, length in enumerate(tensor.shape):
        lengths = sorted(size * length // tensor.size for size in inside if size * length % tensor.size == 0)
        if pieces := _find_pieces(name, tensor, axis, lengths, parts):
            targets, sizes = tuple(pieces), [size for size, _ in pieces.values()]
            first, steps = parts.free[targets[0]], pieces[targets[0]][1]
            is_stack = axis == 0 and set(sizes) == {1} and first.ndim < tensor.ndim
            if is_stack and (rest := find_steps(tensor[0], first)) is not None:
                # With the axis taken off first, the rule can be written with `unstack`.
                steps = [
                    *layout_steps([1, *tensor.shape[1:]], range(tensor.ndim), (), tensor.shape[1:]),
                    *rest,
                ]
            return Link((name,), targets, steps=[_split_step(axis, sizes), *steps], evidence=BY_VALUES)
    return None


def _find_pieces(
    name: str, tensor: Tensor, axis: int, lengths: list[int], parts: _Side
) -> dict[str, tuple[int, list[Step]]] | None:
    """The tensors that lie one after another along the axis, each with its length and the steps to it."""
    # A zero bias is a piece of any run of zeros, so the search may have to go back and try another length.
    attempts: list[tuple[int, dict[str, tuple[int, list[Step]]]]] = [(0, {})]
    for _ in range(_MOST_TRIALS):
        if not attempts:
            break
        start, pieces = attempts.pop()
        if start == tensor.shape[axis]:
            return pieces
        for length in (length for length in lengths if start + length <= tensor.shape[axis]):
            piece = tensor.narrow(axis, start, length)
            found = _equals(piece, Summary.of(piece), parts)
            last = next(reversed(pieces), None)
            # A rule applies the same steps to all its pieces.
            usable = [n for n in found if n not in pieces and (last is None or found[n] == pieces[last][1])]
            if usable:
                best = max(usable, key=lambda other: likeness(last or name, other))
                attempts.append((start + length, {**pieces, best: (length, found[best])}))
    return None


def _split_step(axis: int, sizes: list[int]) -> Step:
    where = axis if len(set(sizes)) == 1 else {"axis": axis, "sizes": sizes}
    return Step({"split": where}, {"concat": where})


def _link_constants(matching: Matching, a: _Side, b: _Side) -> None:
    """Zeros and ones equal many others. They follow their layer's other tensors, or else the nearest name."""
    a_layers, b_layers = a.free_by_layer(), b.free_by_layer()
    for known in [each for each in matching.links if each.action == "convert"]:
        for role in a_layers.get(layer_of(known.sources[0]), ()):
            sources = tuple(a_layers.get(layer_of(name), {}).get(role, "") for name in known.sources)
            targets = tuple(b_layers.get(layer_of(name), {}).get(role, "") for name in known.targets)
            if len(sources) == 1 and (found := _cut_vector(sources[0], targets, a, b)):
                matching.add(found)
            elif len(targets) == 1 and (found := _cut_vector(targets[0], sources, b, a)):
                matching.add(found.reversed())
    for summary in dict.fromkeys(each for each in a.lookup.summaries.values() if each.is_constant):
        sources, targets = (
            tuple(n for n in side.lookup.candidates(summary) if n in side.free) for side in (a, b)
        )
        pairs = [
            (source, target) for source in sources for target in targets if role_of(source) == role_of(target)
        ]
        for source, target in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
            if found := _cut_vector(source, (target,), a, b):
                matching.add(found._replace(evidence=BY_NAMES))


def _cut_vector(name: str, pieces: tuple[str, ...], whole: _Side, parts: _Side) -> Link | None:
    """The link from a vector to these pieces, if all are free and it holds them in turn. One piece is all of it."""
    if name not in whole.free or len(parts.free.keys() & pieces) < len(pieces):
        return None
    tensor, sizes = whole.free[name], [parts.free[piece].size for piece in pieces]
    if tensor.size != sum(sizes) or (len(pieces) > 1 and tensor.ndim != 1):
        return None
    cuts = (
        [tensor[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
        if pieces[1:]
        else [tensor]
    )
    steps, *others = (find_steps(cut, parts.free[piece]) for cut, piece in zip(cuts, pieces, strict=True))
    if steps is None or any(other != steps for other in others):
        return None
    return Link(
        (name,), pieces, steps=[_split_step(0, sizes), *steps] if others else steps, evidence=BY_VALUES
    )
