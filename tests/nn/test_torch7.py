"""Torch7 networks as PyTorch modules: against Torch7's own outputs, and each layer against plain NumPy."""

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import sample, sample_names
from support.torch7 import Layers, Object, dump, nn, size, window
from tensorferry.formats.torch7.network.modules import KNOWN
from tensorferry.nn import registry
from tensorferry.nn.torch7.builders import BUILDERS

random = Layers("f8").random
X = random(2, 4, 4, 6)
ROWS = random(3, 5)


def module_of(tmp_path, layer):
    return tf.to_module(dump(tmp_path / "net.t7", layer))


@pytest.mark.parametrize("name", sample_names("torch7/*/*.io.npz", ".io.npz"))
def test_samples_match_torch7(name, tmp_path):
    recorded = np.load(sample(name + ".io.npz"))
    tf.convert(sample(name), tmp_path / "net.pt")
    module = tf.to_module(tmp_path / "net.pt")
    module.load_state_dict(torch.load(tmp_path / "net.pt"))
    with torch.no_grad():
        output = module(torch.from_numpy(recorded["input"]))
    # One network's outputs are near 5000, where neighbouring float32 values are 5e-4 apart.
    tolerance = max(1e-4, 1e-6 * abs(recorded["output"]).max())
    np.testing.assert_allclose(output, recorded["output"], atol=tolerance, rtol=0, strict=True)


@pytest.mark.parametrize("name", ["layers", "nngraph", "weightnorm", "temporal", "cifar_resnet8_shortcutA"])
def test_samples_export_and_train(name):
    recorded = np.load(sample(f"torch7/made/{name}.t7.io.npz"))
    module, batch = tf.to_module(sample(f"torch7/made/{name}.t7")), torch.from_numpy(recorded["input"])
    exported = torch.export.export(module, (batch,)).module()
    np.testing.assert_allclose(exported(batch).detach(), recorded["output"], atol=1e-4, rtol=0)
    module(batch).sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


def windows(x, kernel, stride):
    return np.lib.stride_tricks.sliding_window_view(x, kernel, (-2, -1))[..., ::stride, ::stride, :, :]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def pair(*after):
    """Makes the table {x, x + 2} for the modules that follow."""
    return nn("Sequential", nn("ConcatTable", nn("Identity"), nn("AddConstant", constant_scalar=2)), *after)


def cases():
    weight, bias = random(4), random(4)
    yield (
        nn("SpatialSubSampling", weight=weight, bias=bias, **window(2, 2)),
        X,
        windows(X, (2, 2), 2).sum((-1, -2)) * weight[:, None, None] + bias[:, None, None],
    )
    kernels, links = random(3, 2, 3), np.array([[1, 2], [4, 2], [3, 1]], "f8")
    maps = [
        (windows(X[:, int(i) - 1], (2, 3), 1) * k).sum((-1, -2))
        for (i, _), k in zip(links, kernels, strict=True)
    ]
    fields = {"nInputPlane": 4, "nOutputPlane": 2, "kH": 2, "kW": 3, "connTable": links}
    yield (
        nn("SpatialConvolutionMap", weight=kernels, bias=bias[:2], **fields),
        X,
        np.stack([maps[2] + bias[0], maps[0] + maps[1] + bias[1]], 1),
    )
    grouped = random(2, 2, 1, 1)
    yield (
        nn("cudnn.SpatialConvolution", weight=grouped, groups=2, **window(1)),
        X,
        (X.reshape(2, 2, 2, 4, 6) * grouped).sum(2),
    )
    sums = windows(X, (2, 2), 2).sum((-1, -2))
    yield nn("SpatialAveragePooling", **window(2, 2)), X, sums
    yield nn("SpatialAveragePooling", ceil_mode=True, divide=False, **window(2, 2)), X, sums
    yield nn("cudnn.SpatialAveragePooling", **window(2, 2)), X, sums / 4
    yield (
        nn("SpatialLPPooling", nn("Square"), nn("SpatialAveragePooling", **window(2, 2)), nn("Sqrt")),
        X,
        np.sqrt(windows(X**2, (2, 2), 2).sum((-1, -2))),
    )
    border = {f"pad_{side}": 1 for side in "lrtb"}
    estimator = nn(
        "Sequential",
        nn("SpatialZeroPadding", **border),
        nn("SpatialConvolution", weight=np.ones((1, 4, 3, 3)), **window(3)),
        nn("Replicate", nfeatures=4, dim=1, ndim=3),
    )
    padded = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    yield (
        nn(
            "SpatialSubtractiveNormalization",
            meanestimator=estimator,
            kernel=np.ones((3, 3)),
            divider=nn("CDivTable"),
        ),
        X,
        X - np.nanmean(windows(padded, (3, 3), 1), (1, -1, -2))[:, None],
    )
    yield (
        nn("SpatialReplicationPadding", **border | {"pad_l": 2}),
        X,
        np.pad(X, [(0, 0), (0, 0), (1, 1), (2, 1)], "edge"),
    )
    yield nn("SpatialAdaptiveMaxPooling", H=2, W=3), X, windows(X, (2, 2), 2).max((-1, -2))
    yield nn("VolumetricMaxPooling", kT=4, kH=1, kW=1), X[None], X.max(1, keepdims=True)[None]
    yield (
        nn("PixelShuffle", upscaleFactor=2),
        X,
        X.reshape(2, 2, 2, 4, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 8, 12),
    )
    yield (
        nn("SpatialUpSamplingBilinear", oheight=1, owidth=3),
        np.array([[[[0.0, 1]]]]),
        np.array([[[[0, 0.5, 1]]]]),
    )
    inner = X[:, :, 1:3, 1:4]
    yield (
        nn(
            "DepthConcat",
            nn("Identity"),
            nn("SpatialZeroPadding", pad_l=-1, pad_r=-2, pad_t=-1, pad_b=-1),
            dimension=2,
        ),
        X,
        np.concatenate([X, np.pad(inner, [(0, 0), (0, 0), (1, 1), (1, 2)])], 1),
    )
    yield nn("LookupTable", weight=ROWS, paddingValue=0), np.array([[3.0, 1]]), ROWS[None, [2, 0]]
    yield nn("Dropout", p=0.25), X, X * 0.75
    yield nn("Dropout", p=0.25, v2=True), X, X
    yield nn("SpatialDropout", p=0.25), X, X * 0.75
    yield nn("SoftMax"), X, softmax(X, 1)
    yield nn("LogSoftMax"), X[0], np.log(softmax(X[0], 0))
    yield nn("cudnn.SoftMax", mode="CUDNN_SOFTMAX_MODE_INSTANCE"), X, softmax(X, (1, 2, 3))
    yield nn("View", size=size(96)), X[:1], X[0].ravel()
    yield nn("View", size=size(96), numInputDims=3), X[:1], X[:1].reshape(1, 96)
    yield nn("View", size=size(-1, 6), numInputDims=3), X, X.reshape(2, 16, 6)
    yield nn("Reshape", size=size(96)), X[:1], X[:1].reshape(1, 96)
    yield nn("Reshape", size=size(96)), X[0], X[0].ravel()
    yield nn("Narrow", dimension=-1, index=2, length=-2), X, X[..., 1:-1]
    yield nn("Select", dimension=2, index=-1), X, X[:, -1]
    yield nn("Replicate", nfeatures=2, dim=1, ndim=1), ROWS, np.stack([ROWS, ROWS], 1)
    yield nn("Transpose", permutations=[[1, 2], [2, 4]]), X, X.swapaxes(0, 1).swapaxes(1, 3)
    yield nn("Sum", dimension=1, nInputDims=3), X, X.sum(1)
    yield nn("Mean", dimension=1), X, X.mean(0)
    yield nn("Mul", weight=weight[:1]), X, X * weight[0]
    yield nn("CMul", weight=weight.reshape(1, 4, 1, 1)), X, X * weight[:, None, None]
    yield nn("CAdd", bias=X[0].ravel()), X, X + X[0]
    yield nn("Add", bias=ROWS[0], _ones=np.ones(1)), ROWS, ROWS + ROWS[0]
    yield (
        nn("Normalize", p=3, eps=0.1),
        ROWS,
        ROWS / ((abs(ROWS) ** 3).sum(1, keepdims=True) + 0.1) ** (1 / 3),
    )
    yield nn("Normalize", p=float("inf"), eps=0.1), ROWS, ROWS / (abs(ROWS).max(1, keepdims=True) + 0.1)
    yield nn("SoftPlus", beta=2), X, np.log1p(np.exp(2 * X)) / 2
    yield nn("HardTanh", min_val=-0.1, max_val=0.2), X, X.clip(-0.1, 0.2)
    yield nn("Sequential", nn("Abs"), nn("Power", pow=1.5), nn("Exp"), nn("Log")), X, abs(X) ** 1.5
    yield pair(nn("CSubTable")), X, np.full_like(X, -2)
    yield pair(nn("CDivTable")), X, X / (X + 2)
    yield (
        pair(nn("ParallelTable", nn("Tanh"), nn("View", size=size(192))), nn("CMulTable")),
        X,
        np.tanh(X) * (X + 2),
    )
    yield pair(nn("DotProduct")), ROWS, (ROWS * (ROWS + 2)).sum(1)
    yield pair(nn("JoinTable", dimension=1, nInputDims=1)), ROWS, np.hstack([ROWS, ROWS + 2])
    yield pair(nn("ConcatTable", nn("Identity")), nn("FlattenTable"), nn("SelectTable", index=-1)), X, X + 2
    yield nn("Sequential", nn("SplitTable", dimension=2), nn("CAddTable")), X, X.sum(1)
    yield (
        nn("Concat", nn("ReLU", inplace=True), nn("Identity"), dimension=1),
        ROWS,
        np.vstack([ROWS.clip(0)] * 2),
    )
    v, g = random(2, 8), random(2, 1)
    frames = v * g / np.sqrt((v**2).sum(1, keepdims=True) + 1e-4)
    yield (
        nn("WeightNorm", nn("TemporalConvolution", kW=2, dW=2), v=v, g=g, weightSize=size(2, 8)),
        X[0, :, :, :4],
        X[0, :, :, :4].reshape(4, 2, 8) @ frames.T,
    )


@pytest.mark.parametrize(
    ("layer", "x", "expected"), list(cases()), ids=lambda v: getattr(v, "class_name", "")
)
def test_layer(tmp_path, layer, x, expected):
    module = module_of(tmp_path, layer)
    module.load_state_dict(tf.load(tmp_path / "net.t7"))
    np.testing.assert_allclose(module(torch.tensor(x)).detach(), expected, atol=1e-12, strict=True)


def test_every_layer_exports(tmp_path):
    layers, inputs, expected = zip(*cases(), strict=True)
    module, batch = module_of(tmp_path, nn("ParallelTable", *layers)), [torch.tensor(x) for x in inputs]
    for output, wanted in zip(torch.export.export(module, (batch,)).module()(batch), expected, strict=True):
        np.testing.assert_allclose(output.detach(), wanted, atol=1e-12)


def test_every_known_class_has_a_builder():
    assert BUILDERS.keys() - KNOWN == {"SpatialSubtractiveNormalization"} and BUILDERS.keys() >= KNOWN


def test_a_graph_with_two_inputs_and_no_module_list(tmp_path):
    start = {"mapindex": {}}
    first, second = ({"selectindex": index, "mapindex": [start]} for index in (1, 2))
    scaled = {"module": nn("Mul", weight=np.array([3.0])), "mapindex": [first]}
    difference = {"module": nn("CSubTable"), "mapindex": [second, scaled]}
    end = {"mapindex": [difference, scaled]}
    nodes = [
        Object("nngraph.Node", {"data": data}) for data in (start, first, second, scaled, difference, end)
    ]
    module = module_of(tmp_path, nn("gModule", forwardnodes=nodes, innode=nodes[0], outnode=nodes[-1]))
    assert list(module.state_dict()) == ["0.weight"]
    assert [y.item() for y in module([torch.tensor([2.0]), torch.tensor([10.0])])] == [4, 6]


def test_stock_layers_are_used(tmp_path):
    layers = Layers()
    module = module_of(tmp_path, nn("Sequential", *layers.run("cbr", [(1, 2, 3)]), layers.linear(2, 2)))
    assert [type(layer).__name__ for layer in module] == ["Conv2d", "BatchNorm2d", "ReLU", "Linear"]
    assert all(type(layer).__module__.startswith("torch.nn") for layer in module.modules())


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn("Mystery"), "'1', of type nn.Mystery, has no PyTorch counterpart"),
        (nn("other.Linear", weight=ROWS), "of type other.Linear"),
        (nn("SpatialCrossMapLRN", size=4, alpha=1, beta=1, k=1), "even size"),
        (nn("Linear"), "no usable field 'weight'"),
        (nn("Linear", weight=ROWS, bias=ROWS[0]), r"bias has the shape \[5\], not \[3\]"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, layer, message):
    with pytest.raises(tf.InputError, match=message):
        module_of(tmp_path, nn("Sequential", nn("Tanh"), layer))


def test_users_register_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @tf.nn.register_layer("torch7", "nn.Residual")
    class Residual(torch.nn.Sequential):
        def __init__(self, layer):
            super().__init__(*layer.attributes["modules"])
            self.gain, self.offset = torch.nn.Parameter(layer.tensors["gain"]), layer.attributes["offset"]

        def forward(self, x):
            return x + self.gain * super().forward(x) + self.offset

    module = module_of(
        tmp_path, nn("Residual", nn("Mul", weight=np.array([2.0])), gain=np.array([3.0]), offset=1)
    )
    module.load_state_dict(tf.load(tmp_path / "net.t7"))
    assert module(torch.ones(1)).item() == 8
