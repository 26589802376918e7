"""Name maps: rules, written as YAML data, that rename and rearrange tensors in either direction."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, near_miss, problem_list
from tensorferry.files.names import is_url
from tensorferry.files.source import PathLike
from tensorferry.files.text import read_yaml
from tensorferry.maps import schema
from tensorferry.maps.application import Application
from tensorferry.maps.rules import RuleSet
from tensorferry.maps.sizes import Sizes

__all__ = ["Map"]

_BUILT_IN = os.path.join(os.path.dirname(__file__), "builtin")
_SUFFIX = ".yaml"


class Map:
    """A list of rules; docs/maps.md describes the language. Get one from `Map.load`.

    Attributes:
        name: The built-in name or the path that it was loaded by.
        location: Its file, which for a built-in map is a good one to copy.
    """

    def __init__(self, name: str, location: str, rules: RuleSet) -> None:
        self.name = name
        self.location = location
        self._rules = rules

    @staticmethod
    def load(source: PathLike) -> Map:
        """Read and check a map.

        Args:
            source: A YAML file, or one of `Map.built_in()`. A file with a built-in map's name needs a `./`.
        """
        name, built_in = os.fspath(source), Map.built_in()
        if isinstance(source, str) and name in built_in:
            location = os.path.join(_BUILT_IN, name + _SUFFIX)
            return Map(name, location, schema.parse(read_yaml(location, trusted=True), location))
        if is_url(name) or os.path.dirname(name) or os.path.lexists(name):
            return Map(name, name, schema.parse(read_yaml(name), name))
        hint = near_miss(name, [*built_in, *os.listdir()[:5000]])
        raise InputError(
            f"{name}: no such file or built-in map{hint}; the built-in maps are {', '.join(built_in)}"
        )

    @staticmethod
    def built_in() -> list[str]:
        """The names of the maps that come with tensorferry."""
        return sorted(name.removesuffix(_SUFFIX) for name in os.listdir(_BUILT_IN) if name.endswith(_SUFFIX))

    def inverse(self) -> Map:
        """The map from targets back to sources, or an error that names each rule without an inverse."""
        rules = self._rules
        obstacles = [f"line {rule.line}: {rule.text}" for rule in rules.opposite if rule.action == "refuse"]
        if obstacles:
            raise problem_list(f"the map {self.name} cannot be reversed", list(dict.fromkeys(obstacles)))
        return Map(self.name, self.location, rules._replace(rules=rules.opposite, opposite=rules.rules))

    def apply(
        self,
        checkpoint: Checkpoint,
        *,
        layers: Mapping[str, str] | None = None,
        sizes: Mapping[str, Any] | None = None,
    ) -> Checkpoint:
        """A flat checkpoint of the mapped tensors, still lazy, or one error that lists every problem.

        Args:
            checkpoint: The tensors to map.
            layers: Layer kinds by glob, which override what the checkpoint says. Later globs win.
            sizes: Values for the names in the map's arithmetic; a model's whole config will do. Any other
                name is looked up in the map, and then in the config that came with the checkpoint.
        """
        values = Sizes(sizes or {}, self._rules.sizes, cache(lambda: checkpoint.companions.settings))
        return Application(self.name, self._rules, checkpoint, layers or {}, values).run()

    @property
    def layer_kinds(self) -> list[str]:
        """The layer kinds that its rules test for."""
        return self._rules.layer_kinds

    @property
    def size_names(self) -> list[str]:
        """The sizes that it uses or defines."""
        return sorted(self._rules.size_names)

    def __repr__(self) -> str:
        return f"Map({self.name!r})"


MapOption = PathLike | Map | Sequence[PathLike | Map]


class Chain:
    """The maps that `--map` names, in the order in which they apply, with the options that go with them."""

    def __init__(
        self,
        option: MapOption,
        reverse: bool,
        layers: Mapping[str, str] | None,
        sizes: Mapping[str, int] | None,
    ) -> None:
        given = [option] if isinstance(option, str | os.PathLike | Map) else option
        self.maps = [each if isinstance(each, Map) else Map.load(each) for each in given]
        if reverse:
            self.maps = [each.inverse() for each in reversed(self.maps)]
        self._layers = layers or {}
        self._sizes = {name: _whole_number(name, value) for name, value in (sizes or {}).items()}
        known = sorted({name for each in self.maps for name in each.size_names})
        for name in self._sizes:
            if name not in known:
                hint = near_miss(str(name), known) or (f"; there are {', '.join(known)}" if known else "")
                raise UsageError(f"--set: no map has a size called {name!r}{hint}")

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        for each in self.maps:
            layers = {glob: kind for glob, kind in self._layers.items() if self._first_to_test(kind) is each}
            checkpoint = each.apply(checkpoint, layers=layers, sizes=self._sizes)
        return checkpoint

    def _first_to_test(self, kind: str) -> Map:
        """The map whose incoming names a `--layer` glob is for. If none fits, the first says so."""
        return next((each for each in self.maps if kind in each.layer_kinds), self.maps[0])


def _whole_number(name: str, value: object) -> int:
    """The command line and manifests give numbers as text."""
    try:
        return int(str(value))
    except ValueError:
        raise UsageError(f"--set takes NAME=NUMBER, such as heads=32, but {name} is {value!r}") from None
