"""PyTorch's and NumPy's own files, converted, and opened by the real libraries."""

import pytest
import safetensors.torch
import torch

import tensorferry as tf
from support import fingerprints, sample, sample_names

NAMES = [
    name
    for family in ("pytorch", "safetensors")
    for name in sample_names(f"{family}/**/*.expected.json", ".expected.json")
]
NEEDS_A_FLAG = {
    "pytorch/big_endian.pt": "complex128",
    "pytorch/dtypes_classic.pt": "complex128",
    "pytorch/dtypes_v3.pt": "complex32",
    "pytorch/legacy_dtypes.pt": "complex128",
    "pytorch/meta.pt": "--exclude",
    "pytorch/quantized.pt": "--dense",
    "pytorch/quantized_dynamic.pt": "--dense",
    "pytorch/sparse.pt": "--dense",
}


@pytest.mark.parametrize("name", NAMES)
def test_torch_loads_what_we_write(name, tmp_path):
    tf.convert(sample(name), tmp_path / "out.pt", verify=True)
    loaded = torch.load(tmp_path / "out.pt", weights_only=True, mmap=True)
    expected = fingerprints(tf.open(sample(name)))
    assert fingerprints(tf.Checkpoint(loaded)) == expected
    assert fingerprints(tf.Checkpoint(tf.load(sample(name)))) == expected


@pytest.mark.parametrize("name", NAMES)
def test_by_way_of_safetensors_nothing_is_lost(name, tmp_path):
    flat = tmp_path / "flat.safetensors"
    if name in NEEDS_A_FLAG:
        with pytest.raises(tf.InputError, match=NEEDS_A_FLAG[name]):
            tf.convert(sample(name), flat)
        assert not flat.exists()
        return
    tf.convert(sample(name), flat, verify=True)
    assert fingerprints(tf.Checkpoint(safetensors.torch.load_file(flat))) == fingerprints(
        tf.open(sample(name))
    )
    tf.convert(flat, tmp_path / "back.pt")
    tf.convert(sample(name), tmp_path / "direct.pt")
    assert (tmp_path / "back.pt").read_bytes() == (tmp_path / "direct.pt").read_bytes()


@pytest.mark.parametrize(
    ("name", "restore"), [("quantized", torch.dequantize), ("sparse", torch.Tensor.to_dense)]
)
def test_dense_gives_what_torch_gives(name, restore, tmp_path):
    source = sample(f"pytorch/{name}.pt")
    tf.convert(source, tmp_path / "dense.safetensors", dense=True)
    expected = {key: restore(value) for key, value in torch.load(source).items()}
    assert fingerprints(tf.open(tmp_path / "dense.safetensors")) == fingerprints(tf.Checkpoint(expected))


def test_a_dynamically_quantized_model_still_loads(tmp_path):
    tf.convert(sample("pytorch/quantized_dynamic.pt"), tmp_path / "out.pt")
    model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 3)))
    model.load_state_dict(torch.load(sample("pytorch/quantized_dynamic.pt")))
    expected = model(torch.ones(1, 4))
    model.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert torch.equal(model(torch.ones(1, 4)), expected)


def test_plain_values_come_back_as_torch_gives_them(tmp_path):
    tf.convert(sample("pytorch/plain_values.pt"), tmp_path / "flat.safetensors")
    assert repr(tf.load(tmp_path / "flat.safetensors")) == repr(torch.load(sample("pytorch/plain_values.pt")))
