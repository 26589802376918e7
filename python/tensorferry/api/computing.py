"""The options that compute new weights: --dequantize and --lora. Their code is imported only when it is needed."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from tensorferry.api import reading
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, about
from tensorferry.files.source import PathLike
from tensorferry.transforms import may_be_quantized


def dequantized(checkpoint: Checkpoint, dtype: str | None = None, allow_overflow: bool = False) -> Checkpoint:
    """A quantised model with ordinary weights, of `dtype` if that is given. Any other stays as it is."""
    if not may_be_quantized(checkpoint):
        return checkpoint
    from tensorferry.transforms.dequantizing import dequantize

    with about(checkpoint.provenance.inputs.name):
        return dequantize(checkpoint, dtype, allow_overflow)


def quantization_of(checkpoint: Checkpoint) -> str | None:
    """The name of the scheme that a model is quantised with, if any."""
    if not may_be_quantized(checkpoint):
        return None
    from tensorferry.transforms.dequantizing import scheme_of

    try:
        return scheme_of(checkpoint)
    except InputError:  # Listing or comparing the tensors does not need the config beside them.
        return None


class Adapters:
    """The options --lora and --lora-scale."""

    def __init__(self, locations: PathLike | Sequence[PathLike] | None, scale: float | None) -> None:
        self.locations = [locations] if isinstance(locations, str | os.PathLike) else list(locations or ())
        if scale is not None and not self.locations:
            raise UsageError("--lora-scale goes with --lora")
        if scale is not None and not (isinstance(scale, int | float) and math.isfinite(scale)):
            raise UsageError(f"--lora-scale must be a finite number, not {scale!r}")
        self._scale = 1.0 if scale is None else scale

    def merge_into(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint with each adapter merged in turn."""
        for location in self.locations:
            from tensorferry.transforms.lora import merge

            adapter = reading.open(location)
            with about(f"cannot merge {os.fspath(location)}"):
                checkpoint = merge(checkpoint, adapter, self._scale)
        return checkpoint
