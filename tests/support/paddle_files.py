"""Paddle's files, assembled by hand."""

import json
import pickle
import struct

import numpy as np

CODES = {"int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def description(array):
    return field(1, CODES[array.dtype.name]) + b"".join(field(2, size) for size in array.shape)


def record(array, header=bytes(12)):
    described = description(array)
    return header + struct.pack("<Ii", 0, len(described)) + described + array.tobytes()


def program(arrays, operators=()):
    """Each operator is (type, slot, variable, whether it transposes)."""
    block = field(1, 0) + field(2, -1) + field(3, field(1, "feed") + field(2, field(1, 9)) + field(3, 1))
    for name, array in arrays.items():
        declared = field(1, 7) + field(3, field(1, description(array)))
        block += field(3, field(1, name) + field(2, declared) + field(3, 1))
    for kind, slot, name, transposes in operators:
        attribute = field(1, "trans_y") + field(10, int(transposes))
        block += field(4, field(1, field(1, slot) + field(2, name)) + field(3, kind) + field(4, attribute))
    return field(1, block)


def pir_program(arrays, operators=()):
    """The same as PIR JSON, where a weight is an operator's second input."""
    numbers = {name: number for number, name in enumerate(arrays, 1)}
    ops = []
    for name, array in arrays.items():
        declared = {
            "#": "0.t_dtensor",
            "D": [{"#": f"0.t_{array.dtype.kind}{8 * array.itemsize}"}, array.shape],
        }
        ops.append({"#": "p", "A": [0, 1, 1, name], "O": {"%": numbers[name], "TT": declared}})
    for kind, _, name, transposes in operators:
        attribute = {"N": "transpose_y", "AT": {"#": "0.a_bool", "D": transposes}}
        ops.append({"#": f"1.{kind}", "A": [attribute], "I": [{"%": -1}, {"%": numbers[name]}]})
    content = {
        "base_code": {"magic": "pir", "version": 4},
        "program": {"regions": [{"blocks": [{"ops": ops}]}]},
    }
    return json.dumps(content).encode()


def write_variables(folder, arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(record(array))
    return folder


def write_pickle(path, content, protocol=4):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def random_arrays(shapes):
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape).astype("float32") for name, shape in shapes.items()}


TOKENS = ["[PAD]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "[UNK]"]


def fluid_ernie(folder, layers=1, extra=None, dtype="float32", **settings):
    """A model of width 4 with both pretraining heads. `extra` adds shapes by name, or removes them with None."""
    shapes = {"word_embedding": (9, 4), "pos_embedding": (5, 4), "sent_embedding": (2, 4)}
    dense = {"pooled_fc": (4, 4), "mask_lm_trans_fc": (4, 4), "next_sent_fc": (4, 2)}
    norms = ["pre_encoder", "mask_lm_trans"]
    for layer in (f"encoder_layer_{number}" for number in range(layers)):
        dense |= {f"{layer}_multi_head_att_{fc}_fc": (4, 4) for fc in ("query", "key", "value", "output")}
        dense |= {f"{layer}_ffn_fc_0": (4, 16), f"{layer}_ffn_fc_1": (16, 4)}
        norms += [f"{layer}_post_att", f"{layer}_post_ffn"]
    for name, shape in dense.items():
        shapes |= {f"{name}.w_0": shape, f"{name}.b_0": shape[1:]}
    shapes |= {f"{name}_layer_norm_{part}": (4,) for name in norms for part in ("scale", "bias")}
    shapes |= {"mask_lm_out_fc.b_0": (9,), **(extra or {})}
    arrays = random_arrays({name: shape for name, shape in shapes.items() if shape})
    write_variables(folder / "params", {name: array.astype(dtype) for name, array in arrays.items()})
    config = {"hidden_size": 4, "num_hidden_layers": layers, "num_attention_heads": 2, "hidden_act": "relu"}
    (folder / "ernie_config.json").write_text(json.dumps(config | settings))
    (folder / "vocab.txt").write_text("".join(f"{token}\t{i}\n" for i, token in enumerate(TOKENS)))
    return folder
