"""The rules of a map, as they act in one direction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from tensorferry.maps.patterns import Binding, Pattern
from tensorferry.maps.sizes import Expression
from tensorferry.maps.steps import Steps
from tensorferry.tensors.tensor import Tensor

Action = Literal["convert", "drop", "ask", "merge", "copy", "warn", "refuse"]


class Conditions(NamedTuple):
    """A rule's `when`. An empty field holds for every tensor."""

    ranks: Sequence[int] = ()
    layers: Sequence[str] = ()
    equal_axes: Sequence[int] = ()
    sibling: Pattern | None = None
    sibling_axis: int | None = None
    without: Pattern | None = None

    def hold(
        self, names: Sequence[str], binding: Binding, tensors: Mapping[str, Tensor], kinds: Mapping[str, str]
    ) -> bool:
        first = tensors[names[0]]
        if (self.ranks and first.ndim not in self.ranks) or (
            self.layers and kinds.get(names[0]) not in self.layers
        ):
            return False
        if any(len({_length(tensors[name], axis) for name in names}) > 1 for axis in self.equal_axes):
            return False
        if self.without and self.without.fill(binding) in tensors:
            return False
        if self.sibling is None:
            return True
        sibling = tensors.get(self.sibling.fill(binding))
        return sibling is not None and (
            self.sibling_axis is None or sibling.shape == (_length(first, self.sibling_axis),)
        )

    def evidence(self, kind: str | None, binding: Binding) -> str:
        """Why a tensor was treated as it was, for the report."""
        if self.layers:
            return f" (its layer is {kind})"
        if self.sibling and self.sibling_axis is not None:
            return f" (axis {self.sibling_axis} fits {self.sibling.fill(binding)})"
        return ""


class Rule(NamedTuple):
    """What `action` does with the tensors that match `inputs`:

    convert  passes them through `steps`, and names the results by `outputs`
    drop     leaves the tensor out; `text` is the reason
    ask      stops; `text` tells the user what to do
    merge    leaves the tensor out if it equals the incoming one that `outputs` names
    copy     matches a finished tensor, and gives it `outputs` as a second name

    The other two stand in for a direction that does not exist: `warn` reports `text`, and `refuse`
    makes it the reason why the map cannot be reversed.
    """

    line: int
    action: Action
    inputs: Sequence[Pattern] = ()
    outputs: Sequence[Pattern] = ()
    steps: Steps = Steps([], 1, 1)
    when: Conditions = Conditions()
    layer: str | None = None
    text: str = ""
    optional: bool = True
    recalls: bool = False  # whether it is the way back of a map that remembers

    def sized(self, sizes: Callable[[str], int]) -> Rule:
        """The rule with the formulas in its patterns worked out."""
        sibling, without = (
            pattern and pattern.sized(sizes) for pattern in (self.when.sibling, self.when.without)
        )
        return self._replace(
            inputs=[pattern.sized(sizes) for pattern in self.inputs],
            outputs=[pattern.sized(sizes) for pattern in self.outputs],
            when=self.when._replace(sibling=sibling, without=without),
        )


class RuleSet(NamedTuple):
    """All that a map says.

    Attributes:
        rules: The rules in the direction of use.
        opposite: The rules in the other direction.
        keeps_unmatched: Whether a tensor that no rule matches keeps its name, or is an error.
        sizes: The sizes that the map defines, each by one or more expressions.
        size_names: Every size that it defines or uses.
        remember: The label of the notes that it leaves for its way back, if it leaves any.
    """

    rules: Sequence[Rule]
    opposite: Sequence[Rule]
    keeps_unmatched: bool
    sizes: Mapping[str, Sequence[Expression]]
    size_names: frozenset[str]
    remember: str | None = None

    @property
    def layer_kinds(self) -> list[str]:
        return sorted({kind for rule in self.rules for kind in rule.when.layers})


def _length(tensor: Tensor, axis: int) -> int | None:
    return tensor.shape[axis] if -tensor.ndim <= axis < tensor.ndim else None
