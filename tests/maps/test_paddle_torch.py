"""The paddle-torch map, judged by what both frameworks compute."""

import numpy as np
import pytest
import torch
from torch import nn

import tensorferry as tf
from support import fingerprints, paddle, run, sample
from support.paddle_files import random_arrays, write_pickle

MAP = "paddle-torch"


def test_the_sample_network_computes_the_same(tmp_path):
    layers = {"emb": nn.Embedding(7, 4), "conv": nn.Conv2d(2, 3, 3), "bn": nn.BatchNorm2d(3)}
    layers |= {"fc": nn.Linear(48, 4), "sq": nn.Sequential(nn.Linear(4, 4)), "ln": nn.LayerNorm(4)}
    net = nn.ModuleDict({**layers, "out": nn.Linear(4, 2)}).eval()
    tf.convert(sample("paddle/v3_net.pdparams"), tmp_path / "net.pt", map=MAP)
    net.load_state_dict(torch.load(tmp_path / "net.pt"))
    io = {name: torch.tensor(array) for name, array in np.load(sample("paddle/v3_net.io.npz")).items()}
    hidden = net.fc(net.bn(net.conv(io["x"])).relu().flatten(1)) + net.emb(io["i"])
    torch.testing.assert_close(net.out(net.ln(net.sq(hidden).tanh())), io["y"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "name",
    [
        *("v3_net.pdparams", "v3_lstm.pdparams", "v3_nested.pdparams", "v1_python2.pdparams"),
        *("v3_dtypes_p4.pdparams", "v1_infer_combined", "v2_jit_pdmodel", "v3_jit_pir", "v1_static"),
    ],
)
def test_round_trip(tmp_path, name):
    source = sample("paddle") / name
    tf.convert(source, tmp_path / "torch.pt", map=MAP)
    tf.convert(tmp_path / "torch.pt", tmp_path / "back.pdparams", map=MAP, reverse=True)
    assert fingerprints(tf.open(tmp_path / "back.pdparams")) == fingerprints(tf.open(source))


def test_it_asks_instead_of_guessing(tmp_path):
    arrays = random_arrays({"a.weight": (3, 3), "b.weight": (3, 3), "c.weight": (2, 3), "c.bias": (3,)})
    command = ("convert", write_pickle(tmp_path / "in.pdparams", arrays), tmp_path / "out.pt", "--map", MAP)
    refused = run(*command)
    assert refused.status == 3
    assert "'a.weight', 'b.weight': Linear or Embedding? Pass --layer" in refused.stderr
    assert run(*command, "--layer", "*=linaer").status == 2

    report = run(*command, "--layer", "a.*=linear", "--layer", "b.*=embedding", "--json").json()
    reasons = [entry["operations"] for entry in report["tensors"]]
    assert reasons == ["transpose (its layer is linear)", "", "transpose (axis 1 fits c.bias)", ""]
    assert np.array_equal(tf.open(tmp_path / "out.pt")["a.weight"].numpy(), arrays["a.weight"].T)
    tf.convert(tmp_path / "out.pt", tmp_path / "back.pdparams", map=MAP, reverse=True)
    assert tf.diff(tmp_path / "in.pdparams", tmp_path / "back.pdparams")["equal"]
    assert tf.open(tmp_path / "back.pdparams").layers["b.weight"] == "embedding"


def test_projections_can_stay_apart():
    shapes = {
        f"{fc}_proj.{name}": s
        for fc in ("q", "k", "v", "out")
        for name, s in [("weight", (2, 2)), ("bias", 2)]
    }
    arrays = random_arrays(shapes)
    result = tf.Map.load(MAP).apply(tf.Checkpoint(arrays), layers={"*_proj.*": "projection"})
    assert fingerprints(result) == fingerprints(tf.Checkpoint({name: a.T for name, a in arrays.items()}))


PADDLE_SIDE = """if True:
    import sys, numpy as np, paddle
    from paddle import nn
    folder = sys.argv[1]
    net = nn.LayerDict({
        "lstm": nn.LSTM(4, 4, 2, direction="bidirect"), "gru": nn.GRU(4, 4),
        "attention": nn.MultiHeadAttention(4, 2), "cross": nn.MultiHeadAttention(4, 2, kdim=3, vdim=2),
        "instance": nn.InstanceNorm1D(4), "prelu": nn.PReLU(4), "group": nn.GroupNorm(2, 4),
        "batch": nn.BatchNorm1D(4), "up": nn.Conv1DTranspose(4, 4, 2), "plain": nn.Linear(4, 4, bias_attr=False),
    })
    net.eval()
    missing, unexpected = net.set_state_dict(paddle.load(folder + "/from_torch.pdparams"))
    assert not missing and not unexpected, (missing, unexpected)
    x = paddle.to_tensor(np.load(folder + "/x.npy"))
    outputs = {name: layer(x) for name, layer in net.items() if name != "cross"}
    outputs["cross"] = net["cross"](x, x[..., :3], x[..., :2])
    np.savez(folder + "/y.npz", **{name: (y[0] if isinstance(y, tuple) else y).numpy() for name, y in outputs.items()})
    paddle.save(net.state_dict(), folder + "/from_paddle.pdparams")"""


def test_every_kind_of_layer_against_paddle(tmp_path):
    torch.manual_seed(0)
    first = {"batch_first": True}
    net = nn.ModuleDict(
        {
            "lstm": nn.LSTM(4, 4, 2, bidirectional=True, **first),
            "gru": nn.GRU(4, 4, **first),
            "attention": nn.MultiheadAttention(4, 2, **first),
            "cross": nn.MultiheadAttention(4, 2, kdim=3, vdim=2, **first),
            "instance": nn.InstanceNorm1d(4, affine=True),
            "prelu": nn.PReLU(4),
            "group": nn.GroupNorm(2, 4),
            "batch": nn.BatchNorm1d(4),
            "up": nn.ConvTranspose1d(4, 4, 2),
            "plain": nn.Linear(4, 4, bias=False),
        }
    ).eval()
    state = {name: value for name, value in net.state_dict().items() if value.is_floating_point()}
    for value in state.values():
        value.uniform_(0.1, 1)
    x = torch.randn(2, 4, 4)
    np.save(tmp_path / "x.npy", x.numpy())
    torch.save(net.state_dict(), tmp_path / "net.pt")
    kinds = {"instance.*": "instance_norm", "prelu.*": "prelu", "plain.*": "linear"}
    tf.convert(tmp_path / "net.pt", tmp_path / "from_torch.pdparams", map=MAP, reverse=True, layers=kinds)
    paddle(PADDLE_SIDE, tmp_path)

    inputs = {"attention": (x, x, x), "cross": (x, x[..., :3], x[..., :2])}
    for name, expected in np.load(tmp_path / "y.npz").items():
        y = net[name](*inputs.get(name, (x,)))
        np.testing.assert_allclose(
            (y[0] if isinstance(y, tuple) else y).detach(), expected, atol=1e-5, err_msg=name
        )
    returned = tf.Map.load(MAP).apply(tf.open(tmp_path / "from_paddle.pdparams"))
    assert fingerprints(returned) == fingerprints(tf.Checkpoint(state))
