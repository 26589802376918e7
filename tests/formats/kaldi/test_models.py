"""Kaldi's models, on files of our own."""

import bz2
import gzip
import struct

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import fingerprints, sample, spawn
from support.models import MDL, NNET1, NNET2


def opened(content, folder):
    (folder / "model").write_bytes(content.encode() if isinstance(content, str) else content)
    return tf.open(folder / "model")


def binary(text, folder):
    tf.save(opened(text, folder), folder / "model.mdl", force=True)
    return (folder / "model.mdl").read_bytes()


MODELS = {"nnet1": NNET1, "mdl": MDL, "nnet2": NNET2}
AS_SAVED = {
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "no final newline": bytes.rstrip,
    "blank lines": lambda text: b"\n\n" + text.replace(b"\n", b"\n\n"),
    "tabs": lambda text: text.replace(b"> ", b">\t"),
    "gzip": gzip.compress,
    "two gzip streams": lambda text: gzip.compress(text[:99]) + gzip.compress(text[99:]),
    "bzip2": bz2.compress,
}


@pytest.mark.parametrize("variant", AS_SAVED)
@pytest.mark.parametrize("model", MODELS)
def test_text_as_people_save_it(model, variant, tmp_path):
    assert binary(AS_SAVED[variant](MODELS[model].encode()), tmp_path) == binary(MODELS[model], tmp_path)


@pytest.mark.parametrize("by_way_of", ["m.pt", "m.safetensors", "m.txt", "shards/"])
@pytest.mark.parametrize("model", MODELS)
def test_binary_comes_back_byte_for_byte(model, by_way_of, tmp_path):
    original = binary(MODELS[model], tmp_path)
    middle = f"{tmp_path}/{by_way_of}"
    tf.convert(tmp_path / "model.mdl", middle, max_shard_size=20 if by_way_of == "shards/" else None)
    tf.convert(middle, tmp_path / "back.mdl")
    assert (tmp_path / "back.mdl").read_bytes() == original


def test_the_binary_layout(tmp_path):
    text = "<Nnet> <Splice> 2 1 [ -1 0 ] <AffineTransform> 1 2 <MaxNorm> 1 [ 1 2 ] [ 3 ] <!EndOfComponent> </Nnet>"
    expected = [b"\0B<Nnet> <Splice> ", struct.pack("<BiBiB3i", 4, 2, 4, 1, 4, 2, -1, 0)]
    expected += [
        b"<AffineTransform> ",
        struct.pack("<BiBi", 4, 1, 4, 2),
        b"<MaxNorm> ",
        struct.pack("<Bf", 4, 1),
    ]
    expected += [b"FM ", struct.pack("<BiBi2f", 4, 1, 4, 2, 1, 2), b"FV ", struct.pack("<Bif", 4, 1, 3)]
    assert binary(text, tmp_path) == b"".join(expected) + b"<!EndOfComponent> </Nnet> "


def test_names(tmp_path):
    assert list(opened(NNET1, tmp_path)) == ["0.weight", "0.bias", "2.weight", "2.bias", "4.weight", "4.bias"]
    assert list(opened(NNET2, tmp_path)) == ["1.weight", "1.bias"]
    assert list(opened(MDL, tmp_path)) == [
        "tdnn1.affine.weight",
        "tdnn1.norm.stats_mean",
        "tdnn1.norm.stats_var",
        "priors",
    ]


@pytest.mark.parametrize("numbers", ["1 2 3 4 5 6", "1\n2\n3\n4\n5\n6", "\n1 2 3 4\n5 6", "1 2;3 4;5 6"])
def test_the_header_gives_the_shape_however_lines_are_broken(numbers, tmp_path):
    text = f"<LinearTransform> 3 2 [ {numbers} ] <Fsmn> 3 3 <LOrder> 2 <ROrder> 0 <LStride> 1 [ {numbers} ]"
    checkpoint = opened(text, tmp_path)
    assert checkpoint["0.weight"].numpy().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert checkpoint["1.l_filter"].numpy().tolist() == [[1, 2, 3], [4, 5, 6]]


FORKS = [
    "<Nnet> <Swish> 2 2 <Beta> 1.50 <Mode> fast <Taps> [ 1 2 ] <AffineTransform> 1 2 <Decay> 1 1 [ 1 2 ] [ 3 ] "
    "<RectifiedLinear> 1 1 <Gate> 1 1 [\n 4 5\n 6 7 ] <Transmit> 1 1 </Nnet>",
    MDL.replace(
        "<TargetRms> 1", "<Momentum> 0.10 <Frozen> <Kind> fancy <Extra> [\n 1 2\n 3 4 ] <TargetRms> 1"
    ),
    MDL.replace("BatchNormComponent", "ForkNormComponent"),
]


@pytest.mark.parametrize("text", FORKS, ids=["nnet1", "nnet3 fields", "nnet3 component"])
def test_unknown_components_and_fields_are_carried_through(text, tmp_path):
    tf.save(opened(text, tmp_path), tmp_path / "m.pt")
    tf.convert(tmp_path / "m.pt", tmp_path / "back.txt")
    assert (tmp_path / "back.txt").read_text().split() == text.split()


def test_unknown_binary_fields_are_kept_where_they_can_be_skipped(tmp_path):
    extra = (
        b"<Gain> "
        + struct.pack("<Bf", 4, 0.5)
        + b"<Taps> "
        + struct.pack("<B3i", 4, 2, 7, 8)
        + b"<On> T<TargetRms>"
    )
    original = binary(MDL, tmp_path).replace(b"<TargetRms>", extra)
    assert binary(original, tmp_path) == original
    report = tf.convert(tmp_path / "model.mdl", tmp_path / "m.txt")
    assert "<Gain> 0.5 <Taps> [ 7 8 ]\n<On> T" in (tmp_path / "m.txt").read_text()
    assert "type of <Gain> is unknown" in report.warnings[0]


def test_an_unknown_binary_field_that_cannot_be_skipped_is_named(tmp_path):
    damaged = binary(MDL, tmp_path).replace(b"<TargetRms>", b"<Blob> \x02\x00\x07<TargetRms>")
    with pytest.raises(tf.InputError, match=f"offset {damaged.index(b'<Blob>')}: <Blob> is unknown"):
        opened(damaged, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<AffineTransform> 2 2\n[ 1 2 3 ] [ 1 2 ]", r"line 2 .*'0.weight' should be 2 x 2 but has 3 values"),
        ("<Sigmoid> 2 2 <Tanh> 3 3", "the one before it gives 2"),
        ("<Nnet> <Sigmoid> 2 2", "ends before </Nnet>"),
        ("<AffineTransform> 1 1 [ 1 ] <Sigmoid> 1 1", "expected 'bias'"),
        ("<AddShift> 2 2 [ 1 2", "no closing ']'"),
        ("<NnetProto>\n<Sigmoid> <InputDim> 1", "prototype"),
        ("<Nnet> " + "<ParallelComponent> 1 1 <NestedNnet> 1 <Nnet> " * 200, "TENSORFERRY_MAX_DEPTH"),
        (MDL.replace("5 6 7 8", "5 6 7"), "rows of 'tdnn1.affine.weight' differ"),
        (MDL[: MDL.index("<Priors>")], "expected <Priors>"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named(text, message, tmp_path):
    with pytest.raises(tf.InputError, match=message):
        opened(text, tmp_path)


def test_tensors_alone_need_a_template(tmp_path):
    template = opened(NNET1, tmp_path)
    state = {name: tensor.torch().double() * 2 for name, tensor in template.items()}
    with pytest.raises(tf.InputError, match="--like"):
        tf.save(state, tmp_path / "new.nnet")
    tf.save(state, tmp_path / "new", like=tmp_path / "model")
    new = tf.open(tmp_path / "new")
    assert (new.format, new.network) == ("kaldi-text", template.network)
    assert fingerprints(new) == fingerprints({name: tensor.scale(2) for name, tensor in template.items()})

    state["0.wieght"], state["2.bias"] = state.pop("0.weight"), torch.zeros(1)
    with pytest.raises(
        tf.InputError, match=r"(?s)missing: '0.weight' \(did you mean '0.wieght'.*'2.bias' is \[1\]"
    ):
        tf.save(state, tmp_path / "bad.nnet", like=tmp_path / "model")


def test_pipes(tmp_path):
    as_binary = spawn("convert", "-", "-", "--to", "kaldi", input=gzip.compress(NNET1.encode()))
    assert as_binary.stdout == binary(NNET1, tmp_path)
    cut = spawn("convert", "-", "-", "--to", "kaldi-text", input=as_binary.stdout[:-30])
    assert (cut.returncode, cut.stdout) == (3, b"")


def test_a_trained_network_loads_into_sequential(tmp_path):
    source = sample("kaldi/public_nnvad_vad.nnet")
    tf.convert(source, tmp_path / "vad.pt")
    activations = {"Sigmoid": torch.nn.Sigmoid(), "ReLU": torch.nn.ReLU(), "Softmax": torch.nn.Softmax(-1)}
    model = torch.nn.Sequential(
        *(
            torch.nn.Linear(c["input_dim"], c["output_dim"])
            if c["type"] == "AffineTransform"
            else activations[c["type"]]
            for c in tf.open(source).network["components"]
        )
    )
    model.load_state_dict(torch.load(tmp_path / "vad.pt", weights_only=True))
    io = np.load(f"{source}.io.npz")
    np.testing.assert_allclose(model(torch.from_numpy(io["input"])).detach(), io["output"], atol=1e-5)


@pytest.mark.parametrize("name", ["stats.txt", "stats.ark.txt"])
def test_doubles_are_written_in_full_and_verify_as_text(name, tmp_path):
    tf.save({"utt": np.array([[0.1, 1 / 3], [1e300, -2.0]])}, tmp_path / name, verify=True)
    numbers = (tmp_path / name).read_text().split("[")[1].split()[:-1]
    assert list(map(float, numbers)) == [0.1, 1 / 3, 1e300, -2.0]
