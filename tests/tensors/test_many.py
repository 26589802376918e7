"""What is asked of all of a checkpoint's tensors at once."""

import json
from collections import OrderedDict

import numpy as np
import pytest
import torch

import tensorferry as tf
from tensorferry.tensors import many


def test_only_equal_views_are_ties():
    whole, meta = tf.Tensor.from_array(np.arange(4.0)), tf.Tensor.from_array(torch.empty(2, device="meta"))
    tensors = {
        "a": whole,
        "half": whole[:2],
        "b": whole[:],
        "cast": whole.cast("float32"),
        "m": meta,
        "n": meta,
    }
    assert many.find_ties(tensors) == {"b": "a", "n": "m"}
    assert many.total_size(tensors) == sum(tensor.nbytes for tensor in tensors.values())
    assert many.dtypes_and_shapes(tensors) == [(tensor.dtype, tensor.shape) for tensor in tensors.values()]


def test_a_difference_in_any_of_many_pairs_is_found():
    values = np.zeros((500, 3), "f4")
    changed = values.copy()
    changed[[0, 64, 499], 2] = -0.0
    first, second = ([tf.Tensor.from_array(row) for row in rows] for rows in (values, changed))
    second[7], second[8] = first[7].view("int32"), first[8].reshape(1, 3)
    assert many.perhaps_different(first, second) == [0, 7, 8, 64, 499]


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_long_lists_and_many_equal_layouts(suffix, tmp_path):
    numbers = [*(i / 7 for i in range(2000)), float("inf"), 2**70, "text", *range(2000), None]
    layers = OrderedDict((f"w{i}", torch.full((2, 1 + i % 3), i)) for i in range(1100))
    tf.save({"layers": layers, "numbers": numbers, "empty": []}, tmp_path / f"a.{suffix}", verify=True)
    back = (torch.load if suffix == "pt" else tf.load)(tmp_path / f"a.{suffix}")
    assert (back["numbers"], back["empty"]) == (numbers, [])
    torch.testing.assert_close(back["layers"], layers)


def test_a_safetensors_header_may_be_any_json(tmp_path):
    entry = {"extra": [{"a": -1.5e3}, None, "\\"], "shape": [], "data_offsets": [0, 1], "dtype": "U8"}
    header = json.dumps({'é"\U0001f600': entry, "__metadata__": None}, indent=1).encode()
    (tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + b"\7")
    assert tf.load(tmp_path / "a", "numpy") == {'é"\U0001f600': 7}
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"u00e9", b"u00g9"))
    with pytest.raises(tf.InputError, match="invalid JSON"):
        tf.open(tmp_path / "a")
