"""Names with placeholders, which both match a tensor's name and spell one."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tensorferry.errors import InputError, listing
from tensorferry.maps.sizes import Expression

Binding = dict[str, str]  # the value of each placeholder

_TOKEN = re.compile(r"(\{\{|\}\})|\{(\w+)(?::([^{}]*))?\}|\{([^{}]+)\}|([^{}]+)|.", re.DOTALL)
_TYPES = {"": r"[^.]+", "int": r"[0-9]+", "any": r".*", "prefix": r"(?:.*\.)?"}
# A number that is calculated with. A leading zero could not be restored in reverse.
_NUMBER = r"0|[1-9][0-9]{0,17}"
_MOST_CHOICES = 1000


class Slot(NamedTuple):
    """A placeholder at one place in a pattern. With a `formula`, the name holds `factor * value + offset`."""

    name: str
    regex: str
    formula: Expression | None = None
    factor: int = 1
    offset: int = 0

    def __str__(self) -> str:
        return f"{{{self.formula.text if self.formula else self.name}}}"

    def spell(self, value: str) -> str:
        return str(self.factor * int(value) + self.offset) if self.formula else value

    def solve(self, text: str) -> str | None:
        """The placeholder's value for which `spell` gives this text, if there is one."""
        if self.formula is None:
            return text
        value, rest = divmod(int(text) - self.offset, self.factor)
        return None if rest or value < 0 else str(value)

    def sized(self, sizes: Callable[[str], int]) -> Slot:
        if self.formula is None:
            return self
        offset = self.formula.value(lambda name: 0 if name == self.name else sizes(name))
        factor = self.formula.value(lambda name: 1 if name == self.name else sizes(name)) - offset
        if not factor:
            raise InputError(f"{self} is the same for every {self.name}")
        return self._replace(factor=factor, offset=offset)


class Pattern:
    """`texts` are the literal parts before, between and after the `slots`."""

    def __init__(self, texts: list[str], slots: list[Slot]) -> None:
        self._texts, self.slots = texts, slots

    def sized(self, sizes: Callable[[str], int]) -> Pattern:
        """The pattern with its formulas worked out, which they must be before it is used."""
        return Pattern(self._texts, [slot.sized(sizes) for slot in self.slots])

    def matches(self, candidates: Iterable[str]) -> list[tuple[str, Binding]]:
        # Most names fail on the literal ends, and then no regular expression is ever compiled.
        start, end = self._texts[0], self._texts[-1]
        likely = [name for name in candidates if name.endswith(end) and name.startswith(start)]
        if not (self.slots and likely):
            return [(name, {}) for name in likely if name == start]
        found = filter(None, map(self._regex.fullmatch, likely))
        return [(match.string, binding) for match in found if (binding := self._bind(match.groups()))]

    def fill(self, binding: Binding) -> str:
        return self._joined([slot.spell(binding[slot.name]) for slot in self.slots])

    def check_numbers(self, binding: Binding) -> None:
        for slot in self.slots:
            if slot.formula and int(number := slot.spell(binding[slot.name])) < 0:
                raise InputError(f"{slot} would be {number}; give this tensor a rule of its own, further up")

    @property
    def stem(self) -> tuple[str, ...]:
        """All that precedes the last literal part. The rules for one kind of numbered layer share it."""
        return (*self._texts[:-1], *map(str, self.slots))

    def __str__(self) -> str:
        return self._joined([str(slot) for slot in self.slots])

    def _joined(self, values: Sequence[str]) -> str:
        pairs = zip(values, self._texts[1:], strict=True)
        return self._texts[0] + "".join([value + text for value, text in pairs])

    @cached_property
    def _distinct_slots(self) -> list[Slot]:
        return list(dict.fromkeys(self.slots))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        parts = [re.escape(self._texts[0])]
        groups: dict[Slot, int] = {}
        for slot, text in zip(self.slots, self._texts[1:], strict=True):
            parts += [f"(?:\\{groups[slot]})" if slot in groups else f"({slot.regex})", re.escape(text)]
            groups.setdefault(slot, len(groups) + 1)
        return re.compile("".join(parts), re.DOTALL)

    def _bind(self, texts: Sequence[str]) -> Binding | None:
        binding: Binding = {}
        for slot, text in zip(self._distinct_slots, texts, strict=True):
            value = slot.solve(text)
            if value is None or binding.setdefault(slot.name, value) != value:
                return None
        return binding


class Scope:
    """The placeholders of one rule. A type or a list of choices is given once, and holds throughout.

    Args:
        patterns: Every pattern of the rule, as written.
        stacked: The placeholders that the rule stacks or unstacks over.

    Attributes:
        formulas: For each formula as written, such as "n+1", its placeholder and its parsed form.
    """

    def __init__(self, patterns: Iterable[str], stacked: Collection[str]) -> None:
        self._types: dict[str, str] = {}
        self._choices: dict[str, list[str]] = {}
        self._tokens = {pattern: _TOKEN.findall(pattern) for pattern in patterns}
        written = []
        for pattern, tokens in self._tokens.items():
            for brace, name, kind, formula, text in tokens:
                if name:
                    self._declare(name, kind)
                elif formula:
                    written.append(formula)
                elif not (brace or text):
                    raise InputError(f"{pattern!r} has a stray brace; write {{name}}, or {{{{ for a real one")
        parsed = {text: Expression(text.removesuffix(":int")) for text in written}
        # The other names in a formula are sizes.
        placeholders = {*self._types, *(each.names[0] for each in parsed.values() if len(each.names) == 1)}
        self.formulas = {text: (_placeholder_of(each, placeholders), each) for text, each in parsed.items()}
        self._numbers = {*stacked, *(name for name, _ in self.formulas.values())}
        if wrong := sorted(name for name in self._numbers if self._types.get(name, "") not in ("", "int")):
            raise InputError(f"{{{wrong[0]}}} is counted with, so its type must be int")

    def _declare(self, name: str, kind: str) -> None:
        if "|" in kind:
            if len(self._choices.setdefault(name, kind.split("|"))) != kind.count("|") + 1:
                raise InputError(f"the lists of choices for {{{name}}} differ in length")
            kind = "choices"
        elif kind not in _TYPES:
            types = listing(filter(None, _TYPES))
            raise InputError(f"{{{name}}} has the unknown type {kind!r}; use {types} or choices like a|b")
        if kind and self._types.get(name) not in (None, "", kind):
            raise InputError(f"{{{name}}} is given two different types")
        self._types[name] = kind or self._types.get(name, "")

    def names(self, patterns: Iterable[str]) -> set[str]:
        """The placeholders in these patterns."""
        tokens = [token for pattern in patterns for token in self._tokens[pattern]]
        return {name or self.formulas[formula][0] for _, name, _, formula, _ in tokens if name or formula}

    def variants(self) -> Iterator[dict[str, Pattern]]:
        """Every pattern, once for each combination of choices."""
        if math.prod(map(len, self._choices.values())) > _MOST_CHOICES:
            raise InputError(f"its choices make more than {_MOST_CHOICES} combinations")
        for positions in itertools.product(*(range(len(options)) for options in self._choices.values())):
            chosen = dict(zip(self._choices, positions, strict=True))
            yield {pattern: self._pattern(pattern, chosen) for pattern in self._tokens}

    def _pattern(self, pattern: str, chosen: Mapping[str, int]) -> Pattern:
        texts, slots = [""], []
        for brace, name, kind, written, text in self._tokens[pattern]:
            if name in chosen:
                texts[-1] += (kind.split("|") if kind else self._choices[name])[chosen[name]]
            elif name or written:
                name, formula = self.formulas[written] if written else (name, None)
                slots.append(
                    Slot(name, _NUMBER if name in self._numbers else _TYPES[self._types[name]], formula)
                )
                texts.append("")
            else:
                texts[-1] += brace[:1] + text
        return Pattern(texts, slots)


def _placeholder_of(formula: Expression, placeholders: Collection[str]) -> str:
    names = [name for name in formula.names if name in placeholders]
    if len(names) != 1 or not formula.is_linear_in(names[0]):
        raise InputError(
            f"{{{formula.text}}} could not be reversed: a formula has one of the rule's placeholders, once, "
            "and only adds to it, subtracts or multiplies"
        )
    return names[0]
