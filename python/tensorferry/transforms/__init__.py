"""What computes new values from whole checkpoints: dequantising, merging adapters and averaging."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.tensors import dtypes

_ORDINARY_DTYPES = frozenset({*dtypes.FLOATS, "int64", "bool"})


def may_hold_codes(checkpoint: Checkpoint) -> bool:
    """Whether any tensor could be part of a quantised weight."""
    return any(
        (tensor.dtype not in _ORDINARY_DTYPES and tensor.ndim > 1)
        or "weight_scale" in name
        or ".quant_" in name
        for name, tensor in checkpoint.items()
    )


def may_be_quantized(checkpoint: Checkpoint) -> bool:
    """A quick test that most ordinary models fail, so that they need not import the schemes."""
    if may_hold_codes(checkpoint):
        return True
    try:
        # The config beside a single file may be another model's.
        return checkpoint.companions.come_along and "quantization_config" in checkpoint.companions.config
    except InputError:
        return False
