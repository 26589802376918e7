"""GPTQ and AWQ. Both store the transposed weight as integers in int32 words, with scales and zero points."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.errors import InputError
from tensorferry.tensors import codes, dtypes
from tensorferry.tensors.tensor import Tensor
from tensorferry.transforms.dequantizing.scheme import (
    Config,
    Decoded,
    Scheme,
    Stored,
    needs_config,
    stem_before,
    whole_number,
)

# A word in which every field is 1.
_ONES = {2: 0x55555555, 4: 0x11111111, 8: 0x01010101}


def _gptq_stem(tensors: Mapping[str, Tensor], name: str, configured: bool) -> str | None:
    return _stem_with_columns(tensors, name, configured, outputs_per_column=1)


def _awq_stem(tensors: Mapping[str, Tensor], name: str, configured: bool) -> str | None:
    return _stem_with_columns(tensors, name, configured, outputs_per_column=8)


def _stem_with_columns(
    tensors: Mapping[str, Tensor], name: str, configured: bool, outputs_per_column: int
) -> str | None:
    """Without a config, the shapes tell the two schemes apart."""
    stem = stem_before(name, "qweight")
    if stem is None or configured:
        return stem
    outputs = tuple(outputs_per_column * size for size in tensors[name].shape[1:])
    return stem if stem + "scales" in tensors and tensors[stem + "scales"].shape[1:] == outputs else None


def _take_all(stored: Stored) -> tuple[Tensor, Tensor, Tensor]:
    words, zeros = (stored.take(ending, ["int32"], rank=2) for ending in ("qweight", "qzeros"))
    return words, zeros, stored.take("scales", dtypes.FLOATS, rank=2)


def _group_size(config: Config, inputs: int) -> int:
    return max(inputs, 1) if config.get("group_size") == -1 else whole_number(config, "group_size")


def _decode_gptq(stored: Stored, config: Config) -> Decoded:
    if not config:
        raise needs_config("whether the zero points are those of GPTQ version 1 or 2")
    version = _gptq_version(config)
    words, zeros, scales = _take_all(stored)
    groups = stored.take("g_idx", ["int32", "int64"], rank=1) if "g_idx" in stored else None
    if groups is None and (config.get("desc_act") or config.get("dynamic")):
        raise InputError(f"{stored.stem + 'g_idx'!r} is missing, and the config does not tell the groups")
    # `dynamic` gives some modules other bits and groups, which their tensors show.
    is_own = groups is not None and groups.size > 0 and bool(config.get("dynamic"))
    bits = (
        32 * words.shape[0] // groups.size if groups is not None and is_own else whole_number(config, "bits")
    )
    if bits not in (2, 3, 4, 8):
        raise InputError(f"GPTQ has codes of 2, 3, 4 or 8 bits, not {bits}")
    inputs = 32 * words.shape[0] // bits if groups is None else groups.size
    if inputs * bits != 32 * words.shape[0]:
        raise InputError(f"{inputs} inputs of {bits} bits do not fill {words.shape[0]} rows of words")
    group_size = 1 if is_own else _group_size(config, inputs)
    if not is_own and scales.shape[0] != -(-inputs // group_size):
        raise InputError(f"{inputs} inputs in groups of {group_size} do not have {scales.shape[0]} scales")

    points = _gptq_zero_points(zeros, scales.shape[1], bits, version, config)
    weight = codes.unpack(words.T, inputs, bits)
    values = codes.scale(weight, scales.T, (1, group_size), zeros=points.T, groups=groups)
    return Decoded(values, scales.dtype, f"{bits} bits, version {version}")


def _gptq_version(config: Config) -> int:
    formats = {str(config[key]).lower() for key in ("checkpoint_format", "format") if config.get(key)}
    formats |= {"marlin"} if config.get("is_marlin_format") else set()
    if formats not in (set(), {"gptq"}, {"gptq_v2"}):
        raise InputError(
            f"the GPTQ format {' and '.join(sorted(formats))} is not supported; gptq and gptq_v2 are"
        )
    if config.get("pack_dtype") not in (None, "int32", "torch.int32"):
        raise InputError(f"GPTQ packed in {config['pack_dtype']} is not supported; only int32 is")
    return 2 if formats == {"gptq_v2"} else 1


def _gptq_zero_points(zeros: Tensor, outputs: int, bits: int, version: int, config: Config) -> Tensor:
    """Version 1 stores them minus 1. That was taken from whole words, so a zero borrows from the next field."""
    if version == 2 or bits in _ONES:
        return codes.unpack(zeros, outputs, bits, addend=_ONES[bits] if version == 1 else 0)
    if "gptqmodel" in str(config.get("meta")).lower():
        raise InputError("GPTQModel's 3-bit zero points of version 1 are not supported; save it as gptq_v2")
    return codes.unpack(zeros, outputs, bits).cast("float32").add(1)


def _decode_awq(stored: Stored, config: Config) -> Decoded:
    if not config:
        raise needs_config("the version of AWQ")
    # Older files have other names for two settings.
    config = {"bits": config.get("w_bit"), "group_size": config.get("q_group_size"), **config}
    version = str(config.get("version") or config.get("format") or "gemm").lower()
    if version != "gemm" or config["bits"] != 4 or not config.get("zero_point", True):
        raise InputError(
            f"AWQ is supported as 4-bit GEMM with zero points, and this is {config['bits']}-bit {version.upper()}"
            + ("" if config.get("zero_point", True) else " without them")
        )
    words, zeros, scales = _take_all(stored)
    block = (1, _group_size(config, words.shape[0]))
    if words.shape[0] % block[1]:
        raise InputError(f"{words.shape[0]} inputs do not make whole groups of {block[1]}")
    return Decoded(
        codes.scale(_unpack_awq(words), scales.T, block, zeros=_unpack_awq(zeros)), scales.dtype, "GEMM"
    )


def _unpack_awq(words: Tensor) -> Tensor:
    """[n, outputs / 8] words as [outputs, n] codes. A word holds its outputs in the order 0 2 4 6 1 3 5 7."""
    count, eighths = words.shape
    nibbles = codes.unpack(words.T, 8 * count, 4)
    return nibbles.reshape(eighths, count, 2, 4).permute(0, 3, 2, 1).reshape(8 * eighths, count)


GPTQ = Scheme("gptq", _gptq_stem, _decode_gptq, check=_gptq_version, makes_linear=True)
AWQ = Scheme("awq", _awq_stem, _decode_awq, makes_linear=True)
