"""What the spelling of a location says: a URL, a shell command, a Kaldi table, or compression."""

from __future__ import annotations

import re

COMPRESSIONS = (".gz", ".bz2")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+(::[A-Za-z0-9+.-]+)*://", location) is not None


def is_command(location: str) -> bool:
    """Kaldi would run `gunzip -c a.gz |` and `| gzip -c >a.gz`."""
    return location.lstrip().startswith("|") or location.rstrip().endswith("|")


def split_specifier(location: str) -> tuple[list[str], str]:
    """Kaldi's `ark,t:feats` as ["ark", "t"] and "feats". An ordinary location has no such words."""
    match = re.match(r"((?:ark|scp)(?:,\w+)*):", location)
    return (match[1].split(","), location[match.end() :]) if match else ([], location)


def split_compression(location: str) -> tuple[str, str]:
    """`a.nnet.gz` as "a.nnet" and ".gz". The ending is empty if there is no compression."""
    ending = next((ending for ending in COMPRESSIONS if location.lower().endswith(ending)), "")
    return location[: len(location) - len(ending)], ending
