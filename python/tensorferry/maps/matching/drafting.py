"""Writing links down as the text of a map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import yaml

from tensorferry.maps.matching.by_value import BY_VALUES
from tensorferry.maps.matching.folding import Rule, fold
from tensorferry.maps.matching.links import Matching, Step, undo
from tensorferry.maps.matching.names import natural_order

_HEADINGS = {
    "ask": "To decide. The map stops at each of these until its `ask` is replaced.",
    "convert": "",
    "tie": "Copies that only one side spells out.",
    "drop": "Left over.",
}
_UNPROVED = """# No values prove these rules, so check the converted model's outputs. Shapes cannot show flipped
# filters, the order of a flattened image, or layers of one shape that are stored in another order.
"""


def draft(matching: Matching, description: str) -> str:
    """The map, with its questions first and its rules in the order of the source."""
    rules = fold(matching.links, *matching.whole)
    names = list(matching.whole[0])
    places = {
        name: place
        for place, name in enumerate(sorted(names, key=natural_order) if names == sorted(names) else names)
    }
    rules.sort(
        key=lambda rule: min((places[n] for link in rule.links for n in link.sources), default=math.inf)
    )
    text = "" if matching.same_model else _UNPROVED
    text += f"version: 2\ndescription: {_quoted(description)}\n\nrules:\n"
    for action, heading in _HEADINGS.items():
        if section := [_rule(rule) for rule in rules if rule.pattern.action == action]:
            text += (f"  # {heading}\n" if heading else "") + "\n".join(section) + "\n"
    return text.removesuffix("\n")


def _rule(rule: Rule) -> str:
    link, lines = rule.pattern, []
    for key, names in (("source", link.sources), ("target", link.targets)):
        if names:
            listed = ", ".join(map(_quoted, names))
            lines.append(f"{key}: {listed if len(names) == 1 else f'[{listed}]'}")
    if link.steps:
        lines.append(f"ops: {_operations(link.steps)}")
    if any("cast" in step.forward for step in link.steps):  # A cast has no inverse of its own.
        lines.append(f"reverse: {{ops: {_operations(undo(link.steps))}}}")
    if link.action != "convert":
        lines.append(f"{link.action}: {_quoted(link.text)}")
    if rule.optional or link.action == "drop":
        lines.append("optional: true")
    if doubts := {each.evidence for each in rule.links} - {"", BY_VALUES}:
        lines[0] += f"  # by {max(doubts, key=len)}"
    return "  - " + "\n    ".join(lines) + "\n"


def _operations(steps: Sequence[Step]) -> str:
    def spelled(operation: Any) -> str:
        text = yaml.safe_dump([operation], default_flow_style=True, sort_keys=False, width=math.inf).strip()[
            1:-1
        ]
        return text[1:-1] if isinstance(operation, dict) else text

    return f"[{', '.join(spelled(step.forward) for step in steps)}]"


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
