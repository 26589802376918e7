"""Networks as PyTorch modules that compute what their own frameworks compute.

Each family is a package with `claims(checkpoint)` and `build(checkpoint, source, *, options...)`.
"""

from __future__ import annotations

import importlib
import inspect
import warnings
from typing import TYPE_CHECKING, Any

from tensorferry import interop, reading
from tensorferry.errors import InputError, UsageError, about, listing
from tensorferry.files.source import PathLike
from tensorferry.nn.registry import Layer, register_layer

if TYPE_CHECKING:
    import torch

__all__ = ["Layer", "register_layer", "to_module"]

# An FSMN in Kaldi text is also an nnet1 network, so it is asked first.
_FAMILIES = ("fsmn", "kaldi", "torch7", "pdnn")


def to_module(path: PathLike, **options: Any) -> torch.nn.Module:
    """A Kaldi, Torch7, FSMN or PDNN network, or a file converted from one, as a module in eval mode.

    The options depend on the family; docs/modules.md lists them.
    """
    interop.import_torch()
    source = reading.locate(path)
    checkpoint = reading.interpreted(reading.read(source))
    checkpoint._check_growth()
    for name in _FAMILIES:
        family = importlib.import_module(f"{__name__}.{name}")
        if not family.claims(checkpoint):
            continue
        known = list(inspect.signature(family.build).parameters)[2:]
        if unknown := [option for option in options if option not in known]:
            raise UsageError(
                f"a {name} network has no option {listing(unknown)}; it has {listing(known) or 'none'}"
            )
        with about(source.location), reading.malformed_structure():
            module: torch.nn.Module = family.build(checkpoint, source, **options)
        for message in checkpoint.warnings:
            warnings.warn(f"{source.location}: {message}", stacklevel=2)
        return module.eval()
    raise InputError(
        f"{source.location}: it holds tensors but describes no network; load() gives the weights"
    )
