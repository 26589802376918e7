"""`tensorferry onnx`, with its results run by onnxruntime."""

import json
import re
import sys

import numpy as np
import onnx
import pytest
import torch

import tensorferry as tf
from support import ROOT, pdnn, run, sample, sample_names
from support.graphs import random_graph
from support.models import MDL
from support.nnet3 import assert_close, noise
from support.speech import NEED_THE_FUTURE, NETWORKS, assert_same, in_onnxruntime, inputs_for, module_of
from support.torch7 import Layers, dump, nn, size
from tensorferry.nn import registry

pytestmark = pytest.mark.filterwarnings("ignore:.*stride 1 was assumed")


def quick_ones(names, words):
    """The cases with one of these words. The others are slow tests."""
    return [name if re.search(words, name) else pytest.param(name, marks=pytest.mark.slow) for name in names]


def metadata_of(path):
    return {entry.key: int(entry.value) for entry in onnx.load(path).metadata_props}


def shapes_of(values):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim] for value in values
    }


def run_in_steps(path, *inputs):
    """With the very code that the manual shows."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "onnx.md").read_text(), re.DOTALL)
    scope = {}
    exec(next(block for block in blocks if "def run_in_steps" in block), scope)
    named = dict(zip(["feats", "ivector"], (x.numpy() for x in inputs), strict=False))
    return torch.from_numpy(scope["run_in_steps"](str(path), **named))


@pytest.fixture
def target(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "final.mdl").write_text(MDL)
    return tmp_path / "final.mdl"


@pytest.mark.parametrize("name", quick_ones(NETWORKS, "zoo|blstm|xvector|nnet2.*mdl|two_head/|tract_lstm"))
def test_samples_at_three_lengths(name, target):
    tf.onnx(sample(name), target, threads=1)
    onnx.checker.check_model(target, full_check=True)
    module, exported = module_of(name), in_onnxruntime(target)
    for batch, frames in [(1, 16), (2, 37), (4, 150)]:
        inputs = inputs_for(module, batch, frames)
        assert_same(exported(*inputs), module(*inputs))


@pytest.mark.parametrize(
    "name",
    quick_ones([name for name in NETWORKS if name not in NEED_THE_FUTURE], "lstm.mdl|single_strided"),
)
def test_samples_in_steps(name, target):
    tf.onnx(sample(name), target, chunk=6, threads=1)
    module = module_of(name)
    for batch, frames in [(1, 1), (2, 12), (3, 41)]:
        inputs = inputs_for(module, batch, frames)
        expected = module(*inputs)
        assert_close(run_in_steps(target, *inputs), expected[0] if isinstance(expected, tuple) else expected)


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 40))]
)
def test_random_graphs(seed, tmp_path, target):
    source, options = random_graph(tmp_path, seed), {"frame_subsampling": 1 + seed % 3}
    module = tf.to_module(source, **options).requires_grad_(False)
    inputs = (*inputs_for(module, 3, 29), torch.tensor([29, 13, 20]))
    tf.onnx(source, target, lengths=True, threads=1, **options)
    assert_same(in_onnxruntime(target)(*inputs), module(*inputs))
    try:
        tf.onnx(source, target, chunk=6, force=True, threads=1, **options)
    except tf.UsageError as error:
        assert "backward in time" in str(error)
    else:
        assert_close(run_in_steps(target, *inputs[:2]), module(*inputs[:2]))


def test_chain_model(target):
    source, options = sample("kaldi/nnet3_tdnnf.mdl"), ["--output", "output", "--output", "output-xent"]
    assert run("onnx", source, target, "--frame-subsampling", 3, *options).status == 0
    module = tf.to_module(source, frame_subsampling=3, output=["output", "output-xent"]).requires_grad_(False)
    graph, inputs = onnx.load(target).graph, inputs_for(module, 1, 481)
    assert shapes_of(graph.input) == {
        "feats": ["batch", "T", module.input_dim],
        "ivector": ["batch", module.ivector_dim],
    }
    assert list(shapes_of(graph.output)) == ["output", "output-xent"]
    context = {"left_context": module.left_context, "right_context": module.right_context}
    assert metadata_of(target) == {**context, "frame_subsampling": 3, "min_frames": 1}
    assert module(*inputs)[0].shape[1] == 161
    assert_same(in_onnxruntime(target)(*inputs), module(*inputs))


def test_report_weights_and_reruns(model, target):
    assert run("onnx", model, target, "--dry-run").status == 0
    assert not target.exists()
    report = run("onnx", model, target, "--json").json()
    statuses = {entry["name"]: entry["status"] for entry in report["tensors"]}
    assert (set(statuses), statuses["priors"]) == (set(tf.open(model)), "dropped")
    weights = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(target).graph.initializer
    }
    assert set(weights) == {name for name, status in statuses.items() if status == "written"}
    assert all(array.tobytes() == tf.open(model)[name].numpy().tobytes() for name, array in weights.items())
    first = target.read_bytes()
    assert run("onnx", model, target).status == 4
    assert run("onnx", model, model, "--force").status == 2
    assert run("onnx", model, target, "--force", "--threads", 2).status == 0
    assert target.read_bytes() == first
    assert "priors" in tf.onnx(model, target, priors=True, force=True).written
    assert_same(
        in_onnxruntime(target)(noise(1, 5, 2)), tf.to_module(model, priors=True)(noise(1, 5, 2)).detach()
    )


def test_in_batch(model, tmp_path):
    jobs = [
        {"command": "onnx", "src": "final.mdl", "dst": f"{n}.onnx", "frame_subsampling": n} for n in (1, 3)
    ]
    (tmp_path / "jobs.yaml").write_text(json.dumps({"jobs": jobs}))
    assert run("batch", tmp_path / "jobs.yaml").status == 0
    assert [metadata_of(tmp_path / f"{n}.onnx")["frame_subsampling"] for n in (1, 3)] == [1, 3]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("kaldi/nnet1_blstm.nnet", ["--chunk", 4], "needs the whole utterance"),
        ("kaldi/nnet3_lstm.mdl", ["--chunk", 4, "--frame-subsampling", 3], "must be a multiple of 3"),
        ("kaldi/nnet1_dnn.nnet", ["--input-shape", 4], "has no option 'input_shape'"),
        ("fsmn/single/model.pt", ["--priors"], "has no option 'priors'"),
        ("torch7/made/lenet.t7", ["--chunk", 4], "has no option 'chunk'"),
        ("torch7/made/lenet.t7", ["--input-shape", "7,3"], "does not take"),
    ],
)
def test_wrong_options(name, options, message, target):
    result = run("onnx", sample(name), target, *options)
    assert (result.status, message in result.stderr, target.exists()) == (2, True, False)


def test_a_compressed_name_is_refused(model, tmp_path):
    with pytest.raises(tf.UsageError, match=r"leave out \.gz"):
        tf.onnx(model, tmp_path / "model.onnx.gz")


def test_a_missing_extra_is_named(model, target, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(tf.UsageError, match=r"needs onnxruntime: install the \[onnx\] extra"):
        tf.onnx(model, target)


def test_a_model_that_holds_for_one_length_is_not_published(tmp_path, target, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @tf.nn.register_layer("nnet1", "Shrink")
    class Shrink(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()

        def forward(self, x):
            return x / int(x.shape[1])

    (tmp_path / "model.nnet").write_text("<Nnet> <Shrink> 2 2 </Nnet>\n")
    with pytest.raises(tf.InputError, match="for 6 frames, the output of its export is off by"):
        tf.onnx(tmp_path / "model.nnet", target)
    assert not target.exists()


def test_pdnn_runs_on_each_frame(tmp_path, target):
    source = pdnn.write_json(tmp_path / "nnet.param", pdnn.dense([3, 6, 2]))
    tf.onnx(source, target, activation="tanh")
    assert_same(
        in_onnxruntime(target)(noise(2, 7, 3)),
        tf.to_module(source, activation="tanh")(noise(2, 7, 3)).detach(),
    )


@pytest.mark.parametrize(
    ("last", "options", "shape"),
    [
        ([], {}, ["batch", 3, "input_2", "input_3"]),
        ([], {"input_shape": "3,5,9"}, ["batch", 3, 5, 9]),
        ([nn("View", size=size(200), numInputDims=3), Layers().linear(200, 3)], {}, ["batch", 3, 10, 10]),
    ],
)
def test_torch7_input_shapes(last, options, shape, tmp_path, target):
    source = dump(tmp_path / "net.t7", nn("Sequential", *Layers().run("cbr", [(3, 2, 3)]), *last))
    report = tf.onnx(source, target, **options)
    assert shapes_of(onnx.load(target).graph.input) == {"input": shape}
    assert any("--input-shape" in warning for warning in report.warnings) == bool(last)
    images = noise(5, *(size if isinstance(size, int) else 11 for size in shape[1:]))
    assert_same(in_onnxruntime(target)(images), tf.to_module(source)(images).detach())


def test_a_torch7_view_that_takes_one_example_for_no_batch(tmp_path, target):
    flat = [nn("View", size=size(200)), Layers().linear(200, 3), nn("LogSoftMax")]
    source = dump(tmp_path / "net.t7", nn("Sequential", *Layers().run("cbr", [(3, 2, 3)]), *flat))
    tf.onnx(source, target)
    images = noise(2, 3, 10, 10)
    assert_same(in_onnxruntime(target)(images[:1]), tf.to_module(source)(images)[:1].detach())


@pytest.mark.parametrize("name", quick_ones(sample_names("torch7/*/*.io.npz", ".io.npz"), "lenet|temporal"))
def test_torch7_samples(name, target, capfd):
    recorded = np.load(sample(f"{name}.io.npz"))
    tf.onnx(sample(name), target, input_shape=",".join(map(str, recorded["input"].shape[1:])), threads=1)
    assert capfd.readouterr().out == ""
    (found,) = in_onnxruntime(target)(torch.from_numpy(recorded["input"]).float())
    np.testing.assert_allclose(found, recorded["output"], atol=max(1e-4, 1e-6 * abs(found).max()), rtol=0)
