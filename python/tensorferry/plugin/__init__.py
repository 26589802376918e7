"""All that a format may rely on. These names are public, and docs/plugins.md shows how they fit together.

A format is a `Format` row that names a `Reader`, a `Writer` or both. Another package offers its rows
through the entry point `tensorferry.formats`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tensorferry._core import Cursor, Plan, Span, View
from tensorferry.checkpoint import Part, derive
from tensorferry.files.source import Source
from tensorferry.plugin.contract import CompoundReader, Family, FamilyHooks, Format, Opener, Reader, Writer
from tensorferry.plugin.target import Target

if TYPE_CHECKING:
    from tensorferry.plugin.outline import Outline, OutlineLayer
    from tensorferry.plugin.tables import Table

__all__ = [
    "CompoundReader",
    "Cursor",
    "Family",
    "FamilyHooks",
    "Format",
    "Opener",
    "Outline",
    "OutlineLayer",
    "Part",
    "Plan",
    "Reader",
    "Source",
    "Span",
    "Table",
    "Target",
    "View",
    "Writer",
    "derive",
]

# A conversion needs none of these, so they are imported on first use.
_LAZY = {"Outline": "outline", "OutlineLayer": "outline", "Table": "tables"}

if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
