"""The sample networks against the outputs that Kaldi gave for them."""

import copy
import pickle

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import sample, sample_names
from support.nnet3 import assert_close, noise

NETWORKS = [
    name
    for pattern in ("kaldi/*", "pdnn/*.nnet*", "fsmn/real/*")
    for name in sample_names(f"{pattern}.io.npz", ".io.npz")
]
NOT_TWINS = [name for name in NETWORKS if not name.endswith(".txt")]


def example(name):
    arrays = {key: torch.from_numpy(value) for key, value in np.load(sample(f"{name}.io.npz")).items()}
    return [arrays[key] for key in ("input", "ivector") if key in arrays], arrays


@pytest.mark.parametrize("name", NETWORKS)
def test_matches_kaldi(name):
    inputs, arrays = example(name)
    assert_close(tf.to_module(sample(name))(*inputs), arrays["output"])


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
@pytest.mark.parametrize("name", NOT_TWINS)
def test_converted_file_gives_the_same_module(name, suffix, tmp_path):
    converted = tmp_path / f"model.{suffix}"
    tf.convert(sample(name), converted)
    module = tf.to_module(converted)
    module.load_state_dict({key: tensor.torch() for key, tensor in tf.open(converted).items()})
    inputs, arrays = example(name)
    assert_close(module(*inputs), arrays["output"])


@pytest.mark.parametrize("name", NOT_TWINS)
def test_untrained_state_goes_back_unchanged(name, tmp_path):
    tf.save(tf.to_module(sample(name)).state_dict(), tmp_path / "back", like=sample(name), to="kaldi")
    tf.convert(sample(name), tmp_path / "binary", to="kaldi")
    original = sample(name) if tf.open(sample(name)).format == "kaldi" else tmp_path / "binary"
    assert (tmp_path / "back").read_bytes() == original.read_bytes()


@pytest.mark.parametrize("name", NOT_TWINS)
def test_batches_in_doubles_and_copies(name):
    inputs, arrays = example(name)
    others = [tensor.flip(0) for tensor in inputs]
    module = tf.to_module(sample(name))
    expected = torch.stack([arrays["output"], module(*others)]).double()
    module = pickle.loads(pickle.dumps(copy.deepcopy(module))).double()
    found = module(*(torch.stack(pair).double() for pair in zip(inputs, others, strict=True)))
    assert_close(found, expected.detach(), 1e-3)


@pytest.mark.parametrize("name", NOT_TWINS)
def test_follows_the_device(name):
    inputs, arrays = example(name)
    found = tf.to_module(sample(name)).to("meta")(*(tensor.to("meta") for tensor in inputs))
    assert (found.device.type, found.shape) == ("meta", arrays["output"].shape)


@pytest.mark.parametrize(
    "name", ["nnet1_cnn.nnet", "nnet2_pnorm.mdl", "nnet3_tdnnf.mdl", "nnet3_xvector.raw", "nnet3_zoo.raw"]
)
def test_export(name):
    inputs, arrays = example(f"kaldi/{name}")
    program = torch.export.export(tf.to_module(sample(f"kaldi/{name}")), tuple(inputs))
    assert_close(program.module()(*inputs), arrays["output"])


@pytest.mark.parametrize(
    "name", ["nnet1_blstm.nnet", "nnet3_lstm.mdl", "nnet3_gru_attention.raw", "nnet3_cnn.raw"]
)
def test_every_parameter_gets_a_gradient(name):
    module = tf.to_module(sample(f"kaldi/{name}")).train()
    module(*example(f"kaldi/{name}")[0]).square().sum().backward()
    assert {bool(parameter.grad.abs().sum() > 0) for parameter in module.parameters()} == {True}


@pytest.mark.parametrize("name", ["nnet1_transform.nnet", "nnet3_tdnnf.mdl", "nnet3_cnn.raw"])
def test_export_for_any_length_and_batch(name):
    inputs, arrays = example(f"kaldi/{name}")
    batch, frames = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.export.export(
        tf.to_module(sample(f"kaldi/{name}")),
        (noise(2, 50, inputs[0].shape[1]), *(noise(2, len(ivector)) for ivector in inputs[1:])),
        dynamic_shapes=({0: batch, 1: frames}, {0: batch})[: len(inputs)],
    )
    assert_close(program.module()(*(torch.stack([tensor] * 3) for tensor in inputs))[2], arrays["output"])


def test_xvector_embedding():
    inputs, arrays = example("kaldi/nnet3_xvector.raw")
    path = sample("kaldi/nnet3_xvector.raw")
    assert_close(tf.to_module(path, output="tdnn6.affine")(*inputs), arrays["embedding"])
    assert tf.to_module(path, output="tdnn4.relu")(*inputs).shape == (40, 11)
    with pytest.raises(tf.UsageError, match="too short"):
        tf.to_module(path)(inputs[0][:14])
