"""Drafting a map from two checkpoints: `by_value` and `by_shape` find links, and `drafting` writes them as rules."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import listing
from tensorferry.maps.matching import by_shape, by_value
from tensorferry.maps.matching.links import OPTIMIZER_STATE, Link, Matching
from tensorferry.maps.matching.names import is_counter, likeness, optimizer_pattern
from tensorferry.runtime import Progress


def find_links(a: Checkpoint, b: Checkpoint, progress: Progress | None) -> Matching:
    """Link every tensor of A and B: to its counterparts, to a question, or to nothing."""
    matching = Matching(a, b)
    by_value.link(matching, progress)
    _drop_optimizer_state(matching)
    if not matching.same_model:
        by_shape.link(matching)
    _settle_leftovers(matching)
    return matching


def _drop_optimizer_state(matching: Matching) -> None:
    """It has the shapes of the weights, and would pass for them."""
    if not any(map(optimizer_pattern, matching.whole[1])):
        for name in list(filter(optimizer_pattern, matching.a)):
            matching.add(Link((name,), (), "drop", text=OPTIMIZER_STATE))


def _settle_leftovers(matching: Matching) -> None:
    """A tensor of A is dropped only if nothing that B still lacks could be made of it."""
    lacking = {name: tensor for name, tensor in matching.b.items() if not is_counter(name)}
    for name, tensor in list(matching.a.items()):
        candidates = [other for other in lacking if lacking[other].size == tensor.size]
        if not matching.same_model and not candidates:
            candidates = [other for other in lacking if set(lacking[other].shape) & set(tensor.shape)]
        candidates.sort(key=lambda other: likeness(name, other), reverse=True)
        if candidates and not is_counter(name):
            question = f"Which tensor does it become, if any? The candidates are {listing(candidates)}"
            matching.add(Link((name,), (), "ask", text=question))
        else:
            matching.add(Link((name,), (), "drop", text="the target has no such tensor"))
    for name in list(matching.b):
        matching.add(Link((), (name,), "drop", text="the source has no such tensor"))
