"""The values of torchao's quantized tensors, bit for bit as their own `dequantize()` computes them."""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint.objects import Object
from tensorferry.errors import InputError
from tensorferry.tensors import codes
from tensorferry.tensors.tensor import Tensor, to_list


def dequantize(tensor: Object, dtype: str, shape: tuple[int, ...]) -> Tensor:
    """The values of a tensor subclass that claims this `dtype` and `shape`."""
    package, kind = tensor.class_name.partition(".")[0], tensor.class_name.rpartition(".")[2]
    fields = tensor.attributes()
    values = None
    if package == "torchao" and kind in ("Int8Tensor", "IntxUnpackedToInt8Tensor", "Float8Tensor"):
        values = _scaled(fields.get("qdata"), fields, fields.get("block_size"), dtype)
    elif package == "torchao" and kind == "AffineQuantizedTensor":
        values = _affine(fields, dtype)
    elif package == "torchao" and kind == "LinearActivationQuantizedTensor":  # It only quantizes its input.
        inner = fields.get("original_weight_tensor")
        if isinstance(inner, Object) and inner.class_name != tensor.class_name:
            values = dequantize(inner, dtype, shape)
    elif package == "torchao" and kind == "NF4Tensor":
        values = _normal_float(fields, dtype, shape)
    if values is None or values.shape != shape:
        raise InputError(f"the values of this {tensor.class_name} cannot be computed without its library")
    return values.cast(dtype)


def _affine(fields: dict[Any, Any], dtype: str) -> Tensor | None:
    """What torchao wrote before each scheme had a class of its own. Only unpacked layouts are understood."""
    stored = fields.get("tensor_impl")
    if not isinstance(stored, Object):
        return None
    parts, domain = stored.attributes(), fields.get("zero_point_domain")
    if stored.class_name.endswith(".Float8AQTTensorImpl") and not parts.get("transposed"):
        return _scaled(parts.get("float8_data"), parts, fields.get("block_size"), dtype)
    has_float_zeros = isinstance(domain, Object) and domain.arguments[-1:] in ((2,), ("FLOAT",))
    if stored.class_name.endswith(".PlainAQTTensorImpl") and not has_float_zeros:
        return _scaled(parts.get("int_data"), parts, fields.get("block_size"), dtype)
    return None


def _scaled(stored: Any, fields: dict[Any, Any], block: Any, dtype: str) -> Tensor | None:
    """(code - zero point) * scale, with one scale for each block."""
    scales, zeros = fields.get("scale"), fields.get("zero_point")
    if not (isinstance(stored, Tensor) and isinstance(scales, Tensor) and stored.size and stored.ndim):
        return None
    # With this scale, the weights are right only for inputs that are multiplied by it.
    if fields.get("act_pre_scale") is not None:
        return None
    if scales.size == 1:
        block = stored.shape
    elif stored.dtype.startswith("float8") and scales.ndim == stored.ndim and scales.size:
        block = [size // count for size, count in zip(stored.shape, scales.shape, strict=True)]
    is_block = isinstance(block, list | tuple) and all(type(size) is int and size > 0 for size in block)
    if not is_block or len(block) != stored.ndim:
        return None
    counts = [size // length for size, length in zip(stored.shape, block, strict=True)]
    if any(size % length for size, length in zip(stored.shape, block, strict=True)):
        return None
    if zeros is not None and not (isinstance(zeros, Tensor) and zeros.size == scales.size):
        return None
    # As one matrix, whose rows are those of all the matrices in a stack.
    columns, rows = stored.shape[-1], stored.size // stored.shape[-1]
    block_rows = rows * counts[-1] // scales.size
    if scales.size > 1 and any(length > 1 for length in block[:-2]):
        return None
    zeros = None if zeros is None else zeros.reshape(counts).reshape(-1, counts[-1]).cast(dtype)
    scales = scales.reshape(counts).reshape(-1, counts[-1])
    values = codes.scale(stored.reshape(rows, columns), scales, (block_rows, block[-1]), zeros=zeros)
    return values.reshape(stored.shape)


def _normal_float(fields: dict[Any, Any], dtype: str, shape: tuple[int, ...]) -> Tensor | None:
    """Four-bit codes into a table. Their scales are quantized too, and every step rounds to `dtype`."""
    match fields:
        case {
            "quantized_data": Tensor(ndim=1) as packed,
            "nf4": Tensor(shape=(16,)) as levels,
            "block_size": int(block),
            "quantized_scalers": Tensor(ndim=1) as stored,
            "quantization_factor": Tensor(ndim=1) as factors,
            "scaler_mean": Tensor(size=1) as mean,
        } if factors.size and block * stored.size == 2 * packed.size:
            pass
        case _:
            return None
    quotients = (
        stored.reshape(factors.size, -1).cast("float32").numpy() / factors.cast("float32").numpy()[:, None]
    )
    scales = Tensor.from_array(quotients).cast(dtype).add(to_list(mean)[0]).reshape(-1, 1)
    unpacked = codes.unpack(packed, 2 * packed.size, 4, high_first=True).reshape(-1, block)
    return codes.scale(unpacked, scales, (1, block), levels=levels).reshape(shape)
