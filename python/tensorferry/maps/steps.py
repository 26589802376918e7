"""A rule's `ops`: checked when the map is loaded, and built once the sizes that they name are known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensorferry.errors import InputError, near_miss
from tensorferry.maps import operations, regrouping
from tensorferry.maps.arguments import Measure
from tensorferry.maps.operations import Operation
from tensorferry.maps.regrouping import Division, Stacking
from tensorferry.maps.sizes import Expression

_ON_EACH: dict[str, Callable[[Any, Measure], Operation]] = {
    "transpose": operations.transpose,
    "permute": operations.permute,
    "reshape": operations.reshape,
    "flatten": operations.flatten,
    "unflatten": operations.unflatten,
    "squeeze": operations.squeeze,
    "unsqueeze": operations.unsqueeze,
    "flip": operations.flip,
    "reorder": operations.reorder,
    "interleave": operations.interleave,
    "deinterleave": operations.deinterleave,
    "scale": operations.scale,
    "cast": operations.cast,
    "grow": operations.grow,
    "narrow": operations.narrow,
}
_USAGE = {
    "transpose": "`transpose`, or `transpose: [0, 2]`",
    "permute": "`permute: [2, 0, 1]`, with every axis once, `permute: [-1, -2, ...]` or `permute: [..., 1, 0]`",
    "reshape": "`reshape: [4, -1]`, or `reshape: {from: [-1], to: [4, -1]}`",
    "flatten": "`flatten: {axis: 1, first: heads}`, with the length of the `first` or the `second` axis",
    "unflatten": "`unflatten: {axis: 1, first: heads}`, with the length of the `first` or the `second` axis",
    "squeeze": "`squeeze: 1`",
    "unsqueeze": "`unsqueeze: 1`",
    "reorder": "`reorder: [1, 0, 2]`, or `reorder: {axis: 1, blocks: [1, 0, 2]}`, with every block once",
    "flip": "`flip: [2, 3]`, with no axis twice",
    "interleave": "`interleave: 0`, or `interleave: {axis: 0, groups: 32}`",
    "deinterleave": "`deinterleave: 0`, or `deinterleave: {axis: 0, groups: 32}`",
    "scale": "`scale: 0.5`",
    "cast": "`cast: float16`",
    "grow": "`grow: 1000`, or `grow: {rows: 1000, fill: 0}`",
    "narrow": "`narrow: {axis: 0, start: 0, length: 10}`",
    "concat": "`concat: 0`, or `concat: {axis: 0, sizes: [8, 2, 2], groups: 4}`",
    "split": "`split: 0`, `split: {axis: 0, parts: 2}`, or `split: {axis: 0, sizes: [8, 2, 2], groups: 4}`",
    "with_zeros": "`with_zeros`, for one tensor",
    "sum": "`sum`, for two tensors",
    "stack": "`stack: n`, or `stack: {over: n, axis: 0, count: 12}`",
    "unstack": "`unstack: n`, or `unstack: {over: n, axis: 0, count: 12}`",
}


class Steps:
    """The operations of a rule that takes `inputs` names and gives `outputs`.

    Attributes:
        size_names: The sizes that they need.
        stacks: Each `stack` and `unstack` in order, with its placeholder.
        lacks_inverse: The names of the operations that cannot be undone exactly.
    """

    def __init__(self, written: Any, inputs: int, outputs: int) -> None:
        self._entries = [
            _name_and_argument(entry) for entry in (written if isinstance(written, list) else [written])
        ]
        self._counts = inputs, outputs
        self.size_names: set[str] = set()
        self._undo = [operation.undo for operation in self._operations(self._note_names)]
        self.stacks = [
            (name, Stacking.parse(argument, self._note_names).placeholder)
            for name, argument in self._entries
            if name in ("stack", "unstack")
        ]
        self.lacks_inverse = [
            name for (name, _), undo in zip(self._entries, self._undo, strict=True) if not undo
        ]

    def inverse(self) -> Steps:
        return Steps(self._undo[::-1], *self._counts[::-1])

    def build(self, sizes: Callable[[str], int]) -> list[Operation]:
        return list(self._operations(lambda expression: expression.value(sizes)))

    def _note_names(self, expression: Expression) -> int:
        """Stands in for the real sizes while the map is checked."""
        self.size_names.update(expression.names)
        return 1

    def _operations(self, measure: Measure) -> Iterator[Operation]:
        count, outputs = self._counts
        for index, (name, argument) in enumerate(self._entries):
            try:
                if name == "concat":
                    division = Division.parse(argument, measure, count)
                    if division.parts != count:
                        raise InputError(f"concat describes {division.parts} parts, but gets {count} tensors")
                    yield regrouping.concat(division)
                    count = 1
                elif name == "split":
                    if count != 1:
                        raise InputError(f"split takes one tensor, not {count}")
                    joined_again = outputs == 1 and any(
                        later == "concat" for later, _ in self._entries[index:]
                    )
                    division = Division.parse(argument, measure, None if joined_again else outputs)
                    yield regrouping.split(division)
                    count = division.parts
                elif name in ("with_zeros", "sum"):
                    if argument is not None or count != (2 if name == "sum" else 1):
                        raise ValueError
                    yield regrouping.add() if name == "sum" else regrouping.with_zeros()
                    count = 3 - count
                elif name == "stack":
                    yield regrouping.stack(Stacking.parse(argument, measure))
                elif name == "unstack":
                    yield regrouping.unstack(Stacking.parse(argument, measure))
                else:
                    yield _ON_EACH[name](argument, measure)
            except (ValueError, OverflowError):
                raise InputError(f"write {name} as {_USAGE[name]}") from None
        if count != outputs:
            raise InputError(f"it makes {count} tensors for {outputs} names; concat joins, and split divides")


def _name_and_argument(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, dict) and len(entry) != 1:
        raise InputError("each operation is an item of its own in the list")
    name, argument = next(iter(entry.items())) if isinstance(entry, dict) else (entry, None)
    if not isinstance(name, str) or name not in _USAGE:
        raise InputError(
            f"unknown operation {name!r}{near_miss(str(name), _USAGE)}; there are {', '.join(_USAGE)}"
        )
    return name, argument
