"""Models that real Keras and Flax save and run give the same outputs in PyTorch, through the built-in maps.

Those libraries are large, so they live in an environment of their own; see CONTRIBUTING.md.
"""

import numpy as np
import pytest
import torch
from torch import nn

import tensorferry as tf
from support import fingerprints
from support.tensorflow import run_script

pytestmark = pytest.mark.slow

KERAS = """
import sys, numpy as np, keras, tf_keras
folder, rng = sys.argv[1], np.random.default_rng(0)
x = rng.normal(size=(3, 8, 8, 3)).astype("f4")
for version, k in {"3": keras, "2": tf_keras}.items():
    L = k.layers
    y = inputs = k.Input((8, 8, 3))
    y = L.ReLU()(L.BatchNormalization(name="bn")(L.Conv2D(4, (3, 2), name="conv")(y)))
    y = L.DepthwiseConv2D((2, 3), depth_multiplier=2, name="depthwise")(y)
    y = L.SeparableConv2D(5, 2, name="separable")(y)
    y = L.Conv2DTranspose(6, (2, 3), name="up")(y)
    y = L.Conv1D(5, 3, name="conv1")(L.Reshape((-1, 6))(y))
    y = L.LSTM(5, return_sequences=True, name="lstm")(y)
    y = L.Bidirectional(L.GRU(3, return_sequences=True), name="gru")(y)
    y = L.LayerNormalization(name="norm")(L.MultiHeadAttention(2, 3, name="attention")(y, y))
    model = k.Model(inputs, L.Dense(4, name="head")(L.SimpleRNN(4, name="rnn")(y)))
    model.compile("adam", "mse")
    model.train_on_batch(x, np.zeros((3, 4), "f4"))
    for weight in model.weights:
        values = rng.normal(scale=0.4, size=weight.shape)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    probe = k.Model(inputs, [model.get_layer(name).output for name in ("lstm", "gru", "attention", "head")])
    np.savez(f"{folder}/{version}.npz", *probe(x, training=False), x=x)
    model.save(f"{folder}/{version}.h5")
    model.save(f"{folder}/{version}.keras")
    model.save_weights(f"{folder}/{version}.weights.h5")
    if version == "3":
        model.save_weights(f"{folder}/3.weights.json", max_shard_size=2e-6)
"""
FLAX = """
import sys, numpy as np, jax, flax, flax.linen as nn
class Net(nn.Module):
    @nn.compact
    def __call__(self, x, tokens):
        x = nn.BatchNorm(use_running_average=True)(nn.Conv(4, (3, 2), padding="VALID")(x))
        x = nn.Conv(8, (2, 3), padding="VALID", feature_group_count=4)(x)
        x = nn.ConvTranspose(6, (2, 3), padding="VALID")(x).reshape(3, -1, 6) + nn.Embed(9, 6)(tokens)
        return nn.Dense(4)(nn.LayerNorm()(nn.MultiHeadDotProductAttention(2)(x)))
folder, rng = sys.argv[1], np.random.default_rng(0)
x, tokens = rng.normal(size=(3, 8, 8, 3)).astype("f4"), rng.integers(9, size=(3, 1))
shapes = jax.eval_shape(Net().init, jax.random.key(0), x, tokens)
state = jax.tree.map(lambda a: rng.uniform(-0.5, 0.5, a.shape).astype("f4"), shapes)
state["batch_stats"]["BatchNorm_0"]["var"] += 1
np.savez(f"{folder}/io.npz", x=x, tokens=tokens, y=Net().apply(state, x, tokens))
open(f"{folder}/state.msgpack", "wb").write(flax.serialization.to_bytes(state))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    run_script(KERAS, folder)
    return folder


def load_in_order(modules, checkpoint):
    """Give the checkpoint's layers to the modules by their order, and their weights by name."""
    tensors = [(name, tensor.torch()) for name, tensor in checkpoint.items()]
    for module in modules:
        keys = [key for key in module.state_dict() if key != "num_batches_tracked"]
        own, tensors = tensors[: len(keys)], tensors[len(keys) :]
        module.load_state_dict({max((k for k in keys if n.endswith(f".{k}")), key=len): t for n, t in own})
    assert not tensors


def assert_reversible(source, mapped, name, tmp_path):
    tf.convert(mapped, tmp_path / "back.safetensors", map=name, reverse=True)
    original = {
        k: v for k, v in fingerprints(tf.open(source)).items() if not k.startswith(("optimizer", "metrics"))
    }
    assert fingerprints(tf.open(tmp_path / "back.safetensors")) == original


@pytest.mark.parametrize(
    "file", ["3.keras", "3.weights.h5", "3.weights.json", "3.h5", "2.keras", "2.weights.h5", "2.h5"]
)
def test_a_keras_model_gives_the_same_outputs(file, saved, tmp_path):
    tf.convert(saved / file, tmp_path / "out.pt", map="keras-torch")
    assert_reversible(saved / file, tmp_path / "out.pt", "keras-torch", tmp_path)
    separable = nn.Sequential()
    separable.depthwise, separable.pointwise = nn.Conv2d(8, 8, 2, groups=8, bias=False), nn.Conv2d(8, 5, 1)
    net = nn.ModuleList(
        [
            *(
                nn.Conv2d(3, 4, (3, 2)),
                nn.BatchNorm2d(4, eps=1e-3),
                nn.Conv2d(4, 8, (2, 3), groups=4),
                separable,
            ),
            *(nn.ConvTranspose2d(5, 6, (2, 3)), nn.Conv1d(6, 5, 3), nn.LSTM(5, 5, batch_first=True)),
            *(
                nn.GRU(5, 3, batch_first=True, bidirectional=True),
                nn.MultiheadAttention(6, 2, batch_first=True),
            ),
            *(nn.LayerNorm(6, eps=1e-3), nn.RNN(6, 4, batch_first=True), nn.Linear(4, 4)),
        ]
    ).eval()
    load_in_order(net, tf.open(tmp_path / "out.pt"))
    conv, bn, depthwise, separable, up, conv1, lstm, gru, attention, norm, rnn, head = net
    io = np.load(saved / f"{file[0]}.npz")
    y = up(separable(depthwise(bn(conv(torch.tensor(io["x"]).permute(0, 3, 1, 2))).relu())))
    outputs = [lstm(conv1(y.flatten(2)).transpose(1, 2))[0]]
    outputs.append(y := gru(outputs[0])[0])
    outputs.append(y := attention(y, y, y)[0])
    outputs.append(head(rnn(norm(y))[0][:, -1]))
    assert np.ptp(io["arr_0"], axis=0).max() > 0.1  # The outputs depend on the input.
    for number, output in enumerate(outputs):
        np.testing.assert_allclose(output.detach(), io[f"arr_{number}"], atol=1e-4, rtol=0)


def test_a_flax_model_gives_the_same_outputs(tmp_path):
    run_script(FLAX, tmp_path)
    tf.convert(tmp_path / "state.msgpack", tmp_path / "out.pt", map="flax-torch")
    assert_reversible(tmp_path / "state.msgpack", tmp_path / "out.pt", "flax-torch", tmp_path)
    net = nn.ModuleDict(
        {
            "Conv_0": nn.Conv2d(3, 4, (3, 2)),
            "BatchNorm_0": nn.BatchNorm2d(4),
            "Conv_1": nn.Conv2d(4, 8, (2, 3), groups=4),
            "ConvTranspose_0": nn.ConvTranspose2d(8, 6, (2, 3)),
            "Embed_0": nn.Embedding(9, 6),
            "MultiHeadDotProductAttention_0": nn.MultiheadAttention(6, 2, batch_first=True),
            "LayerNorm_0": nn.LayerNorm(6, eps=1e-6),
            "Dense_0": nn.Linear(6, 4),
        }
    ).eval()
    net.load_state_dict(torch.load(tmp_path / "out.pt"))
    conv, bn, grouped, up, embed, attention, norm, head = net.values()
    io = {name: torch.tensor(array) for name, array in np.load(tmp_path / "io.npz").items()}
    y = up(grouped(bn(conv(io["x"].permute(0, 3, 1, 2))))).flatten(2).transpose(1, 2) + embed(io["tokens"])
    np.testing.assert_allclose(head(norm(attention(y, y, y)[0])).detach(), io["y"], atol=1e-4, rtol=0)
