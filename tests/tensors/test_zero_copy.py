import gc
import hashlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorferry as tf


def mapped_file_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address < end:
            return line.split(maxsplit=5)[-1]
    return None


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_tensor_lives_in_the_mapping_and_its_edits_are_private(name, tmp_path):
    path, values = tmp_path / name, torch.arange(2.0**21).reshape(2048, 1024)
    tf.save({"w": values}, path)
    before = hashlib.sha256(path.read_bytes()).digest()
    with tf.open(path) as checkpoint:
        lazy = checkpoint["w"]
        tensor = lazy.torch()
    gc.collect()
    assert mapped_file_at(tensor.data_ptr()) == str(path)
    assert torch.equal(tensor, values)

    tensor += 1
    tf.save({"edited": tensor, "stored": lazy}, tmp_path / "later.pt")
    del lazy
    later = torch.load(tmp_path / "later.pt")
    assert torch.equal(later["edited"], values + 1)
    assert torch.equal(later["stored"], values)
    assert torch.equal(tensor, values + 1)
    assert hashlib.sha256(path.read_bytes()).digest() == before


def test_saving_over_the_file_that_was_loaded(tmp_path):
    tf.save({"w": torch.ones(5000)}, tmp_path / "model.pt")
    state = tf.load(tmp_path / "model.pt")
    state["w"][0] = 7
    tf.save(state, tmp_path / "model.pt", force=True)
    assert torch.load(tmp_path / "model.pt")["w"].sum() == state["w"].sum() == 5006


@pytest.mark.parametrize(
    "dtype", ["float32", "int64", "bool", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_every_protocol_shows_the_same_memory(dtype, tmp_path):
    values = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))
    tf.save({"w": values}, tmp_path / "w.safetensors")
    lazy = tf.open(tmp_path / "w.safetensors")["w"]
    exported = [lazy.torch(), torch.from_dlpack(lazy)]
    assert {tensor.dtype for tensor in exported} == {values.dtype}
    assert lazy.numpy().dtype == np.dtype(getattr(ml_dtypes, dtype, dtype))
    addresses = {
        *(t.data_ptr() for t in exported),
        lazy.numpy().ctypes.data,
        np.asarray(memoryview(lazy)).ctypes.data,
    }
    assert [mapped_file_at(address) for address in addresses] == [str(tmp_path / "w.safetensors")]
    assert memoryview(lazy).tobytes() == bytes(values.view(torch.uint8).flatten().tolist())


def test_views_are_shared_and_computed_tensors_are_not():
    array = np.arange(6.0).reshape(2, 3)
    lazy = tf.Tensor.from_array(array)
    assert np.shares_memory(np.from_dlpack(lazy.T), array)
    assert not np.shares_memory(np.from_dlpack(lazy, copy=True), array)
    assert lazy.flip(1).torch().tolist() == array[:, ::-1].tolist()
    assert (
        hashlib.sha256(lazy.reshape(-1)[::2]).digest() == hashlib.sha256(array.ravel()[::2].copy()).digest()
    )


def test_unaligned_data_is_copied(tmp_path):
    tf.save(np.ones((3, 3), np.float32), tmp_path / "m.mat")
    array = tf.load(tmp_path / "m.mat", "numpy")
    assert array.flags.aligned
    assert array.sum() == 9


def test_a_closed_checkpoint_says_so(tmp_path):
    tf.save({"w": np.ones(1)}, tmp_path / "w.npz")
    with tf.open(tmp_path / "w.npz") as checkpoint:
        assert list(checkpoint) == ["w"]
    with pytest.raises(tf.UsageError, match="closed"):
        checkpoint["w"]


def test_dlpack_with_copy_false_shares_or_refuses():
    array = np.arange(4, dtype="f4")
    tensor = tf.Tensor.from_array(array)
    assert np.shares_memory(np.from_dlpack(tensor, copy=False), array)
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), array)
    with pytest.raises(BufferError, match="need a copy"):
        np.from_dlpack(tensor.cast("float64"), copy=False)
