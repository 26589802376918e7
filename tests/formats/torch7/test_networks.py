"""Module trees as state dicts, and the way back."""

import numpy as np
import pytest
import torch
import torchfile

import tensorferry as tf
from support import fingerprints, sample, sample_names
from support.torch7 import Layers, Object, Storage, View, dump, nn, size

SAMPLES = sample_names("torch7/*/*.expected.json", ".expected.json")
UNREADABLE = ("demos_face_ascii_a.net", "not_torch7_pytorch_tar.t7")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.t7"


def old_network():
    layers = Layers()
    convolution = nn("SpatialConvolutionMM", weight=layers.random(4, 12), kH=2, kW=3, finput=layers.random(9))
    norm = layers.norm(4, spread="running_std")
    return nn("Sequential", convolution, norm, nn("ReLU"), nn("View", size=size(4)), layers.linear(4, 2))


def state_of(path, **options):
    return fingerprints(tf.Checkpoint(tf.load(path, "lazy", **options)))


def test_a_network_becomes_a_state_dict(path, tmp_path):
    network = old_network()
    report = tf.convert(dump(path, network), tmp_path / "net.pt")
    state = torch.load(tmp_path / "net.pt")
    norm = [f"1.{name}" for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")]
    assert list(state) == ["0.weight", *norm, "4.weight", "4.bias"]
    assert state["0.weight"].shape == (4, 2, 2, 3)
    inverse_std = network.fields["modules"][1].fields["running_std"]
    np.testing.assert_allclose(1 / np.sqrt(state["1.running_var"].numpy() + 1e-5), inverse_std, rtol=1e-6)
    assert report.dropped == {
        **dict.fromkeys(["modules.1.finput", "modules.5.output"], "a scratch buffer"),
        **dict.fromkeys(["modules.5.gradWeight", "modules.5.gradBias"], "a gradient"),
    }
    assert "modules.2.running_std" in state_of(path, raw=True)


@pytest.mark.parametrize(
    ("name", "version", "before"), [("DataParallelTable", 3, [[1, 2]]), ("GPU", 1, [["x", 1]])]
)
def test_wrappers_and_their_replicas(path, tmp_path, name, version, before):
    fields = {"modules": [Layers().linear(2, 2), Layers().linear(2, 2)], "flattenedParams": [np.ones(6)]}
    dump(path, Object(f"nn.{name}", fields, version, before), cuda=True)
    assert list(state_of(path)) == ["weight", "bias"]
    tf.save({"weight": torch.eye(2), "bias": torch.ones(2)}, tmp_path / "new.t7", like=path, verify=True)
    stored = tf.load(tmp_path / "new.t7", raw=True)
    assert stored["flattenedParams"] == {}
    assert all(torch.equal(stored["modules"][i]["weight"], torch.eye(2)) for i in (1, 2))
    assert b"FloatTensor" not in (tmp_path / "new.t7").read_bytes()


def test_unknown_classes_keep_their_weights(path):
    layers = Layers()
    custom = nn(
        "my.Cell", gate=layers.linear(2, 2), taps=[np.ones(3)], alpha=np.ones(1), gradAlpha=np.ones(1)
    )
    dump(path, nn("Sequential", custom, layers.linear(2, 2)))
    assert list(state_of(path)) == [
        "0.alpha",
        "0.taps.1",
        "0.gate.weight",
        "0.gate.bias",
        "1.weight",
        "1.bias",
    ]


def test_a_table_keeps_its_other_entries(path, tmp_path):
    dump(path, {"model": old_network(), "epoch": 3, "optim": {"v": np.ones(2)}, "loss": nn("MSECriterion")})
    loaded = tf.load(path)
    assert (loaded["epoch"], loaded["optim"]["v"].tolist()) == (3, [1, 1])
    module = tf.to_module(path)
    module.load_state_dict(loaded["model"])

    for selected, expected in (("model", module), ("model.4", module[4])):
        tf.convert(path, tmp_path / "part.safetensors", select=selected, force=True)
        assert repr(tf.to_module(tmp_path / "part.safetensors")) == repr(expected)

    module[4].bias.data += 1
    tf.save(module.state_dict(), tmp_path / "tuned.t7", like=path)
    tuned = tf.load(tmp_path / "tuned.t7")
    assert tuned["epoch"] == 3 and tuned["optim"]["v"].tolist() == [1, 1]
    assert torch.equal(tuned["model"]["4.bias"], module[4].bias)


def test_several_networks_need_a_choice(path):
    dump(path, {"D": Layers().linear(2, 1), "G": Layers().linear(3, 2)})
    with pytest.raises(tf.InputError, match="select one of 'D', 'G'"):
        tf.to_module(path)
    assert tf.to_module(path, select="G").in_features == 3


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".t7"])
def test_the_way_back_needs_no_original(path, tmp_path, suffix):
    before = torchfile.load(str(dump(path, old_network())), use_list_heuristic=False)
    tf.convert(path, tmp_path / f"middle{suffix}")
    path.unlink()
    tf.convert(tmp_path / f"middle{suffix}", path, verify=True)
    after = torchfile.load(str(path), use_list_heuristic=False)
    assert after.torch_typename() == b"nn.Sequential"
    for position, field in ((1, "weight"), (2, "running_std"), (5, "weight")):
        old, new = (getattr(network.modules[position], field) for network in (before, after))
        np.testing.assert_array_equal(new, old, strict=True)
    np.testing.assert_array_equal(after.modules[5].gradWeight, np.zeros((2, 4), "f4"), strict=True)
    assert after.modules[5].output.size == 0 and after.modules[4].size.tolist() == [4]


def test_a_tuned_network_goes_back(path, tmp_path):
    module = tf.to_module(dump(path, old_network())).train()
    batch = torch.randn(5, 2, 2, 3, generator=torch.Generator().manual_seed(0))
    module(batch).square().sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    tf.save(module.state_dict(), tmp_path / "tuned.t7", like=path, verify=True)
    tuned = tf.to_module(tmp_path / "tuned.t7")(batch)
    torch.testing.assert_close(tuned, module.eval()(batch))
    assert not torch.allclose(tuned, tf.to_module(path)(batch))


def test_like_checks_every_name_and_shape(path, tmp_path):
    state = tf.load(dump(path, old_network()))
    state |= {"extra": state.pop("4.bias"), "4.weight": torch.ones(3, 4)}
    with pytest.raises(
        tf.InputError, match=r"(?s)missing: '4.bias'.*no place: 'extra'.*wrong shape: '4.weight'"
    ):
        tf.save(state, tmp_path / "new.t7", like=path)


def test_a_cast_reaches_gradients_and_buffers(path, tmp_path):
    linear = Layers("f8").linear(2, 2)
    linear.fields["_type"] = "torch.DoubleTensor"
    tf.convert(dump(path, linear), tmp_path / "float.t7", dtype="float32", verify=True)
    assert b"Double" not in (tmp_path / "float.t7").read_bytes()


def test_shared_weights_stay_shared(path, tmp_path):
    flat, gradient = Storage(np.arange(10, dtype="f4")), Storage(np.ones(4, "f4"))
    twins = [
        nn("Linear", weight=View(flat, (2, 2), (2, 1), 3), gradWeight=View(gradient, (2, 2), (2, 1)))
        for _ in "ab"
    ]
    tf.convert(dump(path, nn("Sequential", *twins)), tmp_path / "flat.safetensors")
    module = tf.to_module(tmp_path / "flat.safetensors")
    assert module[0].weight is module[1].weight
    tf.save(module.state_dict(), tmp_path / "new.t7", like=path)
    ties = {f"modules.2.{field}": f"modules.1.{field}" for field in ("weight", "gradWeight")}
    assert tf.inspect(tmp_path / "new.t7")["ties"] == ties
    with pytest.raises(tf.InputError, match="one tensor in the network, but differ"):
        tf.save({"0.weight": torch.eye(2), "1.weight": torch.ones(2, 2)}, tmp_path / "bad.t7", like=path)


def test_modules_that_contain_themselves_or_multiply_are_refused(path, monkeypatch):
    loop = nn("Sequential", nn("Tanh"))
    loop.fields["modules"].append(loop)
    with pytest.raises(tf.InputError, match="contains itself"):
        tf.load(dump(path, loop))
    doubling = nn("Tanh")
    for _ in range(40):
        doubling = nn("Sequential", doubling, doubling)
    monkeypatch.setenv("TENSORFERRY_MAX_OBJECTS", "100000")
    with pytest.raises(tf.LimitError, match="TENSORFERRY_MAX_OBJECTS"):
        tf.load(dump(path, doubling))


@pytest.mark.parametrize("name", [name for name in SAMPLES if not name.endswith(UNREADABLE)])
def test_samples_are_accounted_for_and_go_back(name, tmp_path):
    source = sample(name)
    report = tf.convert(source, tmp_path / "state.safetensors")
    assert set(tf.open(source)) <= {origin for entry in report.tensors for origin in entry.sources}
    tf.convert(tmp_path / "state.safetensors", tmp_path / "back.t7")
    assert state_of(tmp_path / "back.t7") == fingerprints(tf.open(tmp_path / "state.safetensors"))
