"""Kaldi's ways to name a table or a part of one, such as `ark,t:feats.txt` and `feats.ark:12[0:9]`."""

from __future__ import annotations

import os
import re

from tensorferry.errors import UsageError, listing
from tensorferry.files.names import split_compression
from tensorferry.files.specifier import Specifier

# Binary, text, flush, once, sorted, called sorted, permissive, their negations, and background.
_OPTIONS = {"b", "t", "f", "o", "s", "cs", "p", "nf", "no", "ns", "ncs", "np", "bg"}
_PREFIX = r"(?:\w+, *)*(?:ark|scp)(?:, *\w+)*:"
_PLACE = r"(?::([0-9]{1,18}))?(?:\[([0-9:,]*)\])?"


def parse(location: str, is_target: bool) -> Specifier | None:
    """Take a location apart, or return None if it is an ordinary one."""
    found = re.match(_PREFIX, location)
    prefix = found[0] if found else ""
    words, rest = _words(prefix), location.removeprefix(prefix)
    if unknown := [word for word in words if word not in {"ark", "scp", *_OPTIONS}]:
        raise UsageError(f"{location}: Kaldi has no table option {listing(unknown)}")
    format = "ark-text" if _last_of(words, "t", "b") == "t" else "ark"
    kinds = [word for word in words if word in ("ark", "scp")]
    if kinds == ["ark", "scp"]:
        return Specifier(_archive_and_script(location, rest), format, prefix)
    if len(kinds) > 1 or (is_target and kinds == ["scp"]):
        raise UsageError(f"{location}: name one archive, or write it with a script as ark,scp:x.ark,x.scp")
    file, suffix = (rest, "") if is_target else _split_place(rest)
    return Specifier((file or "-",), format, prefix, suffix) if prefix or suffix else None


def names_script(specifier: Specifier) -> bool | None:
    """Whether a source is a script or an archive, or None if its location does not say."""
    if len(specifier.files) > 1:
        raise UsageError(f"{specifier.prefix} names two files to write; read one, with ark: or scp:")
    return "scp" in _words(specifier.prefix) if specifier.prefix else None


def is_permissive(specifier: Specifier) -> bool:
    return _last_of(_words(specifier.prefix), "p", "np") == "p"


def offset_of(specifier: Specifier) -> int:
    found = re.fullmatch(_PLACE, specifier.suffix)
    return int(found[1] or 0) if found else 0


def _words(prefix: str) -> list[str]:
    return re.findall(r"\w+", prefix)


def _last_of(words: list[str], *opposites: str) -> str | None:
    return next((word for word in reversed(words) if word in opposites), None)


def _archive_and_script(location: str, files: str) -> tuple[str, str]:
    archive, _, script = files.partition(",")
    if not script:
        raise UsageError(f"{location}: name both files, as in ark,scp:x.ark,x.scp")
    if archive in ("", "-") or split_compression(archive)[1]:
        raise UsageError(f"{location}: a script can point only into an archive that is a plain file")
    return archive, script


def _split_place(name: str) -> tuple[str, str]:
    """`x.ark:12` as the file and ":12", if there is such a file and none with the whole name."""
    found = re.fullmatch(rf"(.+?)({_PLACE})", name)
    if found and not os.path.exists(name) and os.path.isfile(found[1]):
        return found[1], found[2]
    return name, ""
