"""Applying rules to a checkpoint: every tensor is accounted for, and every problem is reported at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from tensorferry.checkpoint import Checkpoint, Part, derive, description
from tensorferry.checkpoint.tree import plain_paths
from tensorferry.errors import InputError, UsageError, about, listing, near_miss, problem_list
from tensorferry.maps.memory import Note, split_note, with_note
from tensorferry.maps.operations import Operation, Position
from tensorferry.maps.patterns import Binding
from tensorferry.maps.rules import Rule, RuleSet
from tensorferry.maps.sizes import Sizes
from tensorferry.tensors.tensor import same_values

_MOST_PROBLEMS = 1000
_MOST_HINTS = 40  # Near misses are slow to find.


class _Match(NamedTuple):
    """The tensors that a rule took for one value of its placeholders."""

    names: list[str]
    binding: Binding
    order: int  # the place of the first of them in the checkpoint


class _Result(NamedTuple):
    part: Part
    inputs: Sequence[str]
    order: int


class Application:
    """One use of a map. Rules are tried from the top, and a tensor belongs to the first that fits it."""

    def __init__(
        self, name: str, rules: RuleSet, checkpoint: Checkpoint, layers: Mapping[str, str], sizes: Sizes
    ) -> None:
        self._name, self._rule_set, self._sizes = name, rules, sizes
        self._rules = [self._sized(rule) for rule in rules.rules]
        self._before = description.retie(checkpoint).replace()
        self._tensors = dict(self._before)
        noted = {name: split_note(layer) for name, layer in self._before.layers.items()}
        self._notes = {name: note for name, (_, note) in noted.items() if note}
        self._kinds = {name: kind for name, (kind, _) in noted.items() if kind} | self._given_kinds(layers)
        self._waiting = {name: order for order, name in enumerate(self._tensors)}
        self._results: dict[str, _Result] = {}
        self._dropped: dict[str, str] = {}
        self._questions: dict[str, list[str]] = {}
        self._problems: list[str] = []
        self._seen: list[tuple[Rule, list[Binding]]] = []  # what each required rule met

    def run(self) -> Checkpoint:
        for rule in self._rules:
            if rule.action == "convert":
                self._convert_all(rule, self._take_matches(rule))
            elif rule.action in ("drop", "ask", "merge"):
                for match in self._take_matches(rule):
                    self._set_aside(rule, match)
        if self._rule_set.keeps_unmatched:
            self._keep_unmatched()
        for rule in self._rules:
            if rule.action == "copy":
                self._copy(rule)
            elif rule.action == "warn":
                self._before.warn(f"{self._name}, line {rule.line}: {rule.text}")
        self._raise_problems()
        return self._checkpoint()

    def _sized(self, rule: Rule) -> Rule:
        with about(f"{self._name}, line {rule.line}"):
            return rule.sized(self._sizes)

    def _given_kinds(self, layers: Mapping[str, str]) -> dict[str, str]:
        known, kinds = self._rule_set.layer_kinds, {}
        for glob, kind in layers.items():
            if kind not in known:
                hint = near_miss(kind, known) or (f"; it knows {', '.join(known)}" if known else "")
                raise UsageError(f"--layer: the map {self._name} has no rule for the kind {kind!r}{hint}")
            matches = [name for name in self._tensors if name == glob or fnmatchcase(name, glob)]
            if not matches:
                self._before.warn(f"--layer {glob!r} matches no tensor")
            kinds.update(dict.fromkeys(matches, kind))
        return kinds

    def _take_matches(self, rule: Rule) -> list[_Match]:
        """Take the tensors that fit a rule from those that are waiting."""
        seen, taken = [], []
        for pattern in rule.inputs[:1] if rule.optional else rule.inputs:
            for name, binding in pattern.matches(self._waiting):
                names = [name if other is pattern else other.fill(binding) for other in rule.inputs]
                if not all(other in self._waiting for other in names):
                    seen.append(binding)
                elif (recalled := self._recall(rule, names[0])) is not None and self._fits(
                    rule, names, binding
                ):
                    seen.append(binding)
                    order = min(self._waiting.pop(name) for name in set(names))
                    taken.append(_Match(names, recalled | binding, order))
        if not rule.optional:
            self._seen.append((rule, seen))
        return taken

    def _own_note(self, name: str) -> Note | None:
        note = self._notes.get(name)
        return note if note and note.by == self._rule_set.remember else None

    def _recall(self, rule: Rule, name: str) -> Binding | None:
        """Values for the placeholders that a target forgot, or None if another rule's source is remembered."""
        if not rule.recalls:
            return {}
        if note := self._own_note(name):
            return next((binding for _, binding in rule.outputs[0].matches([note.name])), None)
        return {slot.name: "0" if slot.formula else "" for pattern in rule.outputs for slot in pattern.slots}

    def _fits(self, rule: Rule, names: list[str], binding: Binding) -> bool:
        if rule.action == "merge":
            original = rule.outputs[0].fill(binding)
            if original == names[0] or original not in self._tensors:
                return False
        return rule.when.hold(names, binding, self._tensors, self._kinds)

    def _convert_all(self, rule: Rule, matches: list[_Match]) -> None:
        """Matches that differ only in the placeholders that the rule stacks over are converted together."""
        stacked = {name for operation, name in rule.steps.stacks if operation == "stack"}
        groups: dict[frozenset[tuple[str, str]], dict[Position, _Match]] = {}
        for match in matches:
            shared = frozenset(item for item in match.binding.items() if item[0] not in stacked)
            position = frozenset(
                (name, int(value)) for name, value in match.binding.items() if name in stacked
            )
            groups.setdefault(shared, {})[position] = match
        built: dict[tuple[tuple[str, int], ...], list[Operation]] = {}
        for group in groups.values():
            note = self._own_note(next(iter(group.values())).names[0]) if rule.recalls else None
            remembered = tuple(note.sizes.items()) if note else ()
            try:
                if remembered not in built:
                    built[remembered] = rule.steps.build(partial(self._size, dict(remembered)))
            except InputError as error:
                self._problems.append(f"line {rule.line}: {error}")
                return
            try:
                self._convert(rule, built[remembered], group)
            except InputError as error:
                self._note_failure(rule, [name for match in group.values() for name in match.names], error)

    def _size(self, remembered: Mapping[str, int], name: str) -> int:
        return remembered[name] if name in remembered else self._sizes(name)

    def _convert(self, rule: Rule, operations: list[Operation], group: dict[Position, _Match]) -> None:
        work = {position: [self._tensors[name] for name in match.names] for position, match in group.items()}
        lengths: dict[str, int] = {}
        for operation in operations:
            lengths |= operation.lengths(next(iter(work.values()))[0])
            work = operation.apply(work)
        matches = [group[position] for position in sorted(group, key=sorted)]
        first, order = matches[0], min(match.order for match in matches)
        kind = self._kinds.get(first.names[0])
        text = ", ".join([operation.text for operation in operations])
        text += rule.when.evidence(kind, first.binding) if text else ""
        layer = with_note(rule.layer or kind, self._next_note(rule, first.names[0], lengths))
        mixes_names = any(operation.mixes_names for operation in operations)
        for index, pattern in enumerate(rule.outputs):
            inputs = [name for m in matches for name in (m.names if mixes_names else [m.names[index]])]
            source, *others = (Part.of(self._before, name) for name in inputs)
            for position, tensors in work.items():
                binding = first.binding | {name: str(value) for name, value in position}
                pattern.check_numbers(binding)
                part = source.then(tensors[index], text, *others)._replace(layer=layer)
                self._add(pattern.fill(binding), _Result(part, inputs, order))

    def _next_note(self, rule: Rule, source: str, lengths: Mapping[str, int]) -> Note | None:
        """A map that remembers writes a note, its way back uses that up, and other maps pass it on."""
        label = self._rule_set.remember
        if label is None:
            return self._notes.get(source)
        return None if rule.recalls else Note(label, source, lengths)

    def _set_aside(self, rule: Rule, match: _Match) -> None:
        (name,) = match.names
        if rule.action == "drop":
            self._dropped[name] = rule.text
        elif rule.action == "ask":
            self._questions.setdefault(rule.text, []).append(name)
        else:
            try:
                self._merge(name, rule.outputs[0].fill(match.binding))
            except InputError as error:
                self._note_failure(rule, [name], error)

    def _merge(self, name: str, original: str) -> None:
        first, second = self._tensors[name], self._tensors[original]
        if first.dtype != second.dtype or not same_values(first, second):
            raise InputError(f"it should be a copy of {original!r}, but they differ")
        self._dropped[name] = "a copy of another tensor"

    def _note_failure(self, rule: Rule, names: list[str], error: InputError) -> None:
        shown = ", ".join(f"{name!r} {list(self._tensors[name].shape)}" for name in names[:4])
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        self._problems.append(f"line {rule.line} fails on {shown}{more}: {error}")

    def _keep_unmatched(self) -> None:
        kept, self._waiting = self._waiting, {}
        for name, order in kept.items():
            layer = with_note(self._kinds.get(name), self._notes.get(name))
            self._add(name, _Result(Part.of(self._before, name)._replace(layer=layer), [name], order))
        for rule in self._rule_set.opposite:
            if rule.action == "convert" and not any(rule.when):
                taken = [name for pattern in self._sized(rule).inputs for name, _ in pattern.matches(kept)]
                if taken:
                    self._before.warn(
                        f"{self._name}: no rule matched {listing(taken)}, but line {rule.line} would in reverse"
                    )

    def _copy(self, rule: Rule) -> None:
        tensors = {name: result.part.tensor for name, result in self._results.items()}
        kinds = {name: split_note(result.part.layer or "")[0] for name, result in self._results.items()}
        for name, binding in rule.inputs[0].matches(tensors):
            if rule.when.hold([name], binding, tensors, kinds):
                self._add(
                    rule.outputs[0].fill(binding), self._results[name]._replace(order=len(self._tensors))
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
            if first.slots and not any(rule.when):
                last = first.slots[-1].name
                layers = numbered.setdefault(first.stem, {})
                layers.update({str(binding): binding for binding in seen if binding[last].isdecimal()})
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
        problems += dict.fromkeys(self._problems)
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
            subject = self._before.provenance.inputs.name or "the checkpoint"
            raise problem_list(f"the map {self._name} does not fit {subject}", problems, _MOST_PROBLEMS)

    def _checkpoint(self) -> Checkpoint:
        before = self._before
        results = sorted(self._results.items(), key=lambda item: item[1].order)
        after = derive(
            before, {name: result.part for name, result in results}, dropped=self._dropped, network=None
        )
        after.metadata.pop("format", None)
        if before.network:
            after.warn("a map does not carry the network's description along; the way back needs --like")
        if lost := plain_paths(before.tree):
            after.warn(f"a map keeps only tensors, so these values are left out: {listing(lost)}")
        return after
