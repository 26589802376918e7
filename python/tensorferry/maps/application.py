"""Applying rules to a checkpoint: every tensor is accounted for, and every problem is reported at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tensorferry import document
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, listing, near_miss, problem_list
from tensorferry.maps.patterns import Binding
from tensorferry.maps.rules import Rule
from tensorferry.tensor import Tensor, same_values
from tensorferry.tree import plain_paths

_MOST_PROBLEMS = 1000
_MOST_HINTS = 40  # Near misses are slow to find.


class _Result(NamedTuple):
    position: int
    tensor: Tensor
    inputs: Sequence[str]
    operations: str
    layer: str | None


class Application:
    """Rules are tried from the top, and a tensor belongs to the first that fits it."""

    def __init__(
        self, name: str, rules: Sequence[Rule], checkpoint: Checkpoint, layers: Mapping[str, str]
    ) -> None:
        self._name, self._rules = name, rules
        self._before = document.retie(checkpoint).replace()
        self._tensors = dict(self._before)
        self._kinds = self._before.layers | self._given_kinds(layers)
        self._waiting = {name: position for position, name in enumerate(self._tensors)}
        self._results: dict[str, _Result] = {}
        self._dropped: dict[str, str] = {}
        self._questions: dict[str, list[str]] = {}
        self._problems: list[str] = []
        self._seen: list[tuple[Rule, list[Binding]]] = []  # what each required rule met

    def run(self) -> Checkpoint:
        for rule in self._rules:
            if rule.action in ("convert", "drop", "ask", "merge"):
                self._match(rule)
        for rule in self._rules:
            if rule.action == "copy":
                self._copy(rule)
            elif rule.action == "warn":
                self._before.warn(f"{self._name}, line {rule.line}: {rule.text}")
        self._raise_problems()
        return self._checkpoint()

    def _given_kinds(self, layers: Mapping[str, str]) -> dict[str, str]:
        known = sorted({kind for rule in self._rules for kind in rule.when.layers})
        kinds = {}
        for glob, kind in layers.items():
            if kind not in known:
                hint = near_miss(kind, known) or (f"; it knows {', '.join(known)}" if known else "")
                raise UsageError(f"--layer: the map {self._name} has no rule for the kind {kind!r}{hint}")
            matches = [name for name in self._tensors if name == glob or fnmatchcase(name, glob)]
            if not matches:
                self._before.warn(f"--layer {glob!r} matches no tensor")
            kinds.update(dict.fromkeys(matches, kind))
        return kinds

    def _match(self, rule: Rule) -> None:
        seen = []
        for pattern in rule.inputs[:1] if rule.optional else rule.inputs:
            for name, binding in pattern.matches(self._waiting):
                names = [name if other is pattern else other.fill(binding) for other in rule.inputs]
                if not all(other in self._waiting for other in names):
                    seen.append(binding)
                elif self._fits(rule, names, binding):
                    seen.append(binding)
                    self._take(rule, names, binding)
        if not rule.optional:
            self._seen.append((rule, seen))

    def _fits(self, rule: Rule, names: list[str], binding: Binding) -> bool:
        if rule.action == "merge":
            original = rule.outputs[0].fill(binding)
            if original == names[0] or original not in self._tensors:
                return False
        return rule.when.hold(names, binding, self._tensors, self._kinds)

    def _take(self, rule: Rule, names: list[str], binding: Binding) -> None:
        position = min(self._waiting.pop(name) for name in set(names))
        try:
            if rule.action == "convert":
                self._convert(rule, names, binding, position)
            elif rule.action == "merge":
                self._merge(names[0], rule.outputs[0].fill(binding))
            elif rule.action == "drop":
                self._dropped[names[0]] = rule.text
            else:
                self._questions.setdefault(rule.text, []).append(names[0])
        except InputError as error:
            shown = ", ".join(f"{name!r} {list(self._tensors[name].shape)}" for name in names)
            self._problems.append(f"line {rule.line} fails on {shown}: {error}")

    def _convert(self, rule: Rule, names: list[str], binding: Binding, position: int) -> None:
        tensors = [self._tensors[name] for name in names]
        for operation in rule.operations:
            tensors = operation.apply(tensors)
        kind = self._kinds.get(names[0])
        text = ", ".join([operation.text for operation in rule.operations])
        text += rule.when.evidence(kind, binding) if text else ""
        one_each = len(names) == len(tensors) and not any(step.regroups for step in rule.operations)
        for index, (pattern, tensor) in enumerate(zip(rule.outputs, tensors, strict=True)):
            inputs = names[index : index + 1] if one_each else names
            self._add(pattern.fill(binding), _Result(position, tensor, inputs, text, rule.layer or kind))

    def _merge(self, name: str, original: str) -> None:
        first, second = self._tensors[name], self._tensors[original]
        if first.dtype != second.dtype or not same_values(first, second):
            raise InputError(f"it should be a copy of {original!r}, but they differ")
        self._dropped[name] = "a copy of another tensor"

    def _copy(self, rule: Rule) -> None:
        tensors = {name: result.tensor for name, result in self._results.items()}
        kinds = {name: result.layer for name, result in self._results.items() if result.layer}
        for name, binding in rule.inputs[0].matches(tensors):
            if rule.when.hold([name], binding, tensors, kinds):
                self._add(
                    rule.outputs[0].fill(binding), self._results[name]._replace(position=len(self._tensors))
                )

    def _add(self, name: str, result: _Result) -> None:
        if (first := self._results.setdefault(name, result)) is not result:
            self._problems.append(
                f"collision: {listing(first.inputs)} and {listing(result.inputs)} both become {name!r}"
            )

    def _missing(self) -> Iterator[tuple[str, Rule]]:
        """A required rule must match, and must do so in each numbered layer that its neighbours matched."""
        numbered: dict[tuple[str, ...], dict[str, Binding]] = {}
        for rule, seen in self._seen:
            first = rule.inputs[0]
            if first.names and not any(rule.when):
                layers = numbered.setdefault(first.stem, {})
                layers.update(
                    {str(binding): binding for binding in seen if binding[first.names[-1]].isdigit()}
                )
        for rule, seen in self._seen:
            layers = {} if any(rule.when) else numbered.get(rule.inputs[0].stem, {})
            expected = [*seen, *layers.values()]
            for pattern in rule.inputs:
                names = dict.fromkeys([pattern.fill(binding) for binding in expected])
                absent = [name for name in names if name not in self._tensors]
                yield from ((name, rule) for name in (absent if expected else [str(pattern)]))

    def _raise_problems(self) -> None:
        missing, unmatched = list(self._missing()), list(self._waiting)
        problems = [
            f"undecided: {listing(names, _MOST_HINTS)}: {question}"
            for question, names in self._questions.items()
        ]
        problems += self._problems
        for index, (name, rule) in enumerate(missing):
            hint = near_miss(name, unmatched[:500]) if index < _MOST_HINTS else ""
            problems.append(f"missing: {name!r}, which line {rule.line} requires{hint}")
        if unmatched:
            patterns = [str(pattern) for rule in self._rules for pattern in rule.inputs]
            wanted = [name for name, _ in missing[:500]]
            for index, name in enumerate(unmatched):
                hint = near_miss(name, wanted) or near_miss(name, patterns) if index < _MOST_HINTS else ""
                problems.append(f"unmatched: {name!r}{hint}")
        if problems:
            subject = self._before._inputs.name or "the checkpoint"
            raise problem_list(f"the map {self._name} does not fit {subject}", problems, _MOST_PROBLEMS)

    def _origin(self, names: Sequence[str], operations: str = "") -> tuple[tuple[str, ...], str]:
        """In terms of the file's own names, which an earlier step may have changed."""
        if not self._before.origins:
            return tuple(names), operations
        earlier = [self._before._origin(name) for name in names]
        steps = dict.fromkeys([text for _, text in earlier if text])
        sources = dict.fromkeys([source for sources, _ in earlier for source in sources])
        return tuple(sources), ", ".join([*steps, operations] if operations else steps)

    def _checkpoint(self) -> Checkpoint:
        before = self._before
        results = sorted(self._results.items(), key=lambda item: item[1].position)
        after = before.replace(
            tree={name: result.tensor for name, result in results},
            origins={name: self._origin(result.inputs, result.operations) for name, result in results},
            layers={name: result.layer for name, result in results if result.layer},
            metadata={key: value for key, value in before.metadata.items() if key != "format"},
            network=None,
        )
        for name, reason in self._dropped.items():
            after.dropped.update(dict.fromkeys(self._origin([name])[0], reason))
        if before.network:
            after.warn("a map does not carry the network's description along; the way back needs --like")
        if lost := plain_paths(before.tree):
            after.warn(f"a map keeps only tensors, so these values are left out: {listing(lost)}")
        return after
