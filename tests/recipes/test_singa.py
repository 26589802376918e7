"""The singa recipe."""

import json
import pickle
import pickletools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tensorferry as tf
from support import fingerprints, run, sample, sample_names
from support.torch7 import Layers, Object, dump, forward, images, nn
from tensorferry.recipes import singa


def singa_forward(path, x):
    """The function that the names describe, with Torch7's eps."""
    stored = pickle.loads(path.read_bytes())

    def unit(x, name, stride=1):
        if f"{name}-conv/weight" in stored:
            flat = torch.tensor(stored[f"{name}-conv/weight"])
            k = round((flat.shape[1] / x.shape[1]) ** 0.5)
            x = F.conv2d(x, flat.reshape(len(flat), -1, k, k), None, stride, k // 2)
        if f"{name}-bn/mean" in stored:
            x = F.batch_norm(
                x, *(torch.tensor(stored[f"{name}-bn/{p}"]) for p in ("mean", "var", "gamma", "beta"))
            )
        return x

    preact = "final-bn/mean" in stored
    x = F.max_pool2d(unit(x, "input", 2).relu(), 3, 2, 1)
    for block in dict.fromkeys("-".join(name.split("-")[:2]) for name in stored if name.startswith("stage")):
        stride = 2 if block.endswith("blk0") and block != "stage0-blk0" else 1
        strides = (1, stride, 1) if f"{block}-2-conv/weight" in stored else (stride, 1)
        y = unit(x, f"{block}-preact")
        for j, step in enumerate(strides):
            y = unit(y.relu() if j or preact else y, f"{block}-{j}", step)
        x = unit(y + unit(x, f"{block}-shortcut", stride), f"{block}-add")
        x = x if preact else x.relu()
    return unit(x, "final").relu().mean((2, 3)) @ torch.tensor(stored["dense/weight"]) + torch.tensor(
        stored["dense/bias"]
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.t7"


@pytest.mark.parametrize("name", sample_names("torch7/made/*.singa.json", ".singa.json"))
def test_samples_match_the_original_script(name, tmp_path):
    expected = fingerprints(json.loads(sample(name + ".singa.json").read_text())["tensors"])
    report = singa(sample(name), tmp_path / "out.pickle")
    assert list(fingerprints(tf.open(tmp_path / "out.pickle")).items()) == list(expected.items())
    assert set(tf.open(sample(name))) == {source for entry in report.tensors for source in entry.sources}


@pytest.mark.parametrize("name", sample_names("torch7/singa_names/*.json"))
def test_full_size_names_and_shapes(name, path, monkeypatch):
    expected = [(entry["name"], tuple(entry["shape"])) for entry in json.loads(sample(name).read_text())]
    model, depth = sample(name).stem.split("-")
    monkeypatch.setenv("TENSORFERRY_MAX_GROWTH", "100000")
    dump(path, Layers(hollow=True).resnet(model, int(depth), width=64, classes=1000, pooling=7))
    report = singa(path, model=model, depth=int(depth), dry_run=True)
    assert [(entry.name, entry.shape) for entry in report.tensors if entry.status != "dropped"] == expected
    assert not report.warnings


@pytest.mark.parametrize(
    ("model", "depth", "shortcut"),
    [
        *[(model, depth, None) for model in ("resnet", "addbn", "preact") for depth in (18, 50)],
        *[("wrn", 50, None), ("resnet", 18, "cb"), ("preact", 18, "cb")],
    ],
)
def test_biases_and_shortcut_norms_are_folded_exactly(path, model, depth, shortcut):
    dump(path, Layers(biases="random").resnet(model, depth, shortcut=shortcut))
    report = singa(path, model=model, depth=depth)
    result = singa_forward(path.with_suffix(".pickle"), images())
    torch.testing.assert_close(result, forward(path, images()), atol=1e-4, rtol=1e-5)
    assert any("folded" in warning for warning in report.warnings) == (shortcut is not None)


def test_the_pickle_suits_singa_and_python_2(path):
    report = singa(dump(path, Layers("f8", biases="zero").resnet("resnet", 18)))
    data = path.with_suffix(".pickle").read_bytes()
    stored = pickle.loads(data)
    assert type(stored) is dict and stored.pop("SINGA_VERSION") == 1200
    assert {array.dtype for array in stored.values()} == {np.dtype("float32")}
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(data)) == 2 and b"numpy._core" not in data
    assert report.dropped["modules.1.bias"] == "an all-zero bias"


def test_old_names_and_the_output_option(path, tmp_path):
    dump(path, Layers().resnet("resnet", 18))
    command = ("singa", path, "resnet", 18, "--old-names", "-o", tmp_path / "params")
    assert [run(*command).status, run(*command).status, run(*command, "--force").status] == [0, 4, 0]
    names = list(pickle.loads((tmp_path / "params").read_bytes()))
    assert (names[0], names[-1], len(names)) == ("input-conv_weight", "dense_bias", 90)


def test_wrappers_tables_and_running_std(path):
    layers = Layers()
    network = layers.resnet("resnet", 18)
    network.fields["modules"][1] = layers.norm(2, spread="running_std")
    wrapped = Object("nn.DataParallelTable", {"modules": [network]}, 3, [[1]])
    report = singa(dump(path, {"model": wrapped, "mean": np.ones(3)}))
    torch.testing.assert_close(singa_forward(path.with_suffix(".pickle"), images()), forward(path, images()))
    assert report.dropped["mean"] == "no part of the model"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["resnet", 50], 3, "it is addbn 50, not resnet 50"),
        (["addbn", 101], 3, "it is addbn 50, not addbn 101"),
        (["vgg", 50], 2, "the model must be one of"),
        (["addbn", 51], 2, "the depth must be one of"),
    ],
)
def test_arguments_are_assertions(path, arguments, status, message):
    result = run("singa", dump(path, Layers().resnet("addbn", 50)), *arguments)
    assert result.status == status and message in result.stderr
    assert not path.with_suffix(".pickle").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("preact50_w2_current", "no known kind"),
        ("cifar_resnet8_shortcutA", "4 residual"),
        ("tensors", "no Torch7"),
    ],
)
def test_other_samples_are_refused(name, message, tmp_path):
    with pytest.raises(tf.InputError, match=message):
        singa(sample(f"torch7/made/{name}.t7"), tmp_path / "out.pickle")


def test_a_layer_with_no_place_is_never_skipped(path):
    network = Layers().resnet("resnet", 18)
    network.fields["modules"].insert(3, nn("Concat", Layers().convolution(2, 2, 1), dimension=2))
    with pytest.raises(tf.InputError, match=r"nn\.Concat"):
        singa(dump(path, network))
