"""compressed-tensors, the format of llm-compressor: FP8, INT8, packed integers, NVFP4, MXFP4 and MXFP8."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from tensorferry.errors import InputError
from tensorferry.tensors import codes, dtypes
from tensorferry.tensors.tensor import Tensor, to_list
from tensorferry.transforms.dequantizing.scheme import (
    FLOAT8,
    SCALE_DTYPES,
    Config,
    Decoded,
    Scheme,
    Stored,
    block_size,
    needs_config,
    stem_before,
    whole_matrix,
    whole_number,
)

_FORMATS = (
    *("float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "mixed-precision"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)


def _stem_of(tensors: Mapping[str, Tensor], name: str, configured: bool) -> str | None:
    if (stem := stem_before(name, "weight_scale")) is None:
        return stem_before(name, "weight_packed")
    weight = tensors.get(stem + "weight")
    return stem if weight is not None and weight.dtype in (*FLOAT8, "int8") else None


def _decode(stored: Stored, config: Config) -> Decoded:
    settings = _settings_for(stored.stem.removesuffix("."), config) if config else {}
    weight = stored.take("weight_packed", ["int32", "uint8"]) if "weight_packed" in stored else None
    weight = stored.take("weight", (*FLOAT8, "int8")) if weight is None else weight
    scales = codes.as_scales(stored.take("weight_scale", SCALE_DTYPES))
    is_float = weight.dtype not in ("int8", "int32")
    if settings and settings.get("type", "int") != ("float" if is_float else "int"):
        raise InputError(f"it is stored as {weight.dtype}, but the config's type is {settings.get('type')!r}")
    dtype = scales.dtype if scales.dtype in dtypes.FLOATS else "bfloat16"
    if weight.dtype == "uint8":
        return _decode_fp4(stored, weight, scales, settings)

    bits, levels = 8, None
    variant = "INT8" if not is_float else "MXFP8" if scales.dtype == "float8_e8m0fnu" else "FP8"
    if weight.dtype == "int32":
        weight, bits = _unpack_integers(stored, weight, settings)
        levels = codes.levels_from([code - (1 << bits - 1) for code in range(256)])
        variant = f"packed INT{bits}"
    block = _block(weight, scales, settings)
    if scales.size == 1:
        scales = scales.reshape([1] * weight.ndim)
    values = codes.scale(
        weight,
        scales,
        block,
        levels=levels,
        zeros=_zero_points(stored, scales, bits, settings),
        groups=_groups(stored, settings),
    )
    return Decoded(values, dtype, variant)


def _settings_for(module: str, config: Config) -> Config:
    """The `weights` of the config's group for a module. A name beats a pattern, and a pattern beats a class."""
    groups = config.get("config_groups")
    ranked = [
        (rank, group)
        for group in (groups.values() if isinstance(groups, dict) else ())
        if isinstance(group, dict)
        and isinstance(group.get("weights"), dict)
        and isinstance(group.get("targets"), list)
        for target in group["targets"]
        if (rank := _rank_of_match(str(target), module))
    ]
    if not ranked:
        raise InputError("it is quantised, but none of the config's config_groups is for it")
    group = min(ranked, key=lambda match: match[0])[1]
    if (name := group.get("format") or config.get("format")) not in (None, *_FORMATS):
        raise InputError(f"the compressed-tensors format {name!r} is not supported")
    settings: Config = group["weights"]
    return settings


def _rank_of_match(target: str, module: str) -> tuple[int, str] | None:
    if target.startswith("re:"):
        try:
            return (1, target) if re.match(target[3:], module) else None
        except re.error as error:
            raise InputError(f"the config's target {target!r} is no regular expression: {error}") from None
    if target == module:
        return 0, target
    # A file does not say what class a module has. Only an embedding is told from the rest, by its name.
    is_class = target[:1].isupper() and "." not in target
    return (2 if ("Embedding" in target) == ("embed" in module) else 3, target) if is_class else None


def _check_supported(config: Config) -> None:
    if config.get("transform_config"):
        raise InputError("the config has a transform_config: the weights are rotated, which we cannot undo")
    if config.get("sparsity_config"):
        raise InputError("the config has a sparsity_config, which is not supported")
    if (status := config.get("quantization_status", "compressed")) != "compressed":
        raise InputError(f"the config's quantization_status is {status!r}; only 'compressed' is supported")


def _decode_fp4(stored: Stored, packed: Tensor, scales: Tensor, settings: Config) -> Decoded:
    if settings.get("num_bits", 4) != 4:
        raise InputError(f"floats of {settings['num_bits']} bits are not supported")
    is_mx = scales.dtype == "float8_e8m0fnu"
    group_size = whole_number(settings, "group_size") if settings else 32 if is_mx else 16
    divisors = [1.0] if is_mx else to_list(stored.take("weight_global_scale", dtypes.FLOATS))
    if len(divisors) != 1 or not 0 < divisors[0] < math.inf:
        raise InputError(f"its weight_global_scale must be one positive number, not {divisors[:4]}")
    return Decoded(
        codes.scale_fp4(packed, scales, group_size, divisors[0]), "bfloat16", "MXFP4" if is_mx else "NVFP4"
    )


def _unpack_integers(stored: Stored, words: Tensor, settings: Config) -> tuple[Tensor, int]:
    """The codes, and their number of bits."""
    shape = to_list(stored.take("weight_shape", ["int64", "int32"], rank=1))
    if words.ndim < 2 or shape[:-1] != list(words.shape[:-1]):
        raise InputError(f"its weight_shape is {shape[:8]}, and its packed shape {list(words.shape)}")
    if settings:
        bits = whole_number(settings, "num_bits")
    else:
        fitting = [bits for bits in range(1, 9) if -(-shape[-1] * bits // 32) == words.shape[-1]]
        if len(fitting) != 1:
            raise needs_config("the number of bits")
        bits = fitting[0]
    return codes.unpack(words, shape[-1], bits), bits


def _block(weight: Tensor, scales: Tensor, settings: Config) -> tuple[int, int]:
    rows, columns = whole_matrix(weight)
    if not settings:
        if scales.size == 1:
            return rows, columns
        if scales.shape[:-1] != weight.shape[:-1] or not scales.size or columns % scales.shape[-1]:
            raise needs_config("the size of a block")
        return 1, columns // scales.shape[-1]
    group_size = settings.get("group_size")
    strategy = settings.get("strategy") or (
        "tensor" if group_size is None else "channel" if group_size == -1 else "group"
    )
    if strategy in ("tensor", "channel"):
        return rows if strategy == "tensor" else 1, columns
    if strategy == "group":
        return 1, whole_number(settings, "group_size")
    if strategy == "block":
        return block_size(settings, "block_structure")
    raise InputError(f"the strategy {strategy!r} is not supported for these weights")


def _zero_points(stored: Stored, scales: Tensor, bits: int, settings: Config) -> Tensor | None:
    if settings.get("symmetric", True) and "weight_zero_point" not in stored:
        return None
    zeros = stored.take("weight_zero_point", ("int32", "int8", *FLOAT8))
    if zeros.dtype != "int32" or zeros.ndim < 2 or scales.ndim < 2:
        return zeros.reshape(scales.shape) if zeros.size == 1 else zeros
    # These are packed down the rows, with the same offset as the codes.
    unpacked = codes.unpack(zeros.transpose(), scales.shape[-2], bits).transpose()
    return unpacked.cast("float32").add(-(1 << bits - 1))


def _groups(stored: Stored, settings: Config) -> Tensor | None:
    if "weight_g_idx" not in stored and settings.get("actorder") not in ("group", "dynamic", True):
        return None
    return stored.take("weight_g_idx", ["int32", "int64"])


SCHEME = Scheme("compressed-tensors", _stem_of, _decode, check=_check_supported)
