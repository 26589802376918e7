import json

import ml_dtypes
import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, wire

MATRIX = np.random.default_rng(0).normal(size=(12, 30)).astype("f4")


def saved(tmp_path, tree):
    (tmp_path / "state").write_bytes(wire.msgpack(tree))
    return tmp_path / "state"


def chunked(array, count):
    chunks = {str(n): chunk for n, chunk in enumerate(np.array_split(array.ravel(), count))}
    shape = {str(axis): size for axis, size in enumerate(array.shape)}
    return {"__msgpack_chunked_array__": True, "shape": shape, "chunks": dict(sorted(chunks.items()))}


def test_arrays_and_plain_values_keep_their_tree(tmp_path):
    plain = {"note": "long " * 1000, "step": -70_000, "rate": 0.5, "z": 1 - 2j, "none": None, "key": b"\0\1"}
    arrays = {"kernel": MATRIX, "half": MATRIX.astype(ml_dtypes.bfloat16), "tiny": np.ones(5, "u1")}
    found = tf.open(
        saved(tmp_path, {**plain, "params": arrays, "list": [np.float32(2)], "big": chunked(MATRIX, 12)})
    )
    wanted = tf.Checkpoint({"params": arrays, "list": [np.array(2, "f4")], "big": MATRIX})
    assert (found.format, fingerprints(found)) == ("flax", fingerprints(wanted))
    assert {key: found.tree[key] for key in plain} == plain


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data + b"\0", "1 bytes follow"),
        (lambda data: data.replace(b"\xa1b", b"\xa1a"), "'a' is repeated"),
        (lambda data: data.replace(b"float32", b"float64"), "is float64 .12, 30., but has 1440 bytes"),
        (lambda data: data.replace(b"float32", b"float31"), "dtype 'float31'"),
        (lambda data: data.replace(b"\xa12\xc8", b"\xa13\xc8"), "not numbered from 0"),
    ],
)
def test_damage_is_named(change, cause, tmp_path):
    path = saved(tmp_path, {"a": MATRIX, "b": chunked(MATRIX, 3)})
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(tf.InputError, match=cause):
        tf.open(path, from_="flax")


def test_the_outline_of_an_orbax_checkpoint_is_refused(tmp_path):
    with pytest.raises(tf.InputError, match=r"Orbax checkpoint, and 'params\.w'"):
        tf.open(saved(tmp_path, {"params": {"w": "PLACEHOLDER://params.w"}}))


def test_the_shards_of_transformers_are_read_together(tmp_path):
    places = {f"layer/{n}/kernel": f"flax_model-0000{n + 1}-of-00002.msgpack" for n in range(2)}
    for n, file in enumerate(places.values()):
        (tmp_path / file).write_bytes(wire.msgpack({"layer": {str(n): {"kernel": MATRIX}}}))
    (tmp_path / "flax_model.msgpack.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": places})
    )
    assert list(tf.open(tmp_path)) == ["layer.0.kernel", "layer.1.kernel"]
