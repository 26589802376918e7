"""A rule as it acts in one direction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tensorferry.maps.operations import Operation
from tensorferry.maps.patterns import Binding, Pattern
from tensorferry.tensor import Tensor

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

    convert  passes them through `operations`, and names the results by `outputs`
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
    operations: Sequence[Operation] = ()
    when: Conditions = Conditions()
    layer: str | None = None
    text: str = ""
    optional: bool = True


def _length(tensor: Tensor, axis: int) -> int | None:
    return tensor.shape[axis] if -tensor.ndim <= axis < tensor.ndim else None
