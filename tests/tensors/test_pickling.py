"""Lazy tensors pickle, so that spawned workers can use them."""

import pickle

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, python
from support.models import large, weights


def test_a_tensor_of_a_file_travels_as_its_place(tmp_path):
    tensor = tf.open(large(tmp_path / "m.pt", 2))["w1"][3:, ::2].T.cast("float16")
    data = pickle.dumps(tensor)
    result = python(
        "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])).sha256())", data.hex()
    )
    assert (len(data) < 1000, result.stdout.strip()) == (True, tensor.sha256())


@pytest.mark.parametrize("name", ["m.pt", "m.safetensors", "m.npz", "m.ark", "m.ark.txt", "m.pt.gz", "m.t7"])
def test_a_whole_checkpoint(name, tmp_path):
    tf.save(weights(), tmp_path / name)
    checkpoint = tf.open(tmp_path / name)
    assert fingerprints(pickle.loads(pickle.dumps(checkpoint))) == fingerprints(checkpoint)


def test_ties_are_kept(tmp_path):
    shared = tf.Tensor.full([4], 1)
    tf.save({"a": shared, "b": shared}, tmp_path / "m.pt")
    copies = {name: pickle.loads(pickle.dumps(tensor)) for name, tensor in tf.open(tmp_path / "m.pt").items()}
    assert len(tf.save(copies, tmp_path / "o.pt").tied) == 1


def test_a_file_that_is_replaced(tmp_path):
    tf.save(weights(0), tmp_path / "m.pt")
    tensor = tf.open(tmp_path / "m.pt")["a.weight"]
    early = pickle.dumps(tensor)
    tf.save(weights(1), tmp_path / "m.pt", force=True)
    with pytest.raises(tf.InputError, match="changed"):
        pickle.loads(early)
    assert pickle.loads(pickle.dumps(tensor)).sha256() == tensor.sha256()


def test_a_stored_crc_is_still_checked(tmp_path):
    tf.save({"w": np.frombuffer(b"weights!", np.uint8)}, tmp_path / "m.pt")
    (tmp_path / "m.pt").write_bytes((tmp_path / "m.pt").read_bytes().replace(b"weights!", b"weighty!"))
    copy = pickle.loads(pickle.dumps(tf.open(tmp_path / "m.pt")["w"][:2]))
    with pytest.raises(tf.InputError, match="CRC"):
        copy.sha256()
