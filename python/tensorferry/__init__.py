"""Move model weights between frameworks: without the frameworks, in constant memory, bit for bit.

The names in `__all__`, and those of its `recipes`, `nn` and `plugin` packages, are the public API.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import Error, InputError, LimitError, ResourceError, UsageError

if TYPE_CHECKING:
    from tensorferry.api.averaging import average
    from tensorferry.api.comparison import diff
    from tensorferry.api.conversion import convert, load, save
    from tensorferry.api.inspection import check, inspect
    from tensorferry.api.matching import match
    from tensorferry.api.output import Output
    from tensorferry.api.reading import open
    from tensorferry.api.report import Report
    from tensorferry.api.streaming import TableWriter, iterate
    from tensorferry.checkpoint import Checkpoint
    from tensorferry.jobs import batch
    from tensorferry.maps import Map
    from tensorferry.nn import to_module
    from tensorferry.nn.onnx import onnx
    from tensorferry.recipes import hf
    from tensorferry.tensors.tensor import Tensor, concat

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
    "TableWriter",
    "Tensor",
    "UsageError",
    "average",
    "batch",
    "check",
    "concat",
    "convert",
    "diff",
    "hf",
    "inspect",
    "iterate",
    "load",
    "match",
    "onnx",
    "open",
    "save",
    "to_module",
]

# Start-up is a large part of a conversion, so these are imported on first use.
_LAZY = {
    **dict.fromkeys(("convert", "load", "save"), "api.conversion"),
    **dict.fromkeys(("Tensor", "concat"), "tensors.tensor"),
    "Checkpoint": "checkpoint",
    "Output": "api.output",
    "Report": "api.report",
    "open": "api.reading",
    "Map": "maps",
    "average": "api.averaging",
    "TableWriter": "api.streaming",
    "batch": "jobs",
    "check": "api.inspection",
    "diff": "api.comparison",
    "hf": "recipes",
    "inspect": "api.inspection",
    "iterate": "api.streaming",
    "match": "api.matching",
    "onnx": "nn.onnx",
    "to_module": "nn",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "plugin", "recipes"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
