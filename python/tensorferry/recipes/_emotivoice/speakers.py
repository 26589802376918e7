"""Speaker lists. A speaker's line number is its row in the embedding, so existing lines never move."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from tensorferry.errors import InputError, listing
from tensorferry.files.text import parse_json, read_text

Warn = Callable[[str], None]


def read_base(path: str) -> list[str]:
    return [name for line in re.split(r"[\r\n]", read_text(path)) if (name := line.strip())]


def ids(names: list[str]) -> dict[str, int]:
    """Each speaker's id, as the trainer numbers them: of two equal names, the later wins."""
    return {name: row for row, name in enumerate(names)}


def find_new(base: list[str], train: str, valid: str, warn: Warn) -> list[str]:
    """The datalists' speakers that are not in the base list, sorted."""
    known = ids(base)
    trained = _read_datalist(train, warn)
    validated = _read_datalist(valid, warn) if os.path.isfile(valid) else set()
    if not trained:
        warn(f"{train} is empty, so there is nothing to train on")
    if untrained := sorted(validated - trained - known.keys()):
        warn(f"these speakers are only in {valid}, so their rows will not be trained: {listing(untrained)}")
    if kept := sorted((trained | validated) & known.keys()):
        warn(f"known speakers keep their ids and rows: {with_ids(kept, known)}")
    new = sorted((trained | validated) - known.keys())
    if split := [name for name in new if "|" in name]:
        warn(f"EmotiVoice's inference splits its input at '|', so it cannot select {listing(split)}")
    return new


def with_ids(names: list[str], rows: dict[str, int], most: int = 20) -> str:
    shown = ", ".join(f"{name!r} (id {rows[name]})" for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def _read_datalist(path: str, warn: Warn) -> set[str]:
    names: set[str] = set()
    blank, numeric = [], []
    text = read_text(path)
    for number, line in enumerate(text.removesuffix("\n").split("\n") if text else [], 1):
        if not line.strip():
            blank.append(number)
            continue
        entry = parse_json(line, path, number)
        speaker = entry.get("speaker") if isinstance(entry, dict) else None
        if type(speaker) is int:
            numeric.append(number)
            speaker = str(speaker)
        if problem := _problem(speaker):
            raise InputError(f"{path}, line {number}: {problem}")
        names.add(str(speaker))
    if blank:
        warn(f"{path}: blank lines were skipped, but the trainer rejects them; remove line {listing(blank)}")
    if numeric:
        warn(f"{path}: the trainer needs speakers to be strings; quote the number on line {listing(numeric)}")
    return names


def _problem(speaker: object) -> str | None:
    if speaker is None:
        return 'expected an object with a "speaker"'
    if not isinstance(speaker, str):
        return f"the speaker must be a string, not {speaker!r}"
    if not speaker:
        return "the speaker's name is empty"
    if speaker != speaker.strip():
        return f"the speaker {speaker!r} has white space at its start or end"
    if len(speaker.splitlines()) > 1:
        return f"the speaker {speaker!r} has a line break in it"
    if re.search("[\ud800-\udfff]", speaker):
        return f"the speaker {speaker!r} is not valid Unicode"
    return None
