"""`--select` of a part without tensors, and `--nest`."""

import pytest
import torch

import tensorferry as tf
from support import run

STATE = torch.nn.BatchNorm1d(2).state_dict()


@pytest.fixture
def source(tmp_path):
    torch.save(
        {"model": None, "empty": {}, "name": "v8n", "args": {"rate": 1}, "ema": STATE}, tmp_path / "in.pt"
    )
    return tmp_path / "in.pt"


@pytest.mark.parametrize(
    ("path", "target"), [("model", "a.pt"), ("empty", "a.pt"), ("name", "a.pt"), ("args", "a.safetensors")]
)
def test_a_selection_without_tensors_says_where_they_are(path, target, source, tmp_path):
    result = run("convert", source, tmp_path / target, "--select", path)
    assert (result.status, "the tensors are under 'ema'" in result.stderr) == (3, True)
    assert not (tmp_path / target).exists()


def test_plain_values_can_still_be_selected(source, tmp_path):
    tf.convert(source, tmp_path / "args.pt", select="args")
    assert (torch.load(tmp_path / "args.pt"), tf.load(source, select="name")) == ({"rate": 1}, "v8n")
    tf.convert(tmp_path / "args.pt", tmp_path / "rate.safetensors", select="rate")
    with pytest.raises(tf.InputError, match="'ema'"):
        tf.load(source, select="model")


def test_nest_is_the_inverse_of_select(source, tmp_path):
    report = tf.convert(source, tmp_path / "a.ckpt", select="ema", nest="run.state_dict")
    nested = torch.load(tmp_path / "a.ckpt")["run"]["state_dict"]
    torch.testing.assert_close(nested, STATE)
    assert nested._metadata == STATE._metadata
    assert (report.tensors[0].name, report.tensors[0].sources) == ("run.state_dict.weight", ("ema.weight",))
    assert run("convert", source, tmp_path / "b.ckpt", "--nest", "").status == 2


def test_a_selection_has_every_name_under_its_path(tmp_path):
    one = torch.ones(1)
    torch.save({"net": {"a": {"w": one}}, "net.a": {"b": one}, "net.a.c": one, "x": one}, tmp_path / "in.pt")
    assert list(tf.load(tmp_path / "in.pt", select="net.a")) == ["w", "b", "c"]


def test_selecting_does_not_hide_a_tensor_that_has_no_name(tmp_path):
    torch.save({"model": {"w": torch.ones(1), torch.ones(2): 0}}, tmp_path / "in.pt")
    with pytest.raises(tf.InputError, match="cannot be given a name"):
        tf.convert(tmp_path / "in.pt", tmp_path / "out.pt", select="model")
