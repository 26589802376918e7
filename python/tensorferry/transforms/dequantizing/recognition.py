"""Whether a model is quantised, by which scheme, and which tensors belong to each weight."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from tensorferry.checkpoint.companions import Companions
from tensorferry.errors import InputError, listing
from tensorferry.tensors.tensor import Tensor
from tensorferry.transforms.dequantizing import bitsandbytes, compressed_tensors, fp8, gpt_oss, gptq
from tensorferry.transforms.dequantizing.scheme import FLOAT8, Config, Scheme

SCHEMES = (fp8.SCHEME, compressed_tensors.SCHEME, gpt_oss.SCHEME, gptq.GPTQ, gptq.AWQ, bitsandbytes.SCHEME)

CONFIG_KEYS = ("quantization_config", "compression_config")
# Older tools keep the settings in a file of their own, which does not name the method.
CONFIG_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}

_CODE_DTYPES = frozenset({*FLOAT8, "float4_e2m1fn_x2", "int8", "uint8", "int16", "int32", "uint32"})
_PACKED = re.compile(r"(?:^|\.)(?:qweight|weight_packed|W_q|q_weight)$")
_PART_OF_A_WEIGHT = re.compile(
    r"(?:^|\.)(?:weight_(?:scale\w*|global_scale|zero_point|packed|g_idx)|qweight|qzeros|SCB"
    r"|weight\.(?:(?:nested_)?(?:absmax|quant_map)|quant_state\.\w+))$|_(?:proj_scales|proj_blocks|scale_inv)$"
)


def find_config(companions: Companions) -> Config:
    """The quantisation settings from the files beside the weights, with a `quant_method`; empty if none."""
    model = companions.config
    sections = (model, model.get("text_config"))
    found = (section.get(key) for section in sections if isinstance(section, dict) for key in CONFIG_KEYS)
    config: Config = next(filter(None, found), {})
    if not isinstance(config, dict):
        raise InputError(f"the config's quantization_config is {config!r}, where settings are due")
    for name, method in CONFIG_FILES.items():
        if config.get("quant_method", method) == method and (own_file := companions.json(name)):
            config = {"quant_method": method, **own_file, **config}
    if config and not config.get("quant_method"):
        is_bitsandbytes = config.get("load_in_4bit") or config.get("load_in_8bit")
        config = {**config, "quant_method": "bitsandbytes" if is_bitsandbytes else "unnamed"}
    return config


def method_of(config: Config) -> str:
    return str(config["quant_method"]).lower().replace("compressed_tensors", "compressed-tensors")


def find_weights(tensors: Mapping[str, Tensor], config: Config) -> list[tuple[Scheme, str]]:
    """Each quantised weight's scheme and stem. The config chooses the scheme, and the tensors the weights."""
    schemes = [scheme for scheme in SCHEMES if not config or scheme.method == method_of(config)]
    found = {
        (scheme, stem): None
        for name in tensors
        for scheme in schemes
        if (stem := scheme.stem_of(tensors, name, bool(config))) is not None
    }
    return list(found)


def find_unknown_codes(tensors: Mapping[str, Tensor]) -> list[str]:
    """Tensors that show a scheme which we do not know: packed codes, or codes with a scale in their module."""
    codes = [name for name, tensor in tensors.items() if tensor.dtype in _CODE_DTYPES and tensor.ndim > 1]
    scales: dict[str, list[str]] = {}
    for name in tensors if codes else ():
        if "scale" in name.rpartition(".")[2]:
            scales.setdefault(name.rpartition(".")[0], []).append(name)
    return [
        name
        for name in codes
        if _PACKED.search(name)
        or name + ".absmax" in tensors
        or (
            _is_weight(name, tensors[name])
            and any(_may_scale(scale, name) for scale in scales.get(name.rpartition(".")[0], ()))
        )
    ]


def check_nothing_is_left(tensors: Mapping[str, Tensor], used: Collection[str], config: Config) -> None:
    """In a quantised model, codes without scales and scales without codes mean that something is lost."""
    is_flattened = config.get("load_in_4bit")  # Its codes may be labelled as floats.
    left = [
        name
        for name, tensor in tensors.items()
        if name not in used
        and (
            _PART_OF_A_WEIGHT.search(name)
            or (tensor.dtype in _CODE_DTYPES and tensor.ndim > 1 and _is_weight(name, tensor))
            or (is_flattened and name.endswith("proj.weight") and tensor.shape[1:] == (1,))
        )
    ]
    if left:
        raise InputError(
            f"these are codes without their scales, or scales without their codes: {listing(left)}; "
            "if the model is in shards, give the folder with all of them"
        )


def _may_scale(scale: str, codes: str) -> bool:
    """A block's own parameters, such as scale_shift_table or logit_scale, do not scale each other."""
    return scale != codes and (
        codes.endswith(("weight", "._data"))
        or scale.startswith(codes)
        or scale.rpartition(".")[2] in ("scale", "scales")
    )


def _is_weight(name: str, tensor: Tensor) -> bool:
    """Integers may be indices or masks, unless their name says otherwise."""
    return tensor.dtype.startswith("float") or name.endswith(("weight", "weight._data"))
