"""The maps that come with tensorferry.

They are ordinary YAML, but importing and running a YAML parser would take longer than the rest of start-up.
So they keep to one key per line with values in flow style, which `read` turns into JSON.
A test checks that both parsers give the same data.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any

from tensorferry.files.text import YamlMapping

_FOLDER = os.path.dirname(__file__)
_SUFFIX = ".yaml"


def names() -> list[str]:
    return sorted(name.removesuffix(_SUFFIX) for name in os.listdir(_FOLDER) if name.endswith(_SUFFIX))


def location(name: str) -> str:
    return os.path.join(_FOLDER, name + _SUFFIX)


def read(name: str) -> dict[str, Any]:
    bare_word = re.compile(r'("[^"]*"|\btrue\b|\bfalse\b)|([a-z_]\w*)')
    document: dict[str, Any] = {}
    with open(location(name), encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            key, _, text = line.strip().removeprefix("- ").partition(":")
            if not key or key.startswith("#"):
                continue
            if line.startswith("  - "):
                document["rules"].append(rule := YamlMapping())
                rule.line = number
            value = json.loads(bare_word.sub(lambda word: word[1] or f'"{word[2]}"', text) or "[]")
            (rule if line.startswith(" ") else document)[key] = value
    return document
