"""PDNN's containers and dialects, and the ways into them."""

import bz2
import gzip
import json
import pickle
import pickletools

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, run, sample
from support.pdnn import as_text, assert_same, dense, read_json, write_json, write_pickle


@pytest.mark.parametrize("dialect", ["numbered", "named"])
@pytest.mark.parametrize("sizes", [(3, 4, 2), (1, 1, 5, 1), (150, 90, 2)])
def test_every_container_keeps_shapes_and_bits(tmp_path, dialect, sizes):
    arrays = dense(sizes, dialect)
    texts = {key: as_text(array) for key, array in arrays.items()}
    files = [
        write_json(tmp_path / "json", arrays),
        write_pickle(tmp_path / "arrays", {key: np.asfortranarray(array) for key, array in arrays.items()}),
        write_pickle(tmp_path / "text0", texts),
        write_pickle(tmp_path / "text2", texts, 2),
    ]
    for file in files:
        assert tf.open(file).format == "pdnn"
        assert_same(tf.load(file, "numpy"), arrays)


def test_json_as_editors_save_it(tmp_path):
    file = tmp_path / "model"
    file.write_bytes(b'\xef\xbb\xbf\r\n{ "b0" :"1 -inf",\r\n\r\n"W0":"1e0\\t.5\\r\\n+2 nan"}\r\n')
    found = tf.load(file, "numpy")
    np.testing.assert_array_equal(found["W0"], [[1, 0.5], [2, np.nan]])
    np.testing.assert_array_equal(found["b0"], [1, -np.inf])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"W0": "1 2\\n3', "cut off"),
        ('{"W0": "1 2\\n"', "cut off"),
        ('{"W0": "1 2\\n3\\n"}', "differ in length"),
        ('{"W0": "1",\n"W0": "1"}', "twice"),
        ('{"W0": "1",\n"epoch": "1"}', "line 2"),
        ('{"W0": "1", "b0": [1]}', "expected '\"'"),
        ('{"b0": "1 2\\n3 4\\n"}', "should be a vector"),
        ('{"W0": "1 x"}', "not a number"),
        ('{"W0": "1"} {', "end of the file"),
    ],
)
def test_damaged_json_is_explained(tmp_path, text, message):
    (tmp_path / "model").write_text(text)
    result = run("convert", tmp_path / "model", tmp_path / "out.pt")
    assert result.status == 3
    assert message in result.stderr
    assert not (tmp_path / "out.pt").exists()


def test_other_pickles_are_not_claimed(tmp_path):
    assert tf.open(write_pickle(tmp_path / "a", {"W0": np.ones((1, 1)), "epoch": 3})).format == "pickle"


def test_a_damaged_pickle_is_not_blamed_on_json(tmp_path):
    file = write_pickle(tmp_path / "a.pkl", dense((3, 2), "named"))
    file.write_bytes(file.read_bytes()[:-40])
    result = run("inspect", file)
    assert result.status == 3
    assert "JSON" not in result.stderr


@pytest.mark.parametrize(
    ("suffix", "unpack"), [("", bytes), (".gz", gzip.decompress), (".bz2", bz2.decompress)]
)
def test_written_json_reads_as_pdnn_reads_it(tmp_path, suffix, unpack):
    arrays = dense((1, 70, 1, 3))
    target = tmp_path / f"a.param{suffix}"
    tf.save(arrays, target, to="pdnn", verify=True)
    (tmp_path / "plain").write_bytes(unpack(target.read_bytes()))
    assert_same(read_json(tmp_path / "plain"), arrays)


def test_written_pickle_is_for_python_2(tmp_path):
    arrays = dense((3, 4, 2), "named")
    tf.save(arrays, tmp_path / "a.pkl", to="pdnn", verify=True)
    data = (tmp_path / "a.pkl").read_bytes()
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(data)) == 2
    assert_same(pickle.loads(data), arrays)


@pytest.mark.parametrize(
    ("tensors", "advice"),
    [({"fc.weight": np.ones((2, 2))}, "tensorferry pdnn"), ({"W0": np.ones(3)}, "--map"), ({}, "--like")],
)
def test_what_pdnn_cannot_hold_names_what_helps(tmp_path, tensors, advice):
    with pytest.raises(tf.InputError, match=advice):
        tf.save(tensors, tmp_path / "a.param")


def test_cfg_inspects_as_a_pickle_without_tensors():
    found = run("inspect", sample("pdnn/cnn.cfg"), "--json").json()
    assert (found["format"], found["tensors"]) == ("pickle", [])


@pytest.mark.parametrize("name", ["cnn.param", "maxout.param", "named_text.json", "mx_cnn_text.json"])
def test_convert_takes_the_recipes_file_back(tmp_path, name):
    tf.recipes.pdnn(sample(f"pdnn/{name}"), tmp_path / "a.pt")
    tf.convert(tmp_path / "a.pt", tmp_path / "b.param", verify=True)
    assert fingerprints(tf.open(tmp_path / "b.param")) == fingerprints(tf.open(sample(f"pdnn/{name}")))


@pytest.mark.parametrize("name", ["cnn.param", "deep12.param", "mx_kahan.pkl", "mx_start_layer1.pkl"])
def test_like_restores_keys_and_container(tmp_path, name):
    original = sample(f"pdnn/{name}")
    tf.recipes.pdnn(original, tmp_path / "a.pt")
    tf.convert(tmp_path / "a.pt", tmp_path / "tuned", like=original, verify=True)
    assert fingerprints(tf.open(tmp_path / "tuned")) == fingerprints(tf.open(original))
    assert (tmp_path / "tuned").read_bytes()[:1] == (b"\x80" if name.endswith(".pkl") else b"{")


def test_like_zeroes_the_momentum_of_changed_layers(tmp_path):
    arrays = dense((3, 4, 2), "named")
    arrays |= {key.replace(" W", " dW"): array for key, array in arrays.items()}
    original = write_pickle(tmp_path / "a.pkl", arrays)
    tf.recipes.pdnn(original, tmp_path / "a.pt")
    state = tf.load(tmp_path / "a.pt", "numpy")
    tf.save({**state, "2.weight": state["2.weight"] + 1}, tmp_path / "tuned", like=original)
    changes = {"logreg W": arrays["logreg W"] + 1, "logreg dW": np.zeros((4, 2), "float32")}
    assert_same(pickle.loads((tmp_path / "tuned").read_bytes()), arrays | changes)


def test_like_reports_every_misfit(tmp_path):
    original = write_json(tmp_path / "a.param", dense((3, 4, 2)))
    state = {"0.weight": np.ones((3, 4)), "0.bias": np.ones(4), "2.weight": np.ones((2, 4)), "x": np.ones(1)}
    with pytest.raises(tf.InputError, match=r"(?s)missing: '2.bias'.*no place: 'x'.*shape: '0.weight'"):
        tf.save(state, tmp_path / "b.param", like=original)


def test_a_cfg_that_does_not_fit_is_reported_and_the_weights_convert(tmp_path):
    model = write_json(tmp_path / "a.param", dense((3, 4, 2)))
    write_pickle(tmp_path / "a.cfg", {"hidden_layers_sizes": [9], "n_outs": 2, "activation_text": "tanh"})
    report = tf.convert(model, tmp_path / "a.npz")
    assert "a.cfg says 9" in report.warnings[0]
    assert sorted(report.written) == sorted(json.loads(model.read_text()))
