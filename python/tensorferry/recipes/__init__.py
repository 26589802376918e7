"""Whole conversions that replace well-known scripts. Each is also a command, and needs no framework."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorferry.recipes._emotivoice import emotivoice
    from tensorferry.recipes._ernie import ernie
    from tensorferry.recipes._fsmn import fsmn
    from tensorferry.recipes._hf import hf
    from tensorferry.recipes._pdnn import pdnn
    from tensorferry.recipes._singa import singa
    from tensorferry.recipes._torchvision import torchvision

__all__ = ["emotivoice", "ernie", "fsmn", "hf", "pdnn", "singa", "torchvision"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._{name}"), name)
