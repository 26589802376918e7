"""Quantised weights of any size in each scheme, with their float32 values computed in NumPy."""

import json
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tensorferry as tf

E4M3, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")


class Weight(NamedTuple):
    tensors: dict
    config: dict
    values: np.ndarray
    dtype: str
    name: str = "m.weight"

    def save(self, folder, **changes):
        """Write a model's folder. A change of None removes a tensor."""
        tensors = {
            f"m.{name}": value for name, value in {**self.tensors, **changes}.items() if value is not None
        }
        tf.save({**tensors, "norm.weight": np.ones(4, BF16)}, folder / "model.safetensors")
        config = {"model_type": "llama", "dtype": "bfloat16", "quantization_config": self.config}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def configured(self, **settings):
        return self._replace(config={**self.config, **settings})


def pack(codes, bits):
    """Along the last axis into int32 words, from their lowest bits."""
    stream = (codes.astype("u1")[..., None] >> np.arange(bits, dtype="u1") & 1).reshape(*codes.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (codes.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view("<i4")


def _scales(rng, shape, dtype="f4"):
    return rng.uniform(1e-3, 2e-2, shape).astype(dtype)


def _spread(per_block, block, shape):
    return per_block.astype("f4").repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


def _fp8_codes(rng, shape):
    codes = rng.integers(0, 256, shape, dtype="u1")
    return np.where(codes & 127 == 127, 0, codes).astype("u1").view(E4M3)


def _nibbles(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).astype("u1")


def block_fp8(rng, rows, columns, block=(48, 100), experts=()):
    codes = _fp8_codes(rng, (*experts, rows, columns))
    scales = _scales(rng, (*experts, -(-rows // block[0]), -(-columns // block[1])))
    values = codes.astype("f4") * _spread(scales, block, codes.shape)
    config = {"quant_method": "fp8", "weight_block_size": list(block)}
    return Weight({"weight": codes, "weight_scale_inv": scales}, config, values, "bfloat16")


def _compressed(name, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": name, "config_groups": groups}


def channel_int8(rng, rows, columns):
    codes, scales = rng.integers(-128, 128, (rows, columns), dtype="i1"), _scales(rng, (rows, 1), "f2")
    config = _compressed("int-quantized", type="int", num_bits=8, strategy="channel")
    return Weight({"weight": codes, "weight_scale": scales}, config, codes * scales.astype("f4"), "float16")


def packed_integers(rng, rows, columns, bits=4, size=32):
    """With zero points and act-order."""
    codes, groups = rng.integers(0, 2**bits, (rows, columns)), rng.permutation(np.arange(columns) // size)
    zeros, scales = (
        rng.integers(0, 2**bits, (rows, columns // size)),
        _scales(rng, (rows, columns // size), BF16),
    )
    tensors = {
        "weight_packed": pack(codes, bits),
        "weight_scale": scales,
        "weight_zero_point": pack(zeros.T, bits).T,
        "weight_g_idx": groups.astype("i4"),
        "weight_shape": np.array(codes.shape),
    }
    settings = {
        "num_bits": bits,
        "strategy": "group",
        "group_size": size,
        "symmetric": False,
        "actorder": "group",
    }
    values = (codes - zeros[:, groups]).astype("f4") * scales.astype("f4")[:, groups]
    return Weight(tensors, _compressed("pack-quantized", type="int", **settings), values, "bfloat16")


def nvfp4(rng, rows, columns):
    codes, scales = (
        rng.integers(0, 16, (rows, columns)),
        rng.uniform(1, 400, (rows, columns // 16)).astype(E4M3),
    )
    divisor = np.array([3001.7], "f4")
    tensors = {"weight_packed": _nibbles(codes), "weight_scale": scales, "weight_global_scale": divisor}
    config = _compressed(
        "nvfp4-pack-quantized", type="float", num_bits=4, strategy="tensor_group", group_size=16
    )
    values = E2M1[codes] * _spread(scales.astype("f4") / divisor, (1, 16), codes.shape)
    return Weight(tensors, config, values, "bfloat16")


def gpt_oss(rng, rows, columns):
    codes, exponents = (
        rng.integers(0, 16, (2, rows, columns)),
        rng.integers(110, 130, (2, rows, columns // 32)),
    )
    tensors = {
        "up_proj_blocks": _nibbles(codes).reshape(2, rows, -1, 16),
        "up_proj_scales": exponents.astype("u1"),
    }
    values = E2M1[codes] * _spread(2.0 ** (exponents - 127), (1, 32), codes.shape)
    return Weight(tensors, {"quant_method": "mxfp4"}, values.swapaxes(1, 2), "bfloat16", "m.up_proj")


def gptq(rng, rows, columns, bits=4, version=1, size=32):
    codes, groups = rng.integers(0, 2**bits, (rows, columns)), rng.permutation(np.arange(columns) // size)
    zeros = rng.integers(bits == 3, 2**bits, (columns // size, rows))
    scales, words = _scales(rng, zeros.shape, "f2"), pack(zeros, bits)
    if version == 1:
        words = pack(zeros - 1, bits) if bits == 3 else words - pack(np.ones_like(zeros), bits)
    tensors = {
        "qweight": pack(codes, bits).T,
        "qzeros": words,
        "scales": scales,
        "g_idx": groups.astype("i4"),
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": size, "desc_act": True}
    config["checkpoint_format"] = "gptq" if version == 1 else "gptq_v2"
    return Weight(tensors, config, (codes - zeros[groups].T).astype("f4") * scales[groups].T, "float16")


def awq(rng, rows, columns, size=32):
    codes, zeros = rng.integers(0, 16, (columns, rows)), rng.integers(0, 16, (columns // size, rows))
    scales = _scales(rng, zeros.shape, "f2")
    order = (np.arange(0, rows, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    tensors = {"qweight": pack(codes[:, order], 4), "qzeros": pack(zeros[:, order], 4), "scales": scales}
    config = {"quant_method": "awq", "bits": 4, "group_size": size, "version": "GEMM", "zero_point": True}
    return Weight(
        tensors, config, ((codes - zeros.repeat(size, 0)).astype("f4") * scales.repeat(size, 0)).T, "float16"
    )


def nf4(rng, rows, columns):
    """Doubly quantised, with an odd number of values, so that the last block and the last byte are partial."""
    shape = [rows - 1, columns - 1]
    count = shape[0] * shape[1]
    codes, absmax = rng.integers(0, 16, count + 1), rng.integers(0, 256, -(-count // 64), dtype="u1")
    levels, nested_levels = (np.sort(rng.uniform(-1, 1, size)).astype("f4") for size in (16, 256))
    nested = _scales(rng, -(-absmax.size // 256))
    state = {"quant_type": "nf4", "blocksize": 64, "shape": shape, "dtype": "float16"}
    state |= {"nested_blocksize": 256, "nested_offset": 0.0312345678}
    tensors = {
        "weight": (codes[::2] << 4 | codes[1::2]).astype("u1")[:, None],
        "weight.absmax": absmax,
        "weight.quant_map": levels,
        "weight.nested_absmax": nested,
        "weight.nested_quant_map": nested_levels,
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), "u1"),
    }
    scales = nested_levels[absmax] * nested.repeat(256)[: absmax.size] + np.float32(state["nested_offset"])
    values = (levels[codes[:count]] * scales.repeat(64)[:count]).reshape(shape)
    return Weight(tensors, {"quant_method": "bitsandbytes", "load_in_4bit": True}, values, "float16")


def llm_int8(rng, rows, columns):
    codes, scales = rng.integers(-127, 128, (rows, columns), dtype="i1"), _scales(rng, rows)
    tensors = {"weight": codes, "SCB": scales, "weight_format": np.zeros((), "u1")}
    values = codes * scales[:, None] * np.float32(1 / 127)
    return Weight(tensors, {"quant_method": "bitsandbytes", "load_in_8bit": True}, values, "float32")


SCHEMES = [block_fp8, channel_int8, packed_integers, nvfp4, gpt_oss, gptq, awq, nf4, llm_int8]


def small(scheme, **options):
    return scheme(np.random.default_rng(0), 64, 128, **options)
