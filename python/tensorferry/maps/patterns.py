"""Names with placeholders, which both match a tensor's name and spell one."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from tensorferry.errors import InputError, listing

Binding = dict[str, str]

_TOKEN = re.compile(r"(\{\{|\}\})|\{(\w+)(?::([^{}]*))?\}|([^{}]+)|.", re.DOTALL)
_TYPES = {"": r"[^.]+", "int": r"[0-9]+", "any": r".*", "prefix": r"(?:.*\.)?"}
_MOST_CHOICES = 1000


class Pattern:
    """`texts` are the literal parts before, between and after the placeholders in `names`."""

    def __init__(self, texts: list[str], names: list[str], types: Mapping[str, str]) -> None:
        self._texts, self.names, self._types = texts, names, types

    def matches(self, candidates: Iterable[str]) -> list[tuple[str, Binding]]:
        # Most names fail on the literal ends, and then no expression is ever compiled.
        start, end = self._texts[0], self._texts[-1]
        likely = [name for name in candidates if name.endswith(end) and name.startswith(start)]
        if not (self.names and likely):
            return [(name, {}) for name in likely if name == start]
        keys = list(dict.fromkeys(self.names))
        found = filter(None, map(self._expression.fullmatch, likely))
        return [(match.string, dict(zip(keys, match.groups(), strict=True))) for match in found]

    def fill(self, binding: Binding) -> str:
        pairs = zip(self.names, self._texts[1:], strict=True)
        return self._texts[0] + "".join([binding[name] + text for name, text in pairs])

    @property
    def stem(self) -> tuple[str, ...]:
        """All that precedes the last literal part. The rules for one kind of numbered layer share it."""
        return (*self._texts[:-1], *self.names)

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        parts = [re.escape(self._texts[0])]
        groups: dict[str, int] = {}
        for name, text in zip(self.names, self._texts[1:], strict=True):
            parts.append(f"(?:\\{groups[name]})" if name in groups else f"({_TYPES[self._types[name]]})")
            parts.append(re.escape(text))
            groups.setdefault(name, len(groups) + 1)
        return re.compile("".join(parts), re.DOTALL)

    def __str__(self) -> str:
        return self.fill({name: f"{{{name}}}" for name in self.names})


class Scope:
    """The placeholders of one rule. A type or a list of choices is given once, and holds throughout."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._types: dict[str, str] = {}
        self._choices: dict[str, list[str]] = {}
        self._tokens = {pattern: _TOKEN.findall(pattern) for pattern in patterns}
        for pattern, tokens in self._tokens.items():
            for brace, name, kind, text in tokens:
                if name:
                    self._declare(name, kind)
                elif not (brace or text):
                    raise InputError(f"{pattern!r} has a stray brace; write {{name}}, or {{{{ for a real one")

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
        return {name for pattern in patterns for _, name, _, _ in self._tokens[pattern] if name}

    def variants(self) -> Iterator[dict[str, Pattern]]:
        """Every pattern, once for each combination of choices."""
        if math.prod(map(len, self._choices.values())) > _MOST_CHOICES:
            raise InputError(f"its choices make more than {_MOST_CHOICES} combinations")
        for positions in itertools.product(*(range(len(options)) for options in self._choices.values())):
            chosen = dict(zip(self._choices, positions, strict=True))
            yield {pattern: self._pattern(tokens, chosen) for pattern, tokens in self._tokens.items()}

    def _pattern(self, tokens: list[tuple[str, str, str, str]], chosen: dict[str, int]) -> Pattern:
        texts, names = [""], []
        for brace, name, kind, text in tokens:
            if name in chosen:
                texts[-1] += (kind.split("|") if kind else self._choices[name])[chosen[name]]
            elif name:
                names.append(name)
                texts.append("")
            else:
                texts[-1] += brace[:1] + text
        return Pattern(texts, names, self._types)
