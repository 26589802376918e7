"""The torchvision recipe."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tensorferry as tf
from support import fingerprints, run, sample, sample_names
from support.torch7 import Layers, dump, forward, images, nn, window
from tensorferry.recipes import torchvision


def torchvision_forward(state, x):
    """The function that the names describe."""

    def unit(x, convolution, norm, stride=1):
        weight = state[f"{convolution}.weight"]
        x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return F.batch_norm(
            x, *(state[f"{norm}.{p}"] for p in ("running_mean", "running_var", "weight", "bias"))
        )

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in dict.fromkeys(".".join(name.split(".")[:2]) for name in state if name.startswith("layer")):
        stride, y = 2 if block.endswith(".0") and block != "layer1.0" else 1, x
        for j, step in enumerate((1, stride, 1) if f"{block}.conv3.weight" in state else (stride, 1), 1):
            y = unit(y.relu(), f"{block}.conv{j}", f"{block}.bn{j}", step)
        if f"{block}.downsample.0.weight" in state:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.parametrize("name", sample_names("torch7/made/*.torchvision.json", ".torchvision.json"))
def test_samples_match(name, tmp_path):
    expected = fingerprints(json.loads(sample(name + ".torchvision.json").read_text())["tensors"])
    assert run("torchvision", sample(name), tmp_path / "out.pth").status == 0
    assert list(fingerprints(tf.open(tmp_path / "out.pth")).items()) == list(expected.items())


@pytest.mark.parametrize("name", ["resnet18_w4_released", "resnet18_w2_bias_runningstd"])
def test_repaired_samples_compute_what_torch7_does(name, tmp_path):
    recorded = np.load(sample(f"torch7/made/{name}.t7.io.npz"))
    torchvision(sample(f"torch7/made/{name}.t7"), tmp_path / "out.pth")
    output = torchvision_forward(torch.load(tmp_path / "out.pth"), torch.from_numpy(recorded["input"]))
    np.testing.assert_allclose(output, recorded["output"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("model", "depth", "eps", "warning"),
    [("resnet", 34, 1e-5, "identity in eval mode"), ("wrn", 50, 1e-3, "moved into running_var")],
)
def test_repairs_are_exact(tmp_path, model, depth, eps, warning):
    path = dump(tmp_path / "net.t7", Layers("f8", biases="random", eps=eps).resnet(model, depth))
    report = torchvision(path, tmp_path / "out.pth")
    batch = images(torch.float64)
    output = torchvision_forward(torch.load(tmp_path / "out.pth"), batch)
    torch.testing.assert_close(output, forward(path, batch), atol=1e-10, rtol=1e-10)
    assert len(report.warnings) == 1 and warning in report.warnings[0]


def with_shortcut(shortcut):
    network = Layers().resnet("resnet", 18)
    fork = network.fields["modules"][4].fields["modules"][0].fields["modules"][0]
    fork.fields["modules"][1] = shortcut
    return network


def with_setting(position, **fields):
    network = Layers().resnet("resnet", 18)
    network.fields["modules"][position].fields.update(fields)
    return network


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Layers().resnet("addbn", 18), "normalizes after each sum"),
        (Layers().resnet("preact", 18), "normalizes before each convolution"),
        (with_shortcut(nn("SpatialAveragePooling", **window(1))), "type A"),
        (with_shortcut(Layers().convolution(2, 2, 1)), "type C"),
        (with_setting(0, dW=1), "dW = 1"),
        (with_setting(3, ceil_mode=True), "ceil_mode"),
        (Layers().linear(2, 2), "not an ImageNet ResNet"),
    ],
)
def test_other_functions_are_refused(tmp_path, network, message):
    result = run("torchvision", dump(tmp_path / "net.t7", network), tmp_path / "out.pth")
    assert result.status == 3 and message in result.stderr and "tensorferry convert" in result.stderr
    assert not (tmp_path / "out.pth").exists()
