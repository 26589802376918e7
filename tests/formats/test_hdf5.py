import json
import sys
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, run
from support.examples.hdf5 import keras_2, keras_3
from tensorferry.formats.hdf5 import reader
from tensorferry.tensors.tensor import view_of

MATRIX = np.random.default_rng(0).normal(size=(9, 8)).astype("f4")
DENSE = [MATRIX, MATRIX[0]]


def test_every_layout_gives_h5pys_values(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_SLAB", 16)
    cube = np.arange(5 * 6 * 7, dtype=">i4").reshape(5, 6, 7)
    narrow = h5py.h5t.STD_I16LE.copy()
    narrow.set_precision(12)
    with h5py.File(tmp_path / "data", "w", userblock_size=1024) as file:
        file.update({"plain": MATRIX, "big": cube, "mask": MATRIX > 0, "scalar": 2j, "none": MATRIX[:0]})
        file.create_dataset("group/gzip", data=cube, chunks=(2, 4, 3), compression="gzip", shuffle=True)
        file.create_dataset("group/chunked", data=MATRIX, chunks=(2, 3))
        file.create_dataset("unwritten", (2, 3), "f4", fillvalue=1.5)
        file.create_dataset("narrow", data=[-5, 7], dtype=h5py.Datatype(narrow))
        wanted = {}
        file.visititems(lambda name, each: wanted.update({name: each[...]} if hasattr(each, "shape") else {}))
        file.update({"text": "words", "soft": h5py.SoftLink("/plain"), "group/up": file["/"]})
    found = tf.open(tmp_path / "data")
    assert fingerprints(found) == fingerprints(
        tf.Checkpoint({k.replace("/", "."): v for k, v in wanted.items()})
    )
    assert (set(found.dropped), found.layers) == ({"text", "soft", "group.up"}, {})
    assert "never written, and hold only a fill value: 'unwritten'" in found.warnings[1]
    assert view_of(found["plain"]).source.size == MATRIX.nbytes


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_other_files_are_not_opened(way, tmp_path):
    other = keras_3(tmp_path / "other.h5", {"layers/dense": DENSE})
    with h5py.File(tmp_path / "model.h5", "w") as file:
        if way == "link":
            file["w"] = h5py.ExternalLink(other, "layers")
        elif way == "storage":
            file.create_dataset("w", (4,), "u1", external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout((8,), "f4")
            layout[:] = h5py.VirtualSource(other, "layers/dense/vars/1", (8,))
            file.create_virtual_dataset("w", layout)
    with pytest.raises(tf.InputError, match="not opened"):
        tf.open(tmp_path / "model.h5")


def test_keras_2_lists_its_order_and_its_classes(tmp_path):
    layers = {
        "z": {"z/kernel:0": MATRIX[None], "z/bias:0": MATRIX[0]},
        "dense_10": {"dense_10/kernel:0": MATRIX},
        "dense_2": {"dense_2/kernel:0": MATRIX[None]},
    }
    path = keras_2(tmp_path / "model.h5", layers, {"z": "Conv1D", "dense_2": "EinsumDense"})
    names = [f"model_weights.{name}:0" for name in ("z.z.kernel", "z.z.bias", "dense_10.dense_10.kernel")]
    assert list(tf.open(path))[:3] == names
    assert tf.open(path).layers == dict(zip(names, ["conv", "conv", "linear"], strict=True))
    with h5py.File(path, "r+") as file:
        del file["model_weights/z/z/bias:0"]
    with pytest.raises(tf.InputError, match="lists 'model_weights/z/z/bias:0' without holding"):
        tf.open(path)


def test_keras_3_is_in_the_order_of_writing(tmp_path):
    layers = {f"layers/{name}_{n}": DENSE for n in range(1, 40) for name in ("dense", "a_custom_layer")}
    layers["optimizer"] = [MATRIX] * 12
    found = tf.open(keras_3(tmp_path / "model.weights.h5", layers))
    wanted = [
        f"{name}/vars/{n}".replace("/", ".") for name, arrays in layers.items() for n in range(len(arrays))
    ]
    assert list(found) == wanted
    assert found.layers == {name: "linear" for name in wanted if "dense" in name}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_is_read_and_checked(method, tmp_path):
    half = MATRIX.astype(ml_dtypes.bfloat16)
    weights = keras_3(tmp_path / "weights", {"layers/dense": [half.view("V2")]})
    with h5py.File(weights, "r+") as file:
        file["layers/dense/vars/0"].attrs["dtype"] = "bfloat16"
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w", method) as archive:
        archive.writestr("config.json", "{}")
        archive.write(weights, "model.weights.h5")
    assert fingerprints(tf.open(path)) == fingerprints(tf.Checkpoint({"layers.dense.vars.0": half}))
    if method == zipfile.ZIP_STORED:
        path.write_bytes(path.read_bytes().replace(half.tobytes(), (-half).tobytes()))
        assert "CRC-32" in run("convert", path, tmp_path / "out.pt").stderr


def test_shards_are_read_together(tmp_path):
    places = {f"/layers/dense_{n}/vars": [f"model_0000{n}.weights.h5"] for n in range(2)}
    (tmp_path / "model.weights.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    shards = [keras_3(tmp_path / file, {name[1:-5]: DENSE}) for name, (file,) in places.items()]
    for path in (tmp_path, *tmp_path.iterdir()):
        assert list(tf.open(path)) == [f"layers.dense_{n}.vars.{v}" for n in range(2) for v in range(2)]
    shards[1].unlink()
    with pytest.raises(tf.InputError, match="is missing"):
        tf.open(shards[0])


def test_without_h5py_the_extra_is_named(tmp_path, monkeypatch):
    path = keras_3(tmp_path / "model.h5", {})
    monkeypatch.delitem(sys.modules, reader.__name__)
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "tensorferry[hdf5]" in run("inspect", path).stderr


def test_a_damaged_heap_does_not_hang_hdf5(tmp_path):
    data = bytearray(keras_2(path := tmp_path / "model.h5", {"a": {"a/kernel:0": MATRIX}}).read_bytes())
    data[data.index(b"GCOL") + 24] ^= 0x80  # the first string's length
    path.write_bytes(data)
    with pytest.raises(tf.InputError, match="heap of strings is damaged"):
        tf.open(path)


def test_a_file_without_arrays_of_numbers_is_refused(tmp_path):
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["layers"], file.attrs["bias"] = np.ones(3, [("w", "f4"), ("b", "f4")]), MATRIX
    with pytest.raises(tf.InputError, match="no array of numbers, only 'layers'"):
        tf.open(tmp_path / "table.h5")


def test_the_scales_of_a_quantised_layer_do_not_become_its_bias(tmp_path):
    path = keras_3(tmp_path / "model.weights.h5", {"layers/dense": [MATRIX.astype("i1"), MATRIX[0]]})
    with pytest.raises(tf.InputError, match="a quantised layer has no equal"):
        tf.convert(path, tmp_path / "out.pt", map="keras-torch")
