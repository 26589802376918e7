"""Warnings that know which parts of a tree they are about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tensorferry.errors import listing


class Note(str):
    """A warning about a change that was made at some paths. It goes away when those parts do."""

    __slots__ = ("change", "paths")
    change: str
    paths: Sequence[str]

    @staticmethod
    def about(change: str, paths: Sequence[str]) -> Note:
        note = Note(f"{change}: {listing(paths, 3)}")
        note.change, note.paths = change, paths
        return note


def narrow_notes(warnings: Iterable[str], keep: Callable[[str], bool]) -> list[str]:
    """The warnings, with each note reduced to the paths that `keep` accepts."""
    narrowed = []
    for warning in warnings:
        if not isinstance(warning, Note):
            narrowed.append(warning)
        elif paths := list(filter(keep, warning.paths)):
            narrowed.append(Note.about(warning.change, paths))
    return narrowed


def is_within(path: str, ancestor: str) -> bool:
    """Whether a dotted path is `ancestor` or lies below it."""
    return not ancestor or f"{path}.".startswith(f"{ancestor}.")
