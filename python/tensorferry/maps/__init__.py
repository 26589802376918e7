"""Name maps: rules, written as YAML data, that rename and rearrange tensors in either direction."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, near_miss, problem_list
from tensorferry.files.names import is_url
from tensorferry.files.source import PathLike
from tensorferry.files.text import read_yaml
from tensorferry.maps import builtin, schema
from tensorferry.maps.application import Application
from tensorferry.maps.rules import Rule

__all__ = ["Map"]


class Map:
    """A list of rules; docs/maps.md describes the language. Get one from `Map.load`.

    Attributes:
        name: The built-in name or the path that it was loaded by.
        location: Its file, which for a built-in map is a good one to copy.
    """

    def __init__(self, name: str, location: str, rules: Sequence[Rule], opposite: Sequence[Rule]) -> None:
        self.name = name
        self.location = location
        self._rules, self._opposite = rules, opposite

    @staticmethod
    def load(source: PathLike) -> Map:
        """A YAML file, or one of `Map.built_in()`. A file with a built-in map's name needs a `./`."""
        name = os.fspath(source)
        if isinstance(source, str) and name in builtin.names():
            location, document = builtin.location(name), builtin.read(name)
        elif is_url(name) or os.path.dirname(name) or os.path.lexists(name):
            location, document = name, read_yaml(name)
        else:
            hint = near_miss(name, [*builtin.names(), *os.listdir()[:5000]])
            raise InputError(
                f"{name}: no such file or built-in map{hint}; the built-in maps are {', '.join(builtin.names())}"
            )
        return Map(name, location, *schema.parse(document, location))

    @staticmethod
    def built_in() -> list[str]:
        """The names of the maps that come with tensorferry."""
        return builtin.names()

    def inverse(self) -> Map:
        """The map from targets back to sources, or an error that names each rule without an inverse."""
        obstacles = [f"line {rule.line}: {rule.text}" for rule in self._opposite if rule.action == "refuse"]
        if obstacles:
            raise problem_list(f"the map {self.name} cannot be reversed", list(dict.fromkeys(obstacles)))
        return Map(self.name, self.location, self._opposite, self._rules)

    def apply(self, checkpoint: Checkpoint, *, layers: Mapping[str, str] | None = None) -> Checkpoint:
        """A flat checkpoint of the mapped tensors, still lazy, or one error that lists every problem.

        `layers` maps globs to layer kinds, and overrides what the checkpoint says. Later globs win.
        """
        return Application(self.name, self._rules, checkpoint, layers or {}).run()

    def __repr__(self) -> str:
        return f"Map({self.name!r})"


def chosen(option: PathLike | Map, reverse: bool) -> Map:
    """The map that --map and --reverse name."""
    rules = option if isinstance(option, Map) else Map.load(option)
    return rules.inverse() if reverse else rules
