"""bitsandbytes: NF4 and FP4, with or without double quantisation, and LLM.int8. The tensors tell everything."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors import codes, dtypes
from tensorferry.tensors.tensor import Tensor, bytes_of, to_list, view_of
from tensorferry.transforms.dequantizing.scheme import (
    Config,
    Decoded,
    Scheme,
    Stored,
    stem_before,
    whole_number,
)

_STATE = ".quant_state.bitsandbytes__"


def _stem_of(tensors: Mapping[str, Tensor], name: str, configured: bool) -> str | None:
    """The stem is the weight's whole name, since fused experts do not end in `weight`."""
    if _STATE in name:
        return name.partition(_STATE)[0]
    module = stem_before(name, "SCB")
    return None if module is None else module + "weight"


def _decode(stored: Stored, config: Config) -> Decoded:
    for kind in ("nf4", "fp4"):
        if _STATE + kind in stored:
            return _decode_4_bits(stored, kind)
    if stored.take("").dtype != "int8":
        raise InputError("it is not int8, and has no quant_state of NF4 or FP4")
    return _decode_8_bits(stored.of_module())


def _decode_8_bits(stored: Stored) -> Decoded:
    weight = stored.take("weight", rank=2)
    scales = stored.take("SCB", dtypes.FLOATS, rank=1)
    if "weight_format" in stored and to_list(stored.take("weight_format", ["uint8"])) != [0]:
        raise InputError("its weight_format is a layout for one kind of GPU; only row-major is supported")
    values = codes.scale(weight, scales.reshape(scales.size, 1), (1, max(weight.shape[1], 1)))
    return Decoded(values.scale(1 / 127), "float32", "LLM.int8", "")


def _decode_4_bits(stored: Stored, kind: str) -> Decoded:
    # The codes may be labelled as floats, and are bytes all the same.
    packed = Tensor(bytes_of(view_of(stored.take("")).values()))
    state = _read_state(stored.take(_STATE + kind, ["uint8"]), kind)
    levels = to_list(_take_levels(stored, ".quant_map", 16))
    if kind == "fp4" and levels[8] == 0:  # The table has +0 where the library gives -0.
        levels[8] = -0.0

    if "nested_blocksize" in state:
        scales = codes.scale(
            _as_row(stored.take(".absmax", ["uint8"])),
            _as_row(stored.take(".nested_absmax", dtypes.FLOATS)),
            (1, whole_number(state, "nested_blocksize")),
            levels=_take_levels(stored, ".nested_quant_map", 256),
        ).add(state["nested_offset"])
    else:
        scales = _as_row(stored.take(".absmax", dtypes.FLOATS))
    # Blocks run on from one row into the next, so the weight is decoded as one long row.
    row = codes.unpack(_as_row(packed), math.prod(state["shape"]), 4, high_first=True)
    values = codes.scale(row, scales, (1, whole_number(state, "blocksize")), levels=codes.levels_from(levels))
    return Decoded(values.reshape(state["shape"]), state["dtype"], kind.upper(), "")


def _read_state(tensor: Tensor, kind: str) -> Config:
    _core.Limit("header").check(tensor.size, "its quant_state")
    try:
        state: Config = json.loads(tensor.tobytes())
        is_sound = (
            state["quant_type"] == kind
            and state["dtype"] in dtypes.FLOATS
            and all(type(size) is int and 0 <= size < 2**48 for size in state["shape"])
            and ("nested_blocksize" not in state or math.isfinite(state["nested_offset"]))
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        is_sound = False
    if not is_sound:
        raise InputError("its quant_state is damaged: it must be JSON with a quant_type, a dtype and a shape")
    return state


def _take_levels(stored: Stored, ending: str, count: int) -> Tensor:
    levels = stored.take(ending, dtypes.FLOATS, rank=1)
    if levels.size != count or not all(abs(level) <= 1 for level in to_list(levels)):
        raise InputError(f"{stored.stem + ending!r} is damaged: it must have {count} values from -1 to 1")
    return levels


def _as_row(tensor: Tensor) -> Tensor:
    return tensor.reshape(1, tensor.size)


SCHEME = Scheme("bitsandbytes", _stem_of, _decode, makes_linear=True)
