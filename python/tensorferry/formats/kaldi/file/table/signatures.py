"""How archives and scripts begin. Neither has a header, so their first entries tell."""

from __future__ import annotations

import re

_KEY = rb"[^\x00-\x20<\[{#\x80-\xbf][^\x00-\x20]*"
_OBJECTS = (
    rb" (?:\x00B|\xd6\xfd\xb2\x7e|<\w+(?:Eg|Example)>)",  # binary, a binary lattice, or egs in text
    rb"[ \t]+\[(?:\s|\]|[-\d.]+\s)",  # an array or a posterior
    rb"[ \t]+-?\d+(?:[ \t][-\d \t]*)?(?:\r?\n|$(?<=.{1000}))",  # integers, in a line that may be long
    rb"[ \t]+-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?[ \t]*\r?\n",  # a real number
    rb" \r?\n\d+\t",  # a lattice in text
)
_START = rb"(?:\xef\xbb\xbf)?\s*"
_EMPTY_ENTRY = rb"(?:" + _KEY + rb" \r?\n)"
_ARCHIVE = re.compile(
    rb"%b(?:%b*%b(?:%b)|%b+\s*$)" % (_START, _EMPTY_ENTRY, _KEY, b"|".join(_OBJECTS), _EMPTY_ENTRY), re.DOTALL
)
_SCRIPT = re.compile(
    _START + _KEY + rb"[ \t]+[^\r\n\x00]+(?::\d+|\||\.(?:mat|vec|ark))(?:\[[\d:,]*\])?[ \t]*\r?\n"
)


def begins_table(head: bytes) -> bool:
    return bool(_ARCHIVE.match(head) or _SCRIPT.match(head))


def begins_script(head: bytes) -> bool:
    return not _ARCHIVE.match(head) and bool(_SCRIPT.match(head))
