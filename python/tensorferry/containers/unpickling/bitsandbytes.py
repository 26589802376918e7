"""The scales of pickled bitsandbytes layers, under the names that their `state_dict()` gives them."""

from __future__ import annotations

import json
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Object, Reading
from tensorferry.checkpoint.tree import Size, TorchConstant
from tensorferry.tensors.encodings.unread import Unread
from tensorferry.tensors.tensor import Tensor, bytes_of, to_list


def read_4bit(packed: Tensor, state: Object) -> Reading:
    """A 4-bit weight, with its tables beside it and its settings as JSON in a tensor of bytes."""
    fields = state.attributes()
    entries = _entries(fields)
    if entries is None or fields.get("packing_format_for_cpu"):
        return Reading(Tensor(Unread("it is a 4-bit bitsandbytes weight in a layout that is not understood")))
    return Reading(packed, companions=list(entries.items()))


def _entries(fields: dict[Any, Any]) -> dict[str, Tensor] | None:
    match fields:
        case {
            "absmax": Tensor() as absmax,
            "code": Tensor() as code,
            "quant_type": str(kind),
            "blocksize": int(block),
            "dtype": TorchConstant(dtype),
            "shape": tuple(shape),
        } if type(shape) is Size or all(type(size) is int for size in shape):
            tensors = {"absmax": absmax, "quant_map": code}
            settings = {"quant_type": kind, "blocksize": block, "dtype": dtype, "shape": shape}
        case _:
            return None
    inner = fields.get("state2")
    match inner.attributes() if isinstance(inner, Object) else inner, fields.get("offset"):
        case None, _:
            pass
        case {
            "absmax": Tensor() as absmax,
            "code": Tensor() as code,
            "blocksize": int(block),
            "dtype": TorchConstant(dtype),
        }, Tensor(size=1) as offset:
            tensors |= {"nested_absmax": absmax, "nested_quant_map": code}
            settings |= {
                "nested_blocksize": block,
                "nested_dtype": dtype,
                "nested_offset": to_list(offset)[0],
            }
        case _:
            return None
    text = Tensor(bytes_of(_core.Span.copy(json.dumps(settings).encode())))
    return {**tensors, f"quant_state.bitsandbytes__{kind}": text}


def add_int8_state(own: dict[Any, Any], others: dict[Any, Any]) -> None:
    """Add an 8-bit layer's row scales. They are on its weight until its first call, and then in its `state`."""
    weight, state = own.get("weight"), others.get("state")
    if not (isinstance(weight, Object) and weight.arguments and isinstance(weight.arguments[0], Tensor)):
        return
    holders = (weight.attributes(), state.attributes() if isinstance(state, Object) else {})
    scales = next((holder["SCB"] for holder in holders if isinstance(holder.get("SCB"), Tensor)), None)
    if scales is not None and weight.arguments[0].dtype == "int8":
        own |= {"weight": weight.arguments[0], "SCB": scales, "weight_format": Tensor.full([], 0, "uint8")}
