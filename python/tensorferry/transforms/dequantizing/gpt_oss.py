"""The MXFP4 experts of gpt-oss."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.errors import InputError
from tensorferry.tensors import codes
from tensorferry.tensors.tensor import Tensor
from tensorferry.transforms.dequantizing.scheme import Config, Decoded, Scheme, Stored


def _stem_of(tensors: Mapping[str, Tensor], name: str, configured: bool) -> str | None:
    if name.endswith("_blocks") and tensors[name].dtype == "uint8" and tensors[name].shape[2:][-1:] == (16,):
        return name.removesuffix("_blocks")
    return None


def _decode(stored: Stored, config: Config) -> Decoded:
    blocks = stored.take("_blocks", ["uint8"], rank=4)
    experts, outputs, groups, size = blocks.shape
    if size != 16:
        raise InputError(f"a block has {size} bytes, where 16 are due")
    scales = stored.take("_scales", ["uint8", "float8_e8m0fnu"])
    values = codes.scale_fp4(blocks.reshape(experts, outputs, groups * size), scales, 32)
    # The dense model keeps an expert's inputs on the first axis.
    return Decoded(values.transpose(), "bfloat16", "gpt-oss", "")


SCHEME = Scheme("mxfp4", _stem_of, _decode)
