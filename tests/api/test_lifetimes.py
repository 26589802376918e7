"""A call lets go of tensors at once. A training loop cannot wait for the garbage collector to free them."""

import gc
import weakref

import numpy as np
import pytest

import tensorferry as tf


@pytest.fixture(autouse=True)
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("name", ["a.ark", "a.pt", "a.safetensors", "a.npz", "a.t7", "a.pdparams", "folder/"])
@pytest.mark.parametrize("options", [{}, {"dtype": "float64", "verify": True}])
def test_save_keeps_no_tensor(name, options, tmp_path):
    weight = np.ones((4, 4), "f4")
    watched = weakref.ref(weight)
    report = tf.save({"layer": {"weight": weight}}, f"{tmp_path}/{name}", **options)
    del weight
    assert watched() is None
    assert report.written == ["layer.weight"]


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_load_keeps_no_tensor(framework, tmp_path):
    tf.save({"weight": np.ones((4, 4), "f4")}, tmp_path / "a.pt")
    watched = weakref.ref(tf.load(tmp_path / "a.pt", framework, dtype="float16")["weight"])
    assert watched() is None
