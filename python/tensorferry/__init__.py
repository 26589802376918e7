"""Move model weights between frameworks: without the frameworks, in constant memory, bit for bit.

The names in `__all__`, and those of `tensorferry.recipes` and `tensorferry.nn`, are the public API.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.conversion import convert, load, save
from tensorferry.errors import Error, InputError, LimitError, ResourceError, UsageError
from tensorferry.reading import open
from tensorferry.report import Report
from tensorferry.tensor import Tensor, concat
from tensorferry.writing import Output

if TYPE_CHECKING:
    from tensorferry.comparison import diff
    from tensorferry.fleet import batch
    from tensorferry.inspection import check, inspect
    from tensorferry.maps import Map
    from tensorferry.nn import to_module

__version__ = _core.version
__all__ = [
    "Checkpoint",
    "Error",
    "InputError",
    "LimitError",
    "Map",
    "Output",
    "Report",
    "ResourceError",
    "Tensor",
    "UsageError",
    "batch",
    "check",
    "concat",
    "convert",
    "diff",
    "inspect",
    "load",
    "open",
    "save",
    "to_module",
]

# Start-up is a large part of a conversion, so these are imported on first use.
_LAZY = {
    "Map": "maps",
    "batch": "fleet",
    "check": "inspection",
    "diff": "comparison",
    "inspect": "inspection",
    "to_module": "nn",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "recipes"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
