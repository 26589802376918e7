"""What a map with `remember` notes about each result, so that its reverse can give the same source back.

The note travels at the end of the tensor's layer kind, as in `linear {"by": "keras", "name": "fc.vars.0"}`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple, cast

_START = ' {"by": '


class Note(NamedTuple):
    """What a rule's target does not say about its source.

    Attributes:
        by: The `remember` of the map that wrote it. Other maps pass it on.
        name: The first source's name.
        sizes: The lengths that `flatten` merged, by their names.
    """

    by: str
    name: str
    sizes: Mapping[str, int]


def with_note(kind: str | None, note: Note | None) -> str | None:
    if note is None:
        return kind
    return f"{kind or ''} " + json.dumps({"by": note.by, "name": note.name, **note.sizes})


def split_note(layer: str) -> tuple[str, Note | None]:
    """The kind itself, and the note if there is one that can be read."""
    kind, start, rest = layer.partition(_START)
    try:
        content = json.loads(start + rest) if start else None
    except (ValueError, RecursionError):
        content = None
    match content:
        case {"by": str(by), "name": str(name), **sizes} if all(type(n) is int for n in sizes.values()):
            return kind, Note(by, name, cast("dict[str, int]", sizes))
    return kind, None
