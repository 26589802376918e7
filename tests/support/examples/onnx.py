"""ONNX models, written without the onnx package."""

import numpy as np

from support import wire

CODES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}


def tensor(name, array, values=None):
    """`values` are the fields to write in place of the array's bytes."""
    content = {9: array.tobytes()} if values is None else values
    return {1: list(array.shape), 2: CODES[array.dtype.name], 8: name, **content}


def node(operation, inputs, outputs, name="", **attributes):
    return {
        1: inputs,
        2: outputs,
        3: name,
        4: operation,
        5: [{1: key, **value} for key, value in attributes.items()],
    }


def graph(initializers=(), nodes=()):
    return {1: list(nodes), 5: list(initializers), 11: {1: "x"}}


def save(path, graph, more=None):
    path.write_bytes(wire.message({1: 10, 2: "tests", 7: graph, 8: {2: 21}, **(more or {})}))
    return path


def write(folder):
    weight = np.random.default_rng(0).normal(size=(30, 20)).astype("f4")
    product = node("MatMul", ["x", "onnx::MatMul_3"], ["y"], "/fc/MatMul")
    return save(folder / "model.onnx", graph([tensor("onnx::MatMul_3", weight)], [product]))
