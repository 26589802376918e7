"""From a map's YAML data to its rules, for both directions."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from tensorferry.errors import InputError, near_miss, problem_list
from tensorferry.maps.patterns import Pattern, Scope
from tensorferry.maps.rules import Action, Conditions, Rule, RuleSet
from tensorferry.maps.sizes import Expression
from tensorferry.maps.steps import Steps

VERSIONS = ("1", "2")  # Version 2 only adds to the language, so one parser reads both.

_OTHER_ACTIONS = ("drop", "tie", "ask")
_DIRECTED = ("ops", "when", "layer")  # what `reverse` may override
_NAMING_CONDITIONS = ("sibling", "without")
_NO_INVERSE = "say what to do with `reverse: {ops: [...]}` or `reverse: skip`"


def parse(document: Any, location: str) -> RuleSet:
    """Check a map and make its rules. Every faulty rule is reported at once."""
    try:
        _check_header(document)
        optional, sizes = _flag(document, "optional", False), _defined_sizes(document.get("sizes", {}))
        remember = _one(document, "remember", str) if "remember" in document else None
    except InputError as error:
        raise InputError(f"{location}, line {getattr(document, 'line', 1)}: {error}") from None
    forward: list[Rule] = []
    backward: list[Rule] = []
    size_names = {*sizes, *(name for each in sizes.values() for size in each for name in size.names)}
    problems = []
    for number, data in enumerate(document["rules"], 1):
        try:
            entry = _Entry(data, optional)
            forward += entry.rules(reverse=False)
            backward += entry.rules(reverse=True, recalls=remember is not None)
            size_names |= entry.size_names()
        except InputError as error:
            place = (
                f"line {data.line}" if isinstance(data, dict) and hasattr(data, "line") else f"rule {number}"
            )
            problems.append(f"{location}, {place}: {error}")
    if problems:
        raise InputError(problems[0]) if len(problems) == 1 else problem_list("the map has errors", problems)
    keeps_unmatched = document.get("unmatched") == "keep"
    return RuleSet(forward, backward, keeps_unmatched, sizes, frozenset(size_names), remember)


def _check_header(document: Any) -> None:
    if not isinstance(document, dict) or not str(document.get("version")).isdigit():
        raise InputError(f"a map begins with `version: {VERSIONS[-1]}`, and then lists its `rules:`")
    if str(document["version"]) not in VERSIONS:
        raise InputError(
            f"the map has version {document['version']}, and this release reads versions {' and '.join(VERSIONS)}"
        )
    _mapping(
        document, "a map", ("version", "description", "optional", "unmatched", "remember", "sizes", "rules")
    )
    if document.get("unmatched", "error") not in ("error", "keep"):
        raise InputError("unmatched must be `error` or `keep`")
    if not isinstance(document.get("rules"), list) or not document["rules"]:
        raise InputError("a map needs a list of `rules:`")


def _defined_sizes(written: Any) -> dict[str, list[Expression]]:
    if not isinstance(written, dict) or not all(
        isinstance(name, str) and name.isidentifier() for name in written
    ):
        raise InputError("sizes maps names to expressions, such as `head: hidden_size / heads`")
    sizes = {}
    for name, value in written.items():
        choices = value if isinstance(value, list) else [value]
        if not choices or not all(type(choice) in (int, str) for choice in choices):
            raise InputError(f"the size {name} must be a whole number, an expression, or a list of those")
        sizes[name] = [Expression(str(choice)) for choice in choices]
    return sizes


class _Entry:
    """One item of `rules`."""

    def __init__(self, data: Any, optional: bool) -> None:
        self._data = _mapping(
            data, "a rule", ("source", "target", "optional", "reverse", *_DIRECTED, *_OTHER_ACTIONS)
        )
        self._base = Rule(data.line, "convert", optional=_flag(data, "optional", optional))
        self._sources, self._targets = _several(data, "source", str), _several(data, "target", str)
        self._skip_reverse = data.get("reverse") == "skip"
        self._overrides = (
            {}
            if self._skip_reverse
            else _mapping(data.get("reverse", {}), "`reverse`, unless it is `skip`,", _DIRECTED)
        )
        self._action = self._checked_action()
        self._text = _one(data, self._action, str) if self._action else ""
        self._forward_steps, self._reverse_steps = self._steps()
        named = [
            _one(when, key, str)
            for when in (self._when(data), self._when(self._overrides))
            for key in _NAMING_CONDITIONS
            if key in when
        ]
        tie = [self._text] if self._action == "tie" else []
        stacked = [name for _, name in (*self._forward_steps.stacks, *self._reverse_steps.stacks)]
        self._scope = Scope([*self._sources, *self._targets, *tie, *named], stacked)
        self._variants = list(self._scope.variants())

    def _checked_action(self) -> str | None:
        actions = [action for action in _OTHER_ACTIONS if action in self._data]
        sides = len(self._sources), len(self._targets)
        if not actions:
            if not all(sides):
                raise InputError("a rule needs a source and a target, or one of them with drop, tie or ask")
            return None
        if len(actions) > 1 or "ops" in self._data or "ops" in self._overrides:
            raise InputError("a rule takes only one of ops, drop, tie and ask")
        if sum(sides) != 1 and not (actions == ["ask"] and sides == (1, 1)):
            raise InputError(f"{actions[0]} goes with one source or one target")
        return actions[0]

    def _steps(self) -> tuple[Steps, Steps]:
        """Forwards and in reverse. Where there is no reverse, its steps are empty."""
        counts, none = (len(self._sources), len(self._targets)), self._base.steps
        if self._action:
            return none, none
        forward = Steps(self._data.get("ops", []), *counts)
        if "ops" in self._overrides:
            return forward, Steps(self._overrides["ops"], *counts[::-1])
        return forward, none if forward.lacks_inverse else forward.inverse()

    def size_names(self) -> set[str]:
        in_patterns = {
            name for own, formula in self._scope.formulas.values() for name in formula.names if name != own
        }
        return in_patterns | self._forward_steps.size_names | self._reverse_steps.size_names

    def rules(self, *, reverse: bool, recalls: bool = False) -> Iterator[Rule]:
        if reverse and self._skip_reverse:
            return
        settings = {**self._data, **self._overrides} if reverse else self._data
        inputs, outputs = (self._targets, self._sources) if reverse else (self._sources, self._targets)
        rule = self._base._replace(
            text=self._text,
            layer=_one(settings, "layer", str) if "layer" in settings else None,
            recalls=recalls and not self._action,
        )
        if self._action == "tie":
            action: Action = "merge" if inputs else "copy"
            inputs, outputs = inputs or [self._text], outputs or [self._text]
            rule = rule._replace(action=action, optional=rule.optional or action == "copy")
        elif self._action and not inputs:
            if self._action == "drop" and not rule.optional:
                text = f"{outputs[0]!r} is dropped the other way ({self._text}), and cannot be restored"
                yield rule._replace(action="warn", text=text, optional=True)
            return
        elif self._action:
            rule = (
                rule._replace(action="drop")
                if self._action == "drop"
                else rule._replace(action="ask", optional=True)
            )
            outputs = []
        elif reverse and "ops" not in self._overrides and (stuck := self._forward_steps.lacks_inverse):
            rule = rule._replace(action="refuse", text=f"`{stuck[0]}` has no exact inverse; {_NO_INVERSE}")
        else:
            rule = rule._replace(steps=self._reverse_steps if reverse else self._forward_steps)
        when = self._when(settings)
        if rule.action != "refuse" and (
            obstacle := self._unknown_placeholder(inputs, [] if rule.recalls else outputs, when, rule.steps)
        ):
            if not reverse:
                raise InputError(obstacle)
            rule = rule._replace(action="refuse", text=f"{obstacle}; pass over the rule with `reverse: skip`")
        conditions = _conditions(when)
        for patterns in self._variants:
            yield rule._replace(
                inputs=[patterns[text] for text in inputs],
                outputs=[patterns[text] for text in outputs],
                when=_with_names(conditions, when, patterns),
            )

    def _unknown_placeholder(
        self, inputs: list[str], outputs: list[str], when: dict[str, Any], steps: Steps
    ) -> str | None:
        """Why a placeholder would lack a value, if one would.

        Whichever input is matched first must give all values. Then `stack` takes one away, and `unstack` adds one.
        """
        given = self._scope.names([*inputs, *(when[key] for key in _NAMING_CONDITIONS if key in when)])
        for pattern in inputs:
            if unknown := given - self._scope.names([pattern]):
                return f"{pattern!r} does not say what {{{min(unknown)}}} is"
        known = set(given)
        for operation, name in steps.stacks:
            if (operation == "stack") != (name in known):
                problem = "has no such" if operation == "stack" else "already has that"
                return f"it cannot {operation} over {{{name}}}, as {inputs[0]!r} {problem} placeholder"
            known ^= {name}
        if unknown := self._scope.names(outputs) - known:
            if unknown & given:
                return f"{{{min(unknown & given)}}} is stacked, so the result's name cannot have it"
            return f"{inputs[0]!r} does not say what {{{min(unknown)}}} is"
        for pattern in outputs:
            if unused := known - given - self._scope.names([pattern]):
                return f"{pattern!r} needs {{{min(unused)}}}, to tell the unstacked tensors apart"
        return None

    @staticmethod
    def _when(settings: dict[str, Any]) -> dict[str, Any]:
        keys = ("rank", "layer", "equal_axes", "sibling_axis", *_NAMING_CONDITIONS)
        return _mapping(settings.get("when", {}), "`when`", keys)


def _conditions(when: dict[str, Any]) -> Conditions:
    if "sibling_axis" in when and "sibling" not in when:
        raise InputError("sibling_axis goes with sibling")
    return Conditions(
        ranks=_several(when, "rank", int),
        layers=_several(when, "layer", str),
        equal_axes=_several(when, "equal_axes", int),
        sibling_axis=_one(when, "sibling_axis", int) if "sibling_axis" in when else None,
    )


def _with_names(conditions: Conditions, when: dict[str, Any], patterns: dict[str, Pattern]) -> Conditions:
    sibling, without = (patterns[when[key]] if key in when else None for key in _NAMING_CONDITIONS)
    return conditions._replace(sibling=sibling, without=without)


def _mapping(value: Any, subject: str, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{subject} must be a mapping with some of the keys {', '.join(keys)}")
    for key in value:
        if key not in keys:
            raise InputError(
                f"unknown key {key!r}{near_miss(str(key), keys)}; the keys are {', '.join(keys)}"
            )
    return value


def _flag(data: dict[str, Any], key: str, default: bool) -> bool:
    return bool(_one(data, key, bool)) if key in data else default


def _one(data: dict[str, Any], key: str, kind: type) -> Any:
    if type(data[key]) is not kind:
        wanted = {str: "text (in quotes, if it has braces)", int: "a whole number", bool: "true or false"}
        raise InputError(f"{key} must be {wanted[kind]}")
    return data[key]


def _several(data: dict[str, Any], key: str, kind: type) -> list[Any]:
    """One value or a list of them."""
    values = data.get(key, [])
    return [_one({key: value}, key, kind) for value in (values if isinstance(values, list) else [values])]
