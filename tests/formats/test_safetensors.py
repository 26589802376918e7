"""safetensors, shards, and the embedded description."""

import json

import pytest
import safetensors
import safetensors.torch
import torch

import tensorferry as tf
from support import ROOT, fingerprints
from support.models import MDL, weights


def write(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(begin, end, shape=(1,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def test_the_reference_library_agrees_both_ways(tmp_path):
    state = {
        "b": torch.ones(3, dtype=torch.bool),
        'q"\n权': torch.randn(2, 3).bfloat16(),
        "z": torch.tensor(2**40),
    }
    safetensors.torch.save_file(state, tmp_path / "theirs.safetensors", {"author": "us"})
    tf.convert(tmp_path / "theirs.safetensors", tmp_path / "middle.pt")
    tf.convert(tmp_path / "middle.pt", tmp_path / "ours.safetensors")
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "ours.safetensors"), state, rtol=0, atol=0
    )
    assert safetensors.safe_open(tmp_path / "ours.safetensors", "pt").metadata() == {
        "format": "pt",
        "author": "us",
    }


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        ({"a": entry(0, 4)}, 3, "cut off"),
        ({"a": entry(0, 4)}, 5, "left over"),
        ({"a": entry(0, 4), "b": entry(8, 12)}, 12, "'b' starts at 8"),
        ({"a": entry(0, 4), "b": entry(0, 4)}, 4, "'b' starts at 0"),
        ({"a": entry(0, 4, [2])}, 4, "takes 8 bytes"),
        ({"a": entry(0, 4, [1.0])}, 4, "whole numbers"),
        ({"a": entry(0, 0, [0, 2**62, 2**62])}, 0, "impossibly large"),
        ({"a": entry(0, 3, [4], "F6_E3M2")}, 3, "unsupported dtype"),
        ({"__metadata__": {"a": 1}}, 0, "strings"),
        (b'{"a":{},"a":{}}', 0, "'a' twice"),
        (b'{"a":', 0, "invalid JSON"),
    ],
)
def test_broken_headers(header, size, message, tmp_path):
    with pytest.raises(tf.InputError, match=message):
        tf.open(write(tmp_path / "bad", header, bytes(size)))


@pytest.mark.parametrize("length", [0x0280, 0x4200, 0x088B1F, 0x0003])
def test_a_header_length_that_looks_like_another_format(length, tmp_path):
    assert tf.open(write(tmp_path / "model", b"{}".ljust(length))).format == "safetensors"


def test_a_description_that_no_longer_fits_is_ignored(tmp_path):
    tf.save({"model": weights(), "epoch": 1}, tmp_path / "nested.safetensors")
    metadata = safetensors.safe_open(tmp_path / "nested.safetensors", "pt").metadata()
    safetensors.torch.save_file({"other": torch.ones(1)}, tmp_path / "edited.safetensors", metadata)
    checkpoint = tf.open(tmp_path / "edited.safetensors")
    assert (list(checkpoint), "was ignored" in checkpoint.warnings[0]) == (["other"], True)


def test_a_description_cannot_name_a_function(tmp_path):
    description = json.dumps({"version": 1, "tree": {"torch": ["load", {"tuple": ["x"]}]}})
    assert tf.load(write(tmp_path / "m", {"__metadata__": {"tensorferry": description}})) == {}


def test_a_description_from_a_later_release_asks_for_an_upgrade(tmp_path):
    with pytest.raises(tf.InputError, match=r"version 2.*upgrade"):
        tf.open(write(tmp_path / "m", {"__metadata__": {"tensorferry": '{"version": 2}'}}))


def test_files_with_a_version_1_description_still_open(tmp_path):
    stored = ROOT / "tests" / "data" / "version1"
    (tmp_path / "mdl.txt").write_text(MDL)
    tf.convert(tmp_path / "mdl.txt", tmp_path / "expected.mdl")
    for name in ("mdl.pt", "mdl.safetensors"):
        tf.convert(stored / name, tmp_path / "back.mdl", force=True)
        assert (tmp_path / "back.mdl").read_bytes() == (tmp_path / "expected.mdl").read_bytes()
    nested = tf.load(stored / "nested.safetensors")
    assert nested["w"] is nested[1][0]
    assert (nested["w"].tolist(), nested[1][1:]) == (
        [1.0, 2.0],
        (b"\xff", {2}, float("inf"), torch.float16, 2**70),
    )


@pytest.mark.parametrize(("to", "stem"), [("safetensors", "model"), ("torch", "pytorch_model")])
def test_shards(to, stem, tmp_path):
    state = {"step": 5, "model": {f"w{i}": torch.full((100,), float(i)) for i in range(5)}}
    report = tf.save(state, tmp_path / "out", to=to, max_shard_size="0.8kB", verify=True)
    *shards, index = report.outputs
    assert [name.split("/")[-1].split(".")[0] for name in shards] == [
        f"{stem}-0000{i}-of-00003" for i in (1, 2, 3)
    ]
    with open(index) as file:
        assert json.load(file)["metadata"]["total_size"] == 2000
    for source in (index, tmp_path / "out"):
        torch.testing.assert_close(tf.load(source), state)


def test_transformers_loads_our_shards(tmp_path):
    import transformers

    config = transformers.BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.BertForMaskedLM(config)
    config.save_pretrained(tmp_path)
    tf.save(model, tmp_path, max_shard_size="50kB")
    loaded = transformers.BertForMaskedLM.from_pretrained(tmp_path)
    assert fingerprints(tf.Checkpoint(loaded)) == fingerprints(tf.Checkpoint(model))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a.bias": "../outside.safetensors"}, "outside its folder"),
        ({"a.bias": "/outside.safetensors"}, "outside its folder"),
        ({"a.bias": "gone.safetensors"}, "'gone.safetensors' is missing"),
        ({"extra": "model-00001-of-00002.safetensors"}, "not in the shards"),
        ({"a.bias": "model-00001-of-00002.safetensors"}, "not in the shards"),
    ],
)
def test_a_wrong_index(change, message, tmp_path):
    tf.save(weights(), tmp_path / "outside.safetensors")
    tf.save(weights(), tmp_path / "out", max_shard_size=100)
    index = tmp_path / "out" / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {**json.loads(index.read_text())["weight_map"], **change}}))
    with pytest.raises(tf.InputError, match=message):
        tf.open(index)
