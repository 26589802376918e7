"""What is known so far about which tensors of A become which of B."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tensorferry.tensors.tensor import Tensor

OPTIMIZER_STATE = "the optimizer's state"  # a reason for a drop


class Step(NamedTuple):
    """An operation and its inverse, each as a map spells it."""

    forward: Any
    backward: Any


class Link(NamedTuple):
    """One rule of the map, for one set of names.

    Attributes:
        sources: Names in A.
        targets: Names in B.
        action: The rule's kind. For all but "convert", `text` is its value.
        steps: What turns the sources into the targets.
        text: The question, the reason for a drop, or the name that it is tied to.
        evidence: What the link rests on, such as "values" or "order".
    """

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    action: Literal["convert", "tie", "ask", "drop"] = "convert"
    steps: Sequence[Step] = ()
    text: str = ""
    evidence: str = ""

    def reversed(self) -> Link:
        """The same link from B to A."""
        return self._replace(sources=self.targets, targets=self.sources, steps=undo(self.steps))


class Matching:
    """The links found so far. `a` and `b` hold the tensors that are in none yet.

    Attributes:
        whole: All the tensors of A, and all of B.
        same_model: Whether most of B's values were found in A.
        tolerance: The absolute and relative difference that casts between the two account for.
    """

    def __init__(self, a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> None:
        self.whole = a, b
        self.a, self.b = dict(a), dict(b)
        self.links: list[Link] = []
        self.same_model = False
        self.tolerance = (0.0, 0.0)

    def add(self, link: Link) -> None:
        self.links.append(link)
        for name in link.sources:
            del self.a[name]
        for name in link.targets:
            del self.b[name]


def undo(steps: Sequence[Step]) -> list[Step]:
    return [Step(step.backward, step.forward) for step in reversed(steps)]


def layout_steps(
    shape: Sequence[int], order: Sequence[int], flips: Sequence[int], wanted: Sequence[int]
) -> list[Step]:
    """The steps that put the axes of `shape` in this order, flip some of them, and reshape to `wanted`."""
    steps, permuted = [], [shape[axis] for axis in order]
    if list(order) == [1, 0]:
        steps.append(Step("transpose", "transpose"))
    elif list(order) != sorted(order):
        back = [list(order).index(axis) for axis in range(len(order))]
        steps.append(Step({"permute": list(order)}, {"permute": back}))
    if flips:
        steps.append(Step({"flip": list(flips)}, {"flip": list(flips)}))
    if permuted != list(wanted):
        before, after = _with_free_length(permuted, list(wanted))
        steps.append(
            Step({"reshape": {"from": before, "to": after}}, {"reshape": {"from": after, "to": before}})
        )
    return steps


def _with_free_length(before: list[int], after: list[int]) -> tuple[list[int], list[int]]:
    """Spell the one long axis of a vector as -1, so that layers of different widths share a rule."""
    if [sum(size > 1 for size in shape) for shape in (before, after)] != [1, 1] or 0 in before:
        return before, after
    return [-1 if size > 1 else 1 for size in before], [-1 if size > 1 else 1 for size in after]
