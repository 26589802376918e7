"""`--like FILE --resize`, checked by running the result in real Kaldi."""

import pytest
import torch
from torch import nn

import tensorferry as tf
from support import kaldi, run, sample
from support.nnet3 import initialise, kaldi_output, nnet3_compute, with_transitions

TDNN = """
input-node name=input dim=5
component name=a type=TdnnComponent input-dim=5 output-dim=8 time-offsets=-1,1
component-node name=a component=a input=input
component name=relu type=RectifiedLinearComponent dim=8
component-node name=relu component=relu input=a
component name=norm type=NormalizeComponent dim=8
component-node name=norm component=norm input=relu
component name=last type=NaturalGradientAffineComponent input-dim=16 output-dim={outputs}
component-node name=last component=last input=Append(norm, Offset(norm, 2))
component name=soft type=LogSoftmaxComponent dim={outputs}
component-node name=soft component=soft input=last
output-node name=output input=soft
"""


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def with_layer(source, name, outputs, inputs=None):
    """The source's weights with a new affine layer."""
    state = tf.load(source)
    inputs = inputs or state[f"{name}.weight"].shape[1]
    return state | {f"{name}.weight": noise(outputs, inputs), f"{name}.bias": noise(outputs)}


def assert_close(first, second):
    torch.testing.assert_close(first, second.detach(), atol=1e-4, rtol=1e-4)


def test_a_new_output_layer_of_a_chain_model(tmp_path):
    source = sample("kaldi/nnet3_tdnnf.mdl")
    module = tf.to_module(source)
    module.output.affine = nn.Linear(module.output.affine.weight.shape[1], 23)
    with pytest.raises(tf.InputError, match=r"(?s)wrong shape.*--resize"):
        tf.save(module.state_dict(), tmp_path / "new.raw", like=source)
    with pytest.raises(tf.InputError, match=r"pdfs, but the network now has 23 outputs.*\.raw"):
        tf.save(module.state_dict(), tmp_path / "new.mdl", like=source, resize=True)
    assert not list(tmp_path.iterdir())

    report = tf.save(module.state_dict(), tmp_path / "new.raw", like=source, resize=True, verify=True)
    assert "'output-xent' still has" in report.warnings[0]
    assert "the raw network was written" in report.warnings[1]
    sizes = {layer["name"]: layer["output_size"] for layer in tf.inspect(source, network=True)["layers"]}
    feats, ivector = noise(30, sizes["input"]), noise(sizes["ivector"])
    computed = nnet3_compute(tmp_path / "new.raw", feats, ivector=ivector)
    assert computed.shape == (30, 23)
    assert_close(computed, module(feats, ivector))
    assert_close(computed, tf.to_module(tmp_path / "new.raw")(feats, ivector))


@pytest.mark.parametrize(("name", "is_raw"), [("final.mdl.raw", True), ("from.raw.mdl.txt", False)])
def test_the_last_suffix_says_whether_it_is_raw(name, is_raw, tmp_path):
    source = sample("kaldi/nnet3_tdnnf.mdl")
    tf.save(tf.load(source), tmp_path / name, like=source, resize=True)
    assert ("transitions" not in tf.open(tmp_path / name).network) == is_raw


def test_statistics_start_again(tmp_path):
    tf.convert(initialise(tmp_path, TDNN.format(outputs=4)), tmp_path / "new.txt")
    body, _, softmax = (tmp_path / "new.txt").read_text().partition("<LogSoftmaxComponent>")
    softmax = softmax.replace("[ ]", "[ 1 2 3 4 ]").replace("Count> 0", "Count> 9")
    (tmp_path / "old.txt").write_text(f"{body}<LogSoftmaxComponent>{softmax}")
    tf.save(with_layer(tmp_path / "old.txt", "last", 17), tmp_path / "tuned.pt")
    like = ["--like", tmp_path / "old.txt", "--resize"]
    result = run("convert", tmp_path / "tuned.pt", tmp_path / "new.txt", *like, "--json", "--force")
    entry = next(entry for entry in result.json()["tensors"] if entry["name"] == "soft.value_avg")
    assert (entry["shape"], entry["operations"]) == ([17], "reset to 0")
    assert "Count> 9" not in (tmp_path / "new.txt").read_text()
    assert nnet3_compute(tmp_path / "new.txt", noise(9, 5)).shape == (9, 17)


def test_priors_start_uniform_where_the_transition_model_fits(tmp_path):
    model = tf.open(with_transitions(initialise(tmp_path, TDNN.format(outputs=4))))
    pdfs = int(kaldi("am-info", tmp_path / "final.mdl").split(b"number of pdfs")[1].split()[0])
    assert pdfs != 4
    model.network["suffix"][-1][1].update(name="priors", shape=[4])
    tf.save(
        tf.Checkpoint({**model, "priors": torch.ones(4) / 4}, network=model.network), tmp_path / "old.mdl"
    )
    weights = with_layer(tmp_path / "old.mdl", "last", pdfs)
    report = tf.save(weights, tmp_path / "new.mdl", like=tmp_path / "old.mdl", resize=True)
    assert "uniform" in report.warnings[0]
    computed = nnet3_compute(tmp_path / "new.mdl", noise(9, 5), "--use-priors")
    assert_close(computed, tf.to_module(tmp_path / "new.mdl")(noise(9, 5)) + torch.tensor(pdfs).log())


def test_a_hidden_layer(tmp_path):
    source = initialise(tmp_path, TDNN.format(outputs=4))
    weights = with_layer(source, "a", 11)
    with pytest.raises(tf.InputError, match=r"'last'.* takes 16 inputs, but now gets 22"):
        tf.save(weights, tmp_path / "new.raw", like=source, resize=True)
    tf.save(weights | {"last.weight": noise(4, 22)}, tmp_path / "new.raw", like=source, resize=True)
    assert_close(
        nnet3_compute(tmp_path / "new.raw", noise(9, 5)), tf.to_module(tmp_path / "new.raw")(noise(9, 5))
    )


def test_what_the_output_depends_on_is_never_made_up(tmp_path):
    source = initialise(tmp_path, TDNN.format(outputs=4).replace("NormalizeComponent", "BatchNormComponent"))
    weights = with_layer(source, "a", 11) | {"last.weight": noise(4, 22)}
    with pytest.raises(tf.InputError, match=r"'norm.stats_mean' is \[8\] but should be \[11\]"):
        tf.save(weights, tmp_path / "new.raw", like=source, resize=True)
    weights |= {"norm.stats_mean": noise(11), "norm.stats_var": noise(11).exp()}
    tf.save(weights, tmp_path / "new.raw", like=source, resize=True)
    assert_close(
        nnet3_compute(tmp_path / "new.raw", noise(9, 5)), tf.to_module(tmp_path / "new.raw")(noise(9, 5))
    )


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        ("nnet1_dnn.nnet", "nnet-forward"),
        ("nnet1_lstm.nnet", "nnet-forward"),
        ("nnet2_pnorm.mdl", "nnet-compute"),
    ],
)
def test_older_networks(tmp_path, name, tool):
    source = sample(f"kaldi/{name}")
    layers = tf.inspect(source, network=True)["layers"]
    last = [layer["name"] for layer in layers if "Affine" in layer["type"]][-1]
    tf.save(with_layer(source, last, 19), tmp_path / "new.raw", like=source, resize=True)
    feats = noise(12, layers[0]["input_size"] or layers[0]["output_size"])
    computed = kaldi_output(tool, tmp_path / "new.raw", feats)
    assert computed.shape == (12, 19)
    assert_close(computed, tf.to_module(tmp_path / "new.raw")(feats))


def test_an_fsmn_under_its_own_names(tmp_path):
    source = sample("fsmn/single/exact.kaldi.txt")
    state = tf.to_module(source).state_dict()
    weight, bias = (f"encoder.out_linear2.linear.{field}" for field in ("weight", "bias"))
    state |= {weight: noise(31, state[weight].shape[1]), bias: noise(31)}
    tf.save(state, tmp_path / "new.txt", like=source, resize=True)
    assert torch.equal(tf.to_module(tmp_path / "new.txt").state_dict()[weight], state[weight])


@pytest.mark.parametrize(
    "name", ["nnet1_parallel.nnet", "nnet2_pnorm.mdl", "nnet3_lstm.mdl", "nnet3_zoo.raw"]
)
def test_equal_sizes_change_nothing(tmp_path, name):
    report = tf.convert(sample(f"kaldi/{name}"), tmp_path / name, like=sample(f"kaldi/{name}"), resize=True)
    assert (tmp_path / name).read_bytes() == sample(f"kaldi/{name}").read_bytes()
    assert not report.warnings


def test_it_needs_a_kaldi_template(tmp_path):
    tf.save({"w": noise(2)}, tmp_path / "a.pt")
    assert run("convert", tmp_path / "a.pt", tmp_path / "b.pt", "--resize").status == 2
    assert (
        run("convert", tmp_path / "a.pt", tmp_path / "b.pt", "--resize", "--like", tmp_path / "a.pt").status
        == 2
    )
