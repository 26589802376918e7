"""The report accounts for every source tensor, whatever was done on the way."""

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import run
from support.models import weights
from tensorferry.checkpoint import Part, derive


def sources(report):
    return {entry.name: entry.sources for entry in report.tensors if entry.status != "dropped"}


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_excluding_one_name_of_a_tied_parameter(suffix, tmp_path):
    shared = torch.nn.Parameter(torch.ones(2))
    tf.save({"model.embed.weight": shared, "embed.weight": shared}, tmp_path / f"in{suffix}")
    report = tf.convert(tmp_path / f"in{suffix}", tmp_path / "out.pt", exclude="model.*")
    assert sources(report) == {"embed.weight": ("embed.weight",)}
    assert report.dropped == {"model.embed.weight": "matched by --exclude model.*"}


@pytest.mark.parametrize(("chosen", "other"), [("student", "teacher"), ("teacher", "student")])
def test_selecting_one_side_of_a_tie(chosen, other, tmp_path):
    shared = torch.ones(2)
    torch.save({"teacher": {"w": shared}, "student": {"w": shared}}, tmp_path / "in.pt")
    report = tf.convert(tmp_path / "in.pt", tmp_path / "out.pt", select=chosen)
    assert (sources(report), list(report.dropped)) == ({"w": (f"{chosen}.w",)}, [f"{other}.w"])


def test_copies_stay_tied_when_the_first_of_three_is_left_out(tmp_path):
    tf.save(dict.fromkeys(["m.a", "m.b", "m.c"], torch.ones(2)), tmp_path / "in.safetensors")
    options = {"exclude": "m.a", "strip_prefix": "m", "dtype": "float16"}
    assert tf.convert(tmp_path / "in.safetensors", tmp_path / "out.pt", **options).tied == {"c": "b"}


def test_a_replaced_tree_reports_what_it_lacks(tmp_path):
    before = tf.Checkpoint({**weights(), "kept": np.ones(1)}, layers={"a.weight": "linear"})
    after = before.replace(tree={"w": before["a.weight"], "kept": before["kept"].add(1)})
    report = tf.save(after, tmp_path / "out.pt")
    assert sources(report) == {"w": ("a.weight",), "kept": ("kept",)}
    assert (list(report.dropped), after.layers, before.dropped) == (["a.bias"], {"w": "linear"}, {})


def test_origins_given_with_a_tree_count_as_uses():
    before = tf.Checkpoint(weights())
    origins = {"w": (("a.weight",), "transpose")}
    after = before.replace(tree={"w": before["a.weight"].T}, origins=origins)
    assert (after.origins, list(after.dropped)) == (origins, ["a.bias"])


def test_a_tensor_that_is_neither_used_nor_dropped_is_reported():
    first, second = tf.Checkpoint(weights()), tf.Checkpoint({"x": np.ones(1), "y": np.ones(1)})
    part = Part.of(first, "a.bias").then(first["a.bias"], "merge", Part.of(second, "x"))
    result = derive([first, second], {"b": part}, dropped={"y": "not wanted"})
    assert result.origins == {"b": (("a.bias", "x"), "merge")}
    assert result.dropped == {"a.weight": "not used", "y": "not wanted"}
    assert result.warnings == ["these tensors were not used: 'a.weight'"]


def test_like_keeps_the_callers_metadata_and_not_the_templates_ties(tmp_path):
    template, target = tmp_path / "template.safetensors", tmp_path / "out.safetensors"
    tf.save(dict.fromkeys("ab", torch.ones(2)), template, metadata={"by": "them", "step": "1"})
    tf.save({"a": torch.ones(2), "b": torch.zeros(2)}, target, like=template, metadata={"step": "2"})
    found = tf.inspect(target)
    assert (found["metadata"], found["ties"]) == ({"format": "pt", "by": "them", "step": "2"}, {})


def test_load_passes_on_the_readers_and_the_casts_warnings(tmp_path):
    torch.save({"tiny": torch.tensor([1e-30, 1]), "function": print}, tmp_path / "in.pt")
    with pytest.warns(UserWarning) as caught:
        tf.load(tmp_path / "in.pt", dtype="float16")
    assert ["print" in str(caught[0].message), str(caught[1].message)[-24:]] == [
        True,
        "made tiny values zero: 1",
    ]


@pytest.mark.parametrize("suffix", [".npz", ".pkl", ".t7", ".pdparams", ".ark"])
def test_metadata_that_a_target_cannot_hold_is_a_warning(suffix, tmp_path):
    tf.save(weights(), tmp_path / "plain.safetensors")
    assert tf.convert(tmp_path / "plain.safetensors", tmp_path / f"plain{suffix}").warnings == []
    (warning,) = tf.save(weights(), tmp_path / f"out{suffix}", metadata={"licence": "MIT"}).warnings
    assert "cannot hold metadata" in warning and "'licence'" in warning


@pytest.mark.parametrize("verify", [[], ["--verify"]])
def test_a_casts_losses_are_counted_once(verify, tmp_path):
    tf.save(dict.fromkeys("ab", torch.tensor([1e-30, 1e30, 1e30])), tmp_path / "in.safetensors")
    options = ["--dtype", "float16", "--allow-overflow", "--json", *verify]
    warnings = run("convert", tmp_path / "in.safetensors", tmp_path / "out.pt", *options).json()["warnings"]
    assert [warning.split(" made ")[1] for warning in warnings] == [
        "finite values infinite: 2",
        "tiny values zero: 1",
    ]


def test_a_tensor_that_another_output_holds_is_not_dropped(tmp_path):
    whole = tf.Checkpoint({**weights(), "rest": np.ones(1)})
    with tf.Output() as output:
        for name in weights():
            output.save(whole.replace(tree={name: whole[name]}), tmp_path / f"{name}.npz")
    assert [(entry.name, entry.status) for entry in output.report.tensors] == [
        ("a.weight", "written"),
        ("rest", "dropped"),
        ("a.bias", "written"),
    ]


def test_writing_leaves_the_checkpoint_as_it_was(tmp_path):
    checkpoint = tf.Checkpoint({"scalar": np.array(True), "step": 3})
    assert tf.save(checkpoint, tmp_path / "out.t7").warnings
    assert checkpoint.warnings == []
