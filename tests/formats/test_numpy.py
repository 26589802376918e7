"""NumPy's formats, against NumPy and pickle themselves."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints


def arrays():
    random = np.random.default_rng(0)
    large = random.standard_normal((40, 30, 50), np.float32)  # several blocks, when it is escaped
    plain = {
        code: random.integers(0, 100, (2, 3)).astype(code)
        for code in ("?", "i1", ">u2", "i8", "f2", ">f8", ">c8")
    }
    return {
        **plain,
        "large": large,
        "fortran": large.T,
        "permuted": large.transpose(1, 0, 2),
        "text": np.full(200, 65, "u1"),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3)),
    }


def assert_equal(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("protocol", range(6))
def test_reading_pickles(protocol, tmp_path):
    extras = {
        "number": np.float32(1.5),
        "word": np.str_("né"),
        "long": "é" * 900,
        "raw": bytes(range(256)) * 9,
    }
    (tmp_path / "in").write_bytes(pickle.dumps([arrays(), extras], protocol))
    found, found_extras = tf.load(tmp_path / "in", "numpy")
    assert_equal(found, arrays())
    assert found_extras == extras


@pytest.mark.parametrize("protocol", [None, 2, 4])
def test_writing_pickles(protocol, tmp_path):
    with tf.Output(verify=True) as output:
        output.save(arrays(), tmp_path / "out.pkl", pickle_protocol=protocol)
    assert_equal(pickle.loads((tmp_path / "out.pkl").read_bytes()), arrays())


def test_a_python_2_pickle(tmp_path):
    data = np.arange(200, dtype="<f4").tobytes()
    text = (
        "(dp0\nS'w'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(L200L\nt"
        f"cnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\nS{repr(data)[1:]}\ntbs."
    )
    for newline in ("\n", "\r\n"):
        (tmp_path / "old").write_bytes(text.replace("\n", newline).encode())
        assert tf.open(tmp_path / "old")["w"].tobytes() == data


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_both_ways(save, tmp_path):
    state = {
        **arrays(),
        "labels": np.array(["a", "bc"]),
        "records": np.ones(2, [("x", "f4"), ("y", "i2", (2,))]),
    }
    save(tmp_path / "in.npz", **state)
    tf.convert(tmp_path / "in.npz", tmp_path / "out.npz", verify=True)
    assert_equal(np.load(tmp_path / "out.npz"), state)
    assert_equal(tf.load(tmp_path / "out.npz", "numpy"), state)
    with pytest.raises(tf.InputError, match=r"'labels'.*--exclude"):
        tf.convert(tmp_path / "in.npz", tmp_path / "out.pt")


@pytest.mark.parametrize("name", list(arrays()))
def test_npy_both_ways(name, tmp_path):
    np.save(tmp_path / "in.npy", arrays()[name])
    tf.convert(tmp_path / "in.npy", tmp_path / "out.npy")
    assert_equal({name: np.load(tmp_path / "out.npy")}, {name: arrays()[name]})


@pytest.mark.parametrize("count", [0, 2, 4])
def test_a_wrong_count_of_records_loses_no_array(count, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.ones(3), b=np.ones(2), c=np.ones(4))
    data = bytearray((tmp_path / "in.npz").read_bytes())
    data[-12] = count
    (tmp_path / "in.npz").write_bytes(data)
    with pytest.raises(tf.InputError, match=f"claims {count} records, but its directory has 3"):
        tf.open(tmp_path / "in.npz")


def test_an_object_array_is_read_without_running_it(tmp_path):
    np.save(tmp_path / "in.npy", {"layer": arrays()}, allow_pickle=True)
    assert_equal(tf.load(tmp_path / "in.npy", "numpy")["layer"], arrays())


def test_bfloat16(tmp_path):
    values = np.arange(4).astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "void.npy", values)
    with pytest.raises(tf.InputError, match="--void-as"):
        tf.convert(tmp_path / "void.npy", tmp_path / "out.pt")
    tf.convert(tmp_path / "void.npy", tmp_path / "out.pt", void_as="bfloat16")
    (tmp_path / "typed.pkl").write_bytes(pickle.dumps(values))
    assert fingerprints(tf.open(tmp_path / "out.pt")) == fingerprints(tf.open(tmp_path / "typed.pkl"))
    with pytest.raises(tf.InputError, match="--dtype float32"):
        tf.convert(tmp_path / "out.pt", tmp_path / "out.npy")
