"""The `fsmn` recipe and FSMN modules, against FunASR's own classes."""

import shutil

import numpy as np
import pytest
import torch
import yaml

import tensorferry as tf
from support import fingerprints, run, sample, sample_names
from support.fsmn import funasr_encoder
from support.nnet3 import kaldi_output
from tensorferry.formats.fsmn.network.model import Sizes
from tensorferry.recipes import fsmn

pytestmark = pytest.mark.filterwarnings("ignore:.*stride 1 was assumed")

MODELS = sample_names("fsmn/*/model.pt", "/model.pt")
SIZES = Sizes(6, 5, 2, 7, 4, 3, 2, 5, 8)
TWO_HEADS = SIZES._replace(output_dim2=3)


def save_model(path, sizes=SIZES, extra=(), seed=0):
    torch.manual_seed(seed)
    state = {f"encoder.{name}": torch.randn(shape) / 3 for name, shape in sizes.shapes().items()} | dict(
        extra
    )
    torch.save({"state_dict": state}, path)
    return state


def save_config(path, sizes=SIZES, **changes):
    settings = {key: value for key, value in sizes._asdict().items() if value is not None}
    settings |= {"lstride": 1, "rstride": 1, **changes}
    path.write_text(yaml.safe_dump({"encoder_conf": settings}))
    return settings


def state_of(path):
    loaded = torch.load(path)
    return loaded.get("state_dict", loaded)


def assert_equal(found, expected):
    assert list(found) == list(expected)
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def second_of(folder, path):
    return path if (folder / "convert.kaldi2.txt").exists() else None


def assert_outputs(module, io, heads=("output", "output2")):
    outputs = module(torch.from_numpy(io["input"]))
    expected = [io[head] for head in heads if head in io]
    for found, wanted in zip(outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True):
        np.testing.assert_allclose(found.detach(), wanted, 0, 1e-5)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_samples_go_to_text_and_back(tmp_path, name):
    folder = sample(name)
    second = second_of(folder, "exact.kaldi2.txt")
    fsmn(folder / "model.pt", "exact.kaldi.txt", second=second, config=folder / "config.yaml")
    for exact in folder.glob("exact.*.txt"):
        assert (tmp_path / exact.name).read_bytes() == exact.read_bytes()
    for original in folder.glob("convert.*.txt"):
        assert tf.diff(original.name.replace("convert", "exact"), original, atol=1e-8)["equal"]
    fsmn("exact.kaldi.txt", "back.pt", second=second)
    assert_equal(state_of("back.pt"), state_of(folder / "model.pt"))
    fsmn("back.pt", "again.txt", second=second and "again2.txt")
    assert (tmp_path / "again.txt").read_bytes() == (tmp_path / "exact.kaldi.txt").read_bytes()


@pytest.mark.parametrize("name", MODELS)
def test_modules_match_the_real_classes(name):
    folder = sample(name)
    io, module = np.load(folder / "model.pt.io.npz"), tf.to_module(folder / "model.pt")
    assert_outputs(module, io)
    assert_equal(module.state_dict(), state_of(folder / "model.pt"))
    options = {"second": second_of(folder, "b.txt"), "config": folder / "config.yaml"}
    fsmn(folder / "model.pt", "a.txt", **options)
    fsmn("a.txt", "a.safetensors", **options)
    assert_outputs(tf.to_module("a.safetensors"), io)
    assert_outputs(tf.to_module("a.safetensors", config="a.yaml"), io)


@pytest.mark.parametrize(
    ("name", "io", "head"),
    [
        ("single_strided/convert.kaldi.txt", "model.pt", "output"),
        ("single/end_markers_crlf.kaldi.txt", "model.pt", "output"),
        ("vad_like/convert.kaldi.txt", "model.pt", "output"),
        ("two_head/convert.kaldi2.txt", "model.pt", "output2"),
        ("wekws/convert.kaldi.txt", "convert.kaldi.txt", "output"),
    ],
)
def test_modules_from_text(name, io, head):
    text = sample(f"fsmn/{name}")
    module = tf.to_module(text)
    assert_outputs(module, np.load(text.with_name(f"{io}.io.npz")), [head])
    fsmn(text, "a.pt")
    assert_equal(module.state_dict(), state_of("a.pt"))


@pytest.mark.parametrize(
    "sizes",
    [
        SIZES,
        TWO_HEADS,
        SIZES._replace(rorder=0),
        SIZES._replace(lorder=1),
        SIZES._replace(input_dim=1, proj_dim=1),
    ],
)
def test_funasr_reads_our_text(tmp_path, sizes):
    state = save_model("a.pt", sizes)
    encoder = funasr_encoder(**save_config(tmp_path / "config.yaml", sizes, lstride=2, rstride=3))
    fsmn("a.pt", "a.txt", second=sizes.output_dim2 and "b.txt", config="config.yaml")
    encoder.to_pytorch_net("a.txt")
    found = {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
    assert list(found) == list(state)
    assert all(torch.equal(found[name], state[name]) for name in state if "_2." not in name)


def test_training_exporting_and_the_way_back(tmp_path):
    save_model("a.pt")
    fsmn("a.pt", "a.txt")
    module, x = tf.to_module("a.txt"), torch.rand(2, 9, 6)
    before = module(x)
    before[..., 0].sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    tf.save(module.state_dict(), "tuned.txt", like="a.txt")
    tuned = tf.to_module("tuned.txt")
    assert_equal(tuned.state_dict(), module.state_dict())
    assert not torch.equal(tuned(x), before)
    torch.testing.assert_close(torch.export.export(tuned, (x,)).module()(x)[0], module(x[0]))
    assert (module.left_context, module.right_context) == (4, 4)


def test_original_flags_with_two_heads(tmp_path):
    state = save_model("model.pt.avg10", TWO_HEADS)
    save_config(tmp_path / "config.yaml", TWO_HEADS)

    def convert(file, folder, name, name2, direction, *more):
        flags = ["--network_file", file, "--model_dir", folder, "--model_name", name, "--model_name2", name2]
        return run("fsmn", "--config", "config.yaml", *flags, "--convert_to", direction, *more)

    def files(folder):
        return {file.name: file.read_bytes() for file in (tmp_path / folder).iterdir()}

    assert convert("model.pt.avg10", "k", "one.txt", "two.txt", "kaldi").status == 0
    texts = files("k")
    assert texts.pop("origin.torch.pt") == (tmp_path / "model.pt.avg10").read_bytes()
    assert convert("k/one.txt", "p", "m.pt", "2.txt", "pytorch", "--second", "k/two.txt").status == 0
    assert_equal(torch.load("p/m.pt")["state_dict"], state)
    assert {name: data for name, data in files("p").items() if name != "m.pt"} == {
        **dict.fromkeys(["origin.kaldi.txt", "convert.kaldi.txt"], texts["one.txt"]),
        **dict.fromkeys(["origin.kaldi2.txt", "2.txt"], texts["two.txt"]),
    }
    assert convert("model.pt.avg10", "k", "one.txt", "two.txt", "kaldi").status == 4
    assert convert("model.pt.avg10", "x", "same.txt", "same.txt", "kaldi").status == 2
    assert convert("model.pt.avg10", "x", "a", "b", "onnx").status == 2
    assert convert("k/one.txt", "x", "convert.kaldi.txt", "b", "pytorch", "--second", "k/two.txt").status == 2
    assert "--second" in convert("k/one.txt", "x", "m.pt", "b", "pytorch").stderr
    assert not (tmp_path / "x").exists()


def test_there_and_back_in_one_model_dir(tmp_path):
    state = save_model("model.pt", TWO_HEADS)
    fsmn(network_file="model.pt", model_dir="exp", model_name="convert.kaldi.txt", convert_to="kaldi")
    texts = {file: file.read_bytes() for file in (tmp_path / "exp").glob("convert.*.txt")}
    back = {"model_dir": "exp", "model_name": "convert.torch.pt", "convert_to": "pytorch"}
    fsmn(network_file="exp/convert.kaldi.txt", second="./exp/convert.kaldi2.txt", **back)
    assert_equal(torch.load("exp/convert.torch.pt")["state_dict"], state)
    fsmn(network_file="exp/origin.kaldi.txt", second="exp/origin.kaldi2.txt", force=True, **back)
    again = {"model_dir": "exp", "model_name": "convert.kaldi.txt", "convert_to": "kaldi"}
    fsmn(network_file="exp/origin.torch.pt", force=True, **again)
    assert len(texts) == 2
    assert {file: file.read_bytes() for file in texts} == texts


def test_heads_must_belong_together():
    for seed in (0, 1):
        save_model(f"{seed}.pt", TWO_HEADS, seed=seed)
        fsmn(f"{seed}.pt", f"{seed}a.txt", second=f"{seed}b.txt")
    with pytest.raises(tf.InputError, match=r"differ in '0\.weight'"):
        fsmn("0a.txt", "x.pt", second="1b.txt")
    with pytest.raises(tf.UsageError, match="--second"):
        fsmn("0.pt", "x.txt")
    assert not any("_2." in name for name in fsmn("0b.txt", "x.pt").written)


@pytest.mark.parametrize(("wrapper", "prefix"), [(None, ""), ("model", ""), ("model_state_dict", "module.")])
def test_wrappers_and_half_precision(wrapper, prefix):
    state = {name: tensor.bfloat16() for name, tensor in save_model("a.pt").items()}
    stored = {prefix + name: tensor for name, tensor in state.items()}
    torch.save({wrapper: stored, "optimizer": torch.ones(1)} if wrapper else stored, "a.pt")
    report = fsmn("a.pt", "a.txt")
    assert list(report.dropped) == (["optimizer"] if wrapper else [])
    assert "stride 1 was assumed" in report.warnings[0]
    fsmn("a.txt", "b.pt")
    assert_equal(state_of("b.pt"), {name: tensor.float() for name, tensor in state.items()})


@pytest.mark.parametrize("key", ["input_dim", "lorder", "lstride", "rstride"])
def test_a_config_that_disagrees_is_refused(tmp_path, key):
    save_model("a.pt")
    fsmn("a.pt", "a.txt")
    save_config(tmp_path / "config.yaml", **{key: 9})
    with pytest.raises(tf.InputError, match=rf"encoder_conf\.{key} is 9, but the model has \d"):
        fsmn("a.txt", "b.pt", config="config.yaml")


def test_the_written_config_builds_funasrs_class(tmp_path):
    save_model("a.pt")
    settings = save_config(tmp_path / "given.yaml", lstride=3)
    (tmp_path / "given.yaml").write_text(
        "\ufeff\n" + (tmp_path / "given.yaml").read_text().strip(), newline="\r\n"
    )
    fsmn("a.pt", "a.txt", config="given.yaml")
    fsmn("a.txt", "b.pt")
    written = yaml.safe_load((tmp_path / "b.yaml").read_text())["encoder_conf"]
    assert written == settings
    torch.nn.ModuleDict({"encoder": funasr_encoder(**written)}).load_state_dict(state_of("b.pt"))


def test_no_tensor_vanishes():
    ctc = {"ctc.ctc_lo.weight": torch.rand(2, 8), "ctc.ctc_lo.bias": torch.rand(2)}
    state = save_model("a.pt", extra=ctc)
    assert list(fsmn("a.pt", "a.txt").dropped) == [f"state_dict.{name}" for name in ctc]
    module, x = tf.to_module("a.pt"), torch.rand(5, 6)
    assert_equal(module.state_dict(), state)
    torch.testing.assert_close(module(x), torch.nn.functional.linear(tf.to_module("a.txt")(x), *ctc.values()))
    save_model("b.pt", extra={"encoder.gain": torch.ones(1)})
    with pytest.raises(tf.InputError, match=r"encoder\.gain"):
        fsmn("b.pt", "b.txt")


def test_kaldi_applies_our_normalisation(tmp_path):
    model = sample("fsmn/wekws/model.pt")
    fsmn(model, "a.txt", cmvn="am.mvn")
    state, x = state_of(model), torch.rand(4, 15)
    expected = (x - state["global_cmvn.mean"]) * state["global_cmvn.istd"]
    torch.testing.assert_close(kaldi_output("nnet-forward", tmp_path / "am.mvn", x), expected)
    with pytest.raises(tf.InputError, match="400 features"):
        fsmn("a.txt", "a.pt", cmvn=sample("fsmn/real/am.mvn"))


def test_text_without_max_norm_and_with_an_empty_right_filter(tmp_path):
    state = save_model("a.pt", SIZES._replace(rorder=0))
    fsmn("a.pt", "a.txt")
    lines = (tmp_path / "a.txt").read_text().replace("<RStride> 1 <MaxNorm> 0", "<RStride> 1")
    (tmp_path / "b.txt").write_text(lines.replace("<AffineTransform> 7 4", "[ ]\n<AffineTransform> 7 4"))
    fsmn("b.txt", "b.pt")
    assert_equal(state_of("b.pt"), state)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<LOrder> 3", "<LOrder> 4", "line "),
        ("<RectifiedLinear>", "<Sigmoid>", "component 2 of an FSMN should be <RectifiedLinear>"),
        ("<LStride> 1", "<LStride> 2", "strides"),
        ("</Nnet>", "", "cut off"),
    ],
)
def test_malformed_text_leaves_nothing(tmp_path, old, new, message):
    save_model("a.pt")
    fsmn("a.pt", "a.txt")
    (tmp_path / "b.txt").write_text((tmp_path / "a.txt").read_text().replace(old, new, 1))
    with pytest.raises(tf.InputError, match=rf"b\.txt.*{message}"):
        fsmn(network_file="b.txt", model_dir="out", model_name="m.pt", convert_to="pytorch")
    assert not (tmp_path / "out").exists()


def test_plain_convert_keeps_kaldis_names():
    shutil.copy(sample("fsmn/single/exact.kaldi.txt"), "a.txt")
    tf.convert("a.txt", "a.pt")
    assert fingerprints(tf.Checkpoint(tf.to_module("a.pt").state_dict())) == fingerprints(tf.open("a.txt"))
