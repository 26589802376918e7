"""Finding the family that a file's network belongs to, and building its module.

Each family is a package with `recognises(checkpoint)` and `build(checkpoint, source, *, options...)`.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorferry.api import reading
from tensorferry.checkpoint import Checkpoint, check_growth
from tensorferry.errors import InputError, UsageError, about, listing
from tensorferry.files.source import PathLike
from tensorferry.tensors.exporting import import_torch

if TYPE_CHECKING:
    import torch

# An FSMN in Kaldi text is also an nnet1 network, so it is asked first.
_FAMILIES = ("fsmn", "kaldi", "torch7", "pdnn")


class Built(NamedTuple):
    module: torch.nn.Module
    checkpoint: Checkpoint
    family: str


def build(path: PathLike, options: Mapping[str, Any]) -> Built:
    import_torch()
    source = reading.locate(path)
    checkpoint = reading.interpreted(reading.read(source))
    check_growth(checkpoint)
    for name in _FAMILIES:
        family = importlib.import_module(f"tensorferry.nn.{name}")
        if not family.recognises(checkpoint):
            continue
        known = list(inspect.signature(family.build).parameters)[2:]
        if unknown := [option for option in options if option not in known]:
            raise UsageError(
                f"a {name} network has no option {listing(unknown)}; it has {listing(known) or 'none'}"
            )
        with about(source.location):
            return Built(family.build(checkpoint, source, **options).eval(), checkpoint, name)
    raise InputError(
        f"{source.location}: it holds tensors but describes no network; load() gives the weights"
    )
