"""PDNN files, spelled as Python 2 and `numpy.savetxt` spell them."""

import io
import json
import pickle
from itertools import pairwise

import numpy as np


def as_text(array):
    stream = io.StringIO()
    np.savetxt(stream, array)
    return stream.getvalue()


def dense(sizes, dialect="numbered", label="sigmoid", seed=0):
    rng = np.random.default_rng(seed)
    arrays = {}
    for i, shape in enumerate(pairwise(sizes)):
        prefix = "logreg" if i == len(sizes) - 2 else f"{i} {label}"
        weight, bias = (f"W{i}", f"b{i}") if dialect == "numbered" else (f"{prefix} W", f"{prefix} b")
        arrays[weight] = rng.standard_normal(shape).astype("float32")
        arrays[bias] = rng.standard_normal(shape[1]).astype("float32")
    return arrays


def write_json(path, arrays):
    path.write_text(
        json.dumps({key: as_text(value) for key, value in arrays.items()}, indent=2, sort_keys=True)
    )
    return path


def write_pickle(path, content, protocol=0):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def read_json(path):
    """As PDNN reads it."""
    return {
        key: np.loadtxt(io.StringIO(text), ndmin=2 if "W" in key else 1).astype("float32")
        for key, text in json.loads(path.read_text()).items()
    }


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for key, array in expected.items():
        assert (found[key].shape, found[key].tobytes()) == (array.shape, array.tobytes()), key
