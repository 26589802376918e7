"""`inspect --network`, against Kaldi's own info programs."""

import re

import pytest

import tensorferry as tf
from support import ROOT, kaldi, python, run, sample, sample_names

GRAPHS = [
    name
    for pattern in (
        "kaldi/nnet[23]_*.mdl",
        "kaldi/nnet[23]_*.raw",
        "kaldi/public_*.raw",
        "kaldi/public_x*.mdl",
    )
    for name in sample_names(pattern)
]


def by_name(source):
    return {layer["name"]: layer for layer in tf.inspect(source, network=True)["layers"]}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs_agree_with_kaldi(name):
    found = tf.inspect(sample(name), network=True)
    nnet2_tool = "nnet-am-info" if name.endswith(".mdl") else "raw-nnet-info"
    info = kaldi("nnet3-info" if found["network"] == "nnet3" else nnet2_tool, sample(name)).decode()
    numbers = {key: int(value) for key, value in re.findall(r"^([a-z-]+):? (\d+)$", info, re.MULTILINE)}
    assert (found["left_context"], found["right_context"]) == (
        numbers["left-context"],
        numbers["right-context"],
    )
    assert found["parameters"] == numbers.get("num-parameters", numbers.get("parameter-dim"))
    sizes = re.findall(
        r"^component(?:-node name=| )([^ =]+) .*?input-dim=(\d+),? output-dim=(\d+)", info, re.MULTILINE
    )
    ours = {layer["name"]: (layer["input_size"], layer["output_size"]) for layer in found["layers"]}
    assert sizes
    assert {node: ours[node] for node, _, _ in sizes} == {node: (int(i), int(o)) for node, i, o in sizes}


def test_the_table_in_the_docs():
    table = run("inspect", ROOT / "examples/tiny.nnet.txt", "--network").stdout
    assert table in (ROOT / "docs/networks.md").read_text()


def test_nnet1():
    transform = tf.inspect(sample("kaldi/public_phonvoc_splice_only.feature_transform"), network=True)
    info = kaldi("nnet-info", sample("kaldi/public_phonvoc_splice_only.feature_transform")).decode()
    offsets = [int(number) for number in re.search(r"frame_offsets \[(.*?)\]", info)[1].split()]
    assert (transform["left_context"], transform["right_context"]) == (-min(offsets), max(offsets))
    assert tf.inspect(sample("kaldi/nnet1_lstm.nnet"), network=True)["recurrent"]
    assert "0.nested1.0" in by_name(sample("kaldi/nnet1_parallel.nnet"))


def test_both_forms_of_an_fsmn_agree(tmp_path):
    text = sample("fsmn/single/exact.kaldi.txt")
    tf.recipes.fsmn(text, tmp_path / "model.pt")
    first, second = (tf.inspect(path, network=True) for path in (text, tmp_path / "model.pt"))
    assert (first["network"], second["network"]) == ("nnet1", "fsmn")
    assert first["left_context"] > 0
    for key in ("left_context", "right_context", "parameters"):
        assert first[key] == second[key]
    assert second["parameters"] == second["elements"]


@pytest.mark.parametrize(
    "name", [*sample_names("torch7/*/*.io.npz", ".io.npz"), *sample_names("pdnn/*.io.npz", ".io.npz")]
)
def test_every_weight_is_in_one_layer(tmp_path, name):
    tf.convert(sample(name), tmp_path / "model.safetensors")
    found = tf.inspect(tmp_path / "model.safetensors", network=True)
    assert found["layers"] == tf.inspect(sample(name), network=True)["layers"]
    listed = [tensor for layer in found["layers"] for tensor in layer["tensors"]]
    assert len(listed) == len(set(listed))
    assert {entry["name"] for entry in found["tensors"] if entry["name"].endswith(("weight", "W"))} <= set(
        listed
    )
    names = {"input", *(layer["name"] for layer in found["layers"])}
    assert all(set(layer["inputs"]) <= names for layer in found["layers"])


def test_it_needs_no_pytorch():
    script = "import sys, tensorferry as tf; [tf.inspect(p, network=True) for p in sys.argv[1:]]"
    script += "; print('torch' in sys.modules)"
    files = ["kaldi/nnet3_lstm.mdl", sample_names("pdnn/*.io.npz", ".io.npz")[0]]
    assert python(script, *map(sample, files)).stdout == "False\n"


def test_plain_tensors_have_no_network(tmp_path):
    tf.save({"w": tf.Tensor.full([2], 0)}, tmp_path / "w.pt")
    result = run("inspect", tmp_path / "w.pt", "--network")
    assert (result.status, "describes no network" in result.stderr) == (3, True)
