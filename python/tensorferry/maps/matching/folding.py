"""Folding links that differ only in layer numbers, or only in their last word, into rules with patterns."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorferry.maps.matching.links import OPTIMIZER_STATE, Link, Step
from tensorferry.maps.matching.names import NUMBER, kind_of, numbers_of, optimizer_pattern, split_field
from tensorferry.tensors.tensor import Tensor

_PLACEHOLDERS = "nmkjihgf"


class Rule(NamedTuple):
    """A link whose names are patterns, and the `links` that it stands for."""

    pattern: Link
    links: Sequence[Link]
    optional: bool = False


def fold(links: Sequence[Link], sources: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> list[Rule]:
    """As few rules as give exactly these links between these tensors."""
    groups: dict[Hashable, list[Link]] = {}
    states: dict[str, list[Link]] = {}
    for link in links:
        if link.text == OPTIMIZER_STATE and (pattern := optimizer_pattern(link.sources[0])):
            states.setdefault(pattern, []).append(link)
            continue
        text = kind_of(link.text) if link.action == "tie" else link.text
        kinds = tuple(map(kind_of, link.sources)), tuple(map(kind_of, link.targets))
        ranks = tuple(sources[name].ndim for name in link.sources)  # A rule is for one kind of layer.
        groups.setdefault((kinds, ranks, link.action, repr(link.steps), text), []).append(link)
    namesakes: tuple[dict[Hashable, list[str]], ...] = ({}, {})
    for side, names in zip(namesakes, (sources, targets), strict=True):
        for name in names:
            side.setdefault(kind_of(name), []).append(name)
    rules = [rule for group in groups.values() for rule in _fold_numbers(group, namesakes)]
    rules = _fold_fields(_mark_optional([_as_stack(rule) for rule in rules]))
    return rules + [Rule(group[0]._replace(sources=(pattern,)), group) for pattern, group in states.items()]


def _names(link: Link) -> list[str]:
    return [*link.sources, *link.targets, *([link.text] if link.action == "tie" else [])]


def _fold_numbers(group: list[Link], namesakes: Sequence[dict[Hashable, list[str]]]) -> list[Rule]:
    """One rule for the group if there is one, or else the fewest that come of holding one number fixed."""
    if pattern := _common_pattern(group, namesakes):
        return [Rule(pattern, group)]
    rows = [numbers_of(_names(link)[0]) for link in group]
    attempts = []
    for column in zip(*rows, strict=True):
        parts: dict[int, list[Link]] = {}
        for number, link in zip(column, group, strict=True):
            parts.setdefault(number, []).append(link)
        if len(parts) > 1:
            attempts.append([rule for part in parts.values() for rule in _fold_numbers(part, namesakes)])
    return min(attempts, key=len)


def _common_pattern(group: list[Link], namesakes: Sequence[dict[Hashable, list[str]]]) -> Link | None:
    """Patterns that spell the names of each link in the group, and match no other name."""
    first, variables, patterns = group[0], list[Sequence[int]](), []
    for place, names in enumerate(zip(*map(_names, group), strict=True)):
        slots, used = [], set()
        for column in zip(*map(numbers_of, names), strict=True):
            if len(set(column)) == 1:
                slots.append(str(column[0]))
                continue
            offsets = [{x - y for x, y in zip(column, variable, strict=True)} for variable in variables]
            index = next((i for i, offset in enumerate(offsets) if len(offset) == 1), len(variables))
            if index < len(variables):
                offset = offsets[index].pop()
                slots.append(f"{{{_PLACEHOLDERS[index]}{f'{offset:+}' if offset else ''}}}")
            elif place == 0 and index < len(_PLACEHOLDERS):
                variables.append(column)
                slots.append(f"{{{_PLACEHOLDERS[index]}:int}}")
            else:
                return None
            used.add(index)
        is_tied_to = place == len(first.sources) + len(first.targets)
        texts = kind_of(names[0])
        # Each name must give every placeholder, or the rule could not be reversed.
        if not is_tied_to and (
            len(used) < len(variables)
            or (used and _count_matches(slots, namesakes[place >= len(first.sources)][texts]) > len(group))
        ):
            return None
        patterns.append("".join(_escape(text) + slot for text, slot in zip(texts, [*slots, ""], strict=True)))
    count = len(first.sources)
    return first._replace(
        sources=tuple(patterns[:count]),
        targets=tuple(patterns[count : count + len(first.targets)]),
        text=patterns[-1] if first.action == "tie" else first.text,
    )


def _count_matches(slots: list[str], names: Iterable[str]) -> int:
    fixed = [(place, int(slot)) for place, slot in enumerate(slots) if slot.isdigit()]
    return sum(all(numbers[place] == value for place, value in fixed) for numbers in map(numbers_of, names))


def _escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _as_stack(rule: Rule) -> Rule:
    """Write a split into slices whose names count from 0, such as experts, as `unstack`."""
    forwards = len(rule.pattern.targets) > 1
    link = rule.pattern if forwards else rule.pattern.reversed()
    if len(link.targets) < 3 or len(link.steps) < 2 or link.steps[0].forward != {"split": 0}:
        return rule
    reshape = link.steps[1].forward.get("reshape") if isinstance(link.steps[1].forward, dict) else None
    if not reshape or reshape["from"] != [1, *reshape["to"]]:
        return rule
    for match in NUMBER.finditer(link.targets[0]):
        before, after = link.targets[0][: match.start()], link.targets[0][match.end() :]
        if list(link.targets) == [f"{before}{i}{after}" for i in range(len(link.targets))]:
            steps = [Step({"unstack": "e"}, {"stack": "e"}), *link.steps[2:]]
            link = link._replace(targets=(f"{before}{{e:int}}{after}",), steps=steps)
            return rule._replace(pattern=link if forwards else link.reversed())
    return rule


def _mark_optional(rules: list[Rule]) -> list[Rule]:
    """A required rule must match in every layer that its neighbours do. Those that do not are optional."""

    def layers(rule: Rule) -> Iterable[tuple[Hashable, set[tuple[int, ...]]]]:
        for side in (0, 1):
            patterns = (rule.pattern.sources, rule.pattern.targets)[side]
            if patterns and "}" in patterns[0]:
                stem = patterns[0].replace(":int", "").rpartition("}")[0]
                count = len(numbers_of(re.sub(r"\{[a-z][^{}]*", "0", stem)))
                names = (name for link in rule.links for name in (link.sources, link.targets)[side])
                yield (side, stem), {tuple(numbers_of(name)[:count]) for name in names}

    seen: dict[Hashable, set[tuple[int, ...]]] = {}
    for rule in rules:
        for stem, numbers in layers(rule):
            seen.setdefault(stem, set()).update(numbers)
    return [
        rule._replace(optional=any(numbers != seen[stem] for stem, numbers in layers(rule))) for rule in rules
    ]


def _fold_fields(rules: list[Rule]) -> list[Rule]:
    """Join the rules for one layer's weight, bias and statistics, where they do the same, by a list of choices."""
    groups: dict[Hashable, list[Rule]] = {}
    for rule in rules:
        names = [*rule.pattern.sources, *rule.pattern.targets]
        layers = tuple(split_field(name)[0] for name in names)
        can_join = rule.pattern.action != "tie" and all(split_field(name)[1] for name in names)
        rest = (
            repr(rule.pattern._replace(sources=(), targets=(), evidence="")),
            len(rule.pattern.sources),
            rule.optional,
        )
        groups.setdefault((layers, rest) if can_join else id(rule), []).append(rule)
    return [_joined(group) if len(group) > 1 else group[0] for group in groups.values()]


def _joined(group: list[Rule]) -> Rule:
    patterns: list[str] = []
    declared = None
    for names in zip(*([*rule.pattern.sources, *rule.pattern.targets] for rule in group), strict=True):
        layer, fields = split_field(names[0])[0], [split_field(name)[1] for name in names]
        separator = fields[0][0] if all(field[0] == fields[0][0] in "./_" for field in fields) else ""
        choices = "|".join(field.removeprefix(separator) for field in fields)
        patterns.append(layer + separator + ("{field}" if choices == declared else f"{{field:{choices}}}"))
        declared = declared or choices
    first = group[0].pattern
    pattern = first._replace(
        sources=tuple(patterns[: len(first.sources)]), targets=tuple(patterns[len(first.sources) :])
    )
    return Rule(pattern, [link for rule in group for link in rule.links], group[0].optional)
