"""What the spelling of a location says: a URL, a shell command, or compression."""

from __future__ import annotations

import re

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")
UNWRITTEN_COMPRESSIONS = (".7z", ".br", ".lz", ".lz4", ".lzma", ".lzo", ".rar", ".tbz2", ".tgz", ".txz")


def is_url(location: str) -> bool:
    return "://" in location and bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+(::[A-Za-z0-9+.-]+)*://", location))


def is_web_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_command(location: str) -> bool:
    """Whether a location is a shell pipe, such as `gunzip -c a.gz |` or `| gzip -c >a.gz`."""
    return location.lstrip().startswith("|") or location.rstrip().endswith("|")


def split_compression(location: str) -> tuple[str, str]:
    """Split `model.gz` into "model" and ".gz". The ending is empty if there is no compression."""
    ending = next((ending for ending in COMPRESSIONS if location.lower().endswith(ending)), "")
    if ending == ".zip" and not re.search(r"\.[a-z][a-z0-9_]*\.zip$", location.lower()):
        ending = ""  # Some formats are zips themselves, so only a name such as `a.pt.zip` asks for one more.
    return location[: len(location) - len(ending)], ending
