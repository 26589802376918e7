"""Kaldi modules on hand-written models, whose outputs can be worked out without Kaldi."""

import pytest
import torch
from torch import nn

import tensorferry as tf
from support.nnet3 import assert_close, noise, write_model
from tensorferry.nn import registry
from tensorferry.nn.kaldi.product import linear

INPUT = "input-node name=input dim=1\n"
RAMP = torch.arange(1.0, 7.0)[:, None]
NO_OP = ("NoOp", "<Dim> 1")
SUM = ("Affine", "<LearningRate> 0.1 <LinearParams> [\n 1 1 ] <BiasParams> [ 0 ]")
DOUBLE = ("Linear", "<LearningRate> 0.1 <Params> [\n 2 ]")


def node(name, source, component=None):
    return f"component-node name={name} component={component or name} input={source}\n"


def output(source):
    return f"output-node name=output input={source}\n"


def nnet1(folder, body):
    (folder / "model.nnet").write_text(f"<Nnet>\n{body}\n</Nnet>\n")
    return folder / "model.nnet"


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.mark.parametrize(
    ("descriptor", "expected", "context"),
    [
        ("Offset(input, -2)", [1, 1, 1, 2, 3, 4], (2, 0)),
        (
            "Sum(Scale(10, input), Offset(input, 1), Const(0.5, 1))",
            [12.5, 23.5, 34.5, 45.5, 56.5, 66.5],
            (0, 1),
        ),
        ("Sum(input, IfDefined(Offset(input, 4)))", [6, 8, 3, 4, 5, 6], (0, 0)),
        ("Failover(Offset(input, -1), Scale(-1, input))", [-1, 1, 2, 3, 4, 5], (0, 0)),
        ("Round(input, 3)", [1, 1, 1, 4, 4, 4], (2, 0)),
        ("Switch(input, Scale(-1, input))", [1, -2, 3, -4, 5, -6], (0, 0)),
    ],
)
def test_descriptors(descriptor, expected, context, tmp_path):
    module = tf.to_module(write_model(tmp_path, INPUT + output(descriptor)))
    assert module(RAMP)[:, 0].tolist() == expected
    assert (module.left_context, module.right_context) == context


@pytest.mark.parametrize(
    ("delay", "expected"), [(-1, [1, 3, 6, 10, 15, 21]), (-2, [1, 2, 4, 6, 9, 12]), (3, [5, 7, 9, 4, 5, 6])]
)
def test_recurrence(delay, expected, tmp_path):
    config = INPUT + node("total", f"Append(input, IfDefined(Offset(total, {delay})))") + output("total")
    assert tf.to_module(write_model(tmp_path, config, total=SUM))(RAMP)[:, 0].tolist() == expected


def test_options_and_ivectors(tmp_path):
    config = INPUT + "input-node name=ivector dim=1\n" + node("twice", "input")
    config += node("both", "Append(twice, ReplaceIndex(ivector, t, 0))") + output("both")
    path = write_model(tmp_path, config, twice=DOUBLE, both=SUM)
    module = tf.to_module(path, frame_subsampling=4)
    found = module(torch.stack([RAMP, -RAMP]), torch.tensor([[100.0], [200.0]]))
    assert found[..., 0].tolist() == [[102, 110], [198, 190]]
    assert_close(tf.to_module(path, output="twice")(RAMP), 2 * RAMP)
    with pytest.raises(tf.UsageError, match="needs ivector="):
        module(RAMP)
    for feats in (RAMP.T, RAMP[:0], RAMP.long(), RAMP.numpy()):
        with pytest.raises(tf.UsageError, match="the features must be"):
            module(feats, torch.ones(1))
    with pytest.raises(tf.UsageError, match="did you mean 'twice'"):
        tf.to_module(path, output="twise")
    with pytest.raises(tf.UsageError, match="positive integer"):
        tf.to_module(path, frame_subsampling=0)


def test_awkward_names_are_kept(tmp_path):
    names = ["a.c", "a", "a.weight", "training.type", "forward", "left_context", "b-1..x"]
    config = INPUT + "".join(map(node, names, ["input", *names])) + output(names[-1])
    path = write_model(tmp_path, config, **dict.fromkeys(names, DOUBLE), spare=("Novel", "<Gain> [ 1 2 ]"))
    module = tf.to_module(path)
    assert (
        set(module.state_dict())
        == set(tf.open(path))
        == {*(f"{name}.weight" for name in names), "spare.gain"}
    )
    assert len(list(module.parameters())) == len(names)
    module.load_state_dict({name: -tensor for name, tensor in module.state_dict().items()})
    assert_close(module(RAMP), RAMP * (-2) ** len(names))


def test_statistics_and_fixed_weights_are_buffers(tmp_path):
    norm = "<Dim> 1 <BlockDim> 1 <Epsilon> 1 <TargetRms> 4 <TestMode> F <Count> 9 <StatsMean> [ 1 ] <StatsVar> [ 3 ]"
    config = INPUT + node("lda", "input") + node("norm", "lda") + node("last", "norm") + output("last")
    lda = ("FixedAffine", "<LinearParams> [\n 1 ] <BiasParams> [ 1 ]")
    module = tf.to_module(write_model(tmp_path, config, lda=lda, norm=("BatchNorm", norm), last=DOUBLE))
    assert [name for name, _ in module.named_parameters()] == ["last.weight"]
    assert_close(module.train()(RAMP), 4 * RAMP)
    untrained = ("BatchNorm", norm.replace("<Count> 9", "<Count> 0"))
    with pytest.raises(tf.InputError, match=r"'norm'.* has seen no data"):
        tf.to_module(write_model(tmp_path, config, lda=lda, norm=untrained, last=DOUBLE))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (output("nowhere"), "'nowhere' is read but never defined"),
        (output("Offset(input"), "ends too early"),
        (output("Offset(input, x)"), "cannot read the descriptor"),
        (output("Round(input, 0)"), "Round is unknown, or has the wrong arguments"),
        (output("Offset(input, 2000000000)"), "exceeds the limit"),
        (output("Const(1, 2000000000)"), "exceeds the limit"),
        (output("Sum(input, Const(1, 2))"), "different widths"),
        (output("IfDefined(" * 200 + "input" + ")" * 200), "exceeds the limit"),
        (node("a", "input", "absent") + output("a"), "no component 'absent'"),
        (
            node("a", "input", "sum") + output("a"),
            "layer 'sum', of type AffineComponent, does not work on its 1",
        ),
        (node("a", "Offset(a, -1)", "same") + output("a"), "no IfDefined starts"),
        (node("a", "IfDefined(Offset(a, -1))", "same") + output("a"), "never reaches a first frame"),
        (
            node("a", "Sum(input, IfDefined(a))", "same") + output("a"),
            "'a' depends on itself at the same time",
        ),
        (node("a", "IfDefined(Offset(a, 0, 1))", "same") + output("a"), "x index grows"),
        ("dim-range-node name=output input-node=input dim-offset=1 dim=1", "there are only 1"),
        ("output-node name=output", "lacks 'input'"),
        (INPUT, "two nodes are named 'input'"),
    ],
)
def test_bad_graphs(config, message, tmp_path):
    with pytest.raises(tf.InputError, match=message):
        tf.to_module(write_model(tmp_path, INPUT + config, sum=SUM, same=NO_OP))(RAMP)


def test_registered_layer(own_registry, tmp_path):
    config = INPUT + node("odd.one", "input") + output("odd.one")
    path = write_model(tmp_path, config, odd__one=("Novel", "<Exponent> 2 <Gain> [ 3 ] <Seen> [ 7 ]"))
    with pytest.raises(tf.InputError, match=r"'odd\.one', of type NovelComponent.*register_layer"):
        tf.to_module(path)

    @tf.nn.register_layer("nnet3", "NovelComponent")
    class Novel(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.exponent = layer.attributes["Exponent"]
            self.gain = nn.Parameter(layer.tensors["gain"])

        def forward(self, x):
            return self.gain * x**self.exponent

    module = tf.to_module(path)
    assert_close(module(RAMP), 3 * RAMP**2)
    assert set(module.state_dict()) == {"odd.one.gain", "odd.one.seen"}


def test_nnet1_splices_clamp_one_by_one(tmp_path):
    path = nnet1(tmp_path, "<Splice> 1 1 [ 2 ] <Splice> 1 1 [ -2 ] <Rescale> 1 1 [ 10 ] <Novel> 1 1")
    with pytest.raises(tf.InputError, match="layer '3', of type Novel"):
        tf.to_module(path)
    module = tf.to_module(path, output=2)
    assert module(RAMP)[:, 0].tolist() == [30, 30, 30, 40, 50, 60]
    assert (module.left_context, module.right_context) == (2, 2)
    assert tf.to_module(path, output=0, frame_subsampling=2)(RAMP)[:, 0].tolist() == [3, 5, 6]


def test_what_reading_ignored_is_a_warning(tmp_path):
    path = nnet1(tmp_path, "<Rescale> 1 1 [ 10 ]")
    path.write_text(path.read_text() + "\n<Rescale> 1 1 [ 2 ]")
    with pytest.warns(UserWarning, match="after the end of the object, were ignored"):
        tf.to_module(path)


def test_nnet1_fsmn_layer(tmp_path):
    memory = "<Fsmn> 1 1 <LOrder> 2 <ROrder> 2 <LStride> 2 <RStride> 2 [ 1\n 10 ]\n [ 100\n 1000 ]"
    module = tf.to_module(nnet1(tmp_path, f"{memory}\n<RectifiedLinear> 1 1"))
    assert module(RAMP)[:, 0].tolist() == [5302, 6404, 516, 628, 40, 52]
    assert (module.left_context, module.right_context) == (2, 4)


@pytest.mark.parametrize("body", ["<Copy> 1 2 [ 3 ]", "<Splice> 3 2 [ 0 1 ]", "<BlockSoftmax> 2 2 [ 1 2 ]"])
def test_nnet1_sizes_that_do_not_fit(body, tmp_path):
    with pytest.raises(tf.InputError, match="layer '0', of type"):
        tf.to_module(nnet1(tmp_path, body))


def test_nnet2_pads_its_input_once(tmp_path):
    splices = "".join(
        f"<SpliceComponent> <InputDim> {dim} <Context> [ {offsets} ] <ConstComponentDim> 0 </SpliceComponent>\n"
        for dim, offsets in [(1, "0 2"), (2, "-2 0")]
    )
    pnorm = "<PnormComponent> <InputDim> 4 <OutputDim> 1 <P> 1 </PnormComponent>"
    path = nnet1(tmp_path, f"<NumComponents> 3 <Components> {splices} {pnorm} </Components>")
    assert tf.to_module(path)(RAMP)[:, 0].tolist() == [6, 9, 12, 16, 19, 22]


def test_sequential_comes_back(tmp_path):
    module = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2), nn.Softmax(1))
    tf.save(module, tmp_path / "new.nnet")
    assert_close(tf.to_module(tmp_path / "new.nnet")(noise(5, 3)), module(noise(5, 3)).detach(), 1e-6)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.GELU())), r"layer '1\.0', a GELU"),
        (nn.Sequential(nn.Linear(2, 2), nn.Softmax(0)), "layer '1', a Softmax"),
        (nn.Sequential(nn.Linear(2, 3), nn.Linear(2, 2)), "layer '1' takes 2 inputs"),
        (nn.Sequential(nn.ReLU()), "no Linear layer"),
        (nn.LSTM(2, 2), "the module, a LSTM"),
    ],
)
def test_sequential_refusals(module, message, tmp_path):
    with pytest.raises(tf.InputError, match=message):
        tf.save(module, tmp_path / "new.nnet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_bias", [False, True])
def test_large_products_in_inference_equal_pytorchs(has_bias):
    torch.manual_seed(0)
    x = torch.randn(3, 210, 300)[:, 5:-5, 20:276]
    weight, bias = torch.randn(96, 512)[:, 256:] / 16, torch.randn(96) if has_bias else None
    expected = torch.nn.functional.linear(x.double(), weight.double(), bias.double() if has_bias else None)
    with torch.no_grad():
        torch.testing.assert_close(linear(x, weight, bias), expected.float())
        assert "mkldnn" not in str(torch.jit.trace(lambda x: linear(x, weight, bias), x).graph)
    linear(x, weight.requires_grad_(), bias).sum().backward()
    assert weight.grad.any()
