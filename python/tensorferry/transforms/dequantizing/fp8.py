"""FP8 with a scale for each block, as DeepSeek, Qwen and transformers write it."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensorferry.tensors import codes
from tensorferry.tensors.tensor import Tensor
from tensorferry.transforms.dequantizing.scheme import (
    FLOAT8,
    SCALE_DTYPES,
    Config,
    Decoded,
    Scheme,
    Stored,
    block_size,
    needs_config,
    whole_matrix,
)

_PACKED_FP4 = ("int8", "float4_e2m1fn_x2")


def _stem_of(tensors: Mapping[str, Tensor], name: str, configured: bool) -> str | None:
    """Here the stem is the weight's whole name, since fused experts do not end in `weight`."""
    stem = name.removesuffix("_scale_inv")
    if configured and name.endswith("weight_scale"):
        stem = name.removesuffix("_scale")
    is_weight = stem.endswith("weight") or (stem in tensors and tensors[stem].dtype in FLOAT8)
    return stem if stem != name and is_weight else None


def _decode(stored: Stored, config: Config) -> Decoded:
    weight = stored.take("", (*FLOAT8, *_PACKED_FP4))
    # Despite its name, the scale multiplies. Files with one scale for each tensor leave out the `_inv`.
    ending = "_scale" if "_scale" in stored and "_scale_inv" not in stored else "_scale_inv"
    scales = codes.as_scales(stored.take(ending, SCALE_DTYPES))
    if weight.dtype in _PACKED_FP4:
        return Decoded(codes.scale_fp4(weight, scales, 32), None, "FP4 in groups of 32", "")
    if config.get("weight_block_size") is not None:
        block = block_size(config, "weight_block_size")
        return Decoded(codes.scale(weight, scales, block), None, f"{block[0]}x{block[1]} blocks", "")
    block = whole_matrix(weight)
    if scales.size != math.prod(weight.shape[:-2]):
        # Blocks at the edges are partial: 192 rows with two scales may be 128 + 64 or 96 + 96.
        raise needs_config("the size of a block (weight_block_size)")
    return Decoded(
        codes.scale(weight, scales.reshape(*weight.shape[:-2], 1, 1), block), None, "one scale", ""
    )


SCHEME = Scheme("fp8", _stem_of, _decode)
