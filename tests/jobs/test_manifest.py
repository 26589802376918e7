"""What a manifest may say, and the mistakes that are found before any job runs."""

import inspect
import os

import pytest
import yaml

import tensorferry as tf
from support import run
from support.models import weights
from tensorferry.jobs.commands import COMMANDS
from tensorferry.jobs.job import make_job


@pytest.fixture
def batch(tmp_path):
    tf.save(weights(0), tmp_path / "a.pt")
    tf.save(weights(1), tmp_path / "b.pt")

    def run_manifest(*jobs, flags=()):
        (tmp_path / "m.yaml").write_text("".join(f"- {{{job}}}\n" for job in jobs))
        return run("batch", tmp_path / "m.yaml", *flags)

    return run_manifest


@pytest.mark.parametrize("name", COMMANDS)
def test_every_path_of_a_command_is_declared(name):
    parameters = inspect.signature(COMMANDS[name].load()).parameters
    annotated = {key for key, parameter in parameters.items() if "PathLike" in str(parameter.annotation)}
    assert annotated <= set(COMMANDS[name].paths) <= parameters.keys()
    assert {"force", "dry_run", "threads", "progress"} <= parameters.keys()


@pytest.mark.parametrize(
    ("option", "names"), [("select: 0", ["x"]), ("select: 1.10", ["z"]), ("include: 2", ["2"])]
)
def test_numbers_are_read_as_the_command_line_reads_them(option, names, batch, tmp_path):
    one = tf.Tensor.full([1], 1)
    tf.save({"0": {"x": one}, "1": {"1": {"y": one}, "10": {"z": one}}, "2": one}, tmp_path / "parts.pt")
    assert batch(f"source: parts.pt, target: o.npz, {option}").status == 0
    assert list(tf.open(tmp_path / "o.npz")) == names


def test_an_exponent_without_a_point_is_a_number():
    job = make_job(yaml.safe_load("{command: ernie, source: a, target: b, layer-norm-eps: 1e-12}"), {})
    assert job.arguments["layer_norm_eps"] == 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("dtype: float17", "float17"),
        ("void-as: float18", "float18"),
        ("to: pytorch9", "pytorch9"),
        ("max-shard-size: lots", "lots"),
        ("device: tpu", "tpu"),
        ("threads: 0", "threads"),
        ("reverse: true", "--map"),
        ("select: [a]", "select must be text"),
        ("include: [a, {b: c}]", "include must be"),
        ("layer: linear", "NAME=VALUE"),
        ("like: 5", "like must be a path"),
        ("like: [a.pt, b.pt]", "like must be a path"),
        ("companions: 'false'", "true or false"),
        ("src: b.pt", "source is given twice"),
        ("command: ernie, head: none-such", "none-such"),
        ("command: pdnn, hidden-layers: many", "whole number"),
    ],
)
def test_a_bad_value_is_found_before_anything_runs(options, message, batch, tmp_path):
    result = batch("source: a.pt, target: first.npz", f"source: a.pt, target: o.pt, {options}")
    assert (result.status, "line 2: " in result.stderr, message in result.stderr) == (3, True, True)
    assert sorted(os.listdir(tmp_path)) == ["a.pt", "b.pt", "m.yaml"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("source: a.pt, target: out/", "target: out/model.safetensors", "also written"),
        ("source: a.pt, target: out, max_shard_size: 9", "target: out/", "also written"),
        ("source: a.pt, target: o.pt, max_shard_size: 9", "target: o-00001-of-00002.pt", "also written"),
        ("source: a.pt, target: o.npz", "target: here/o.npz", "also written"),
        ("source: a.pt, target: out, command: ernie", "target: out/model.safetensors", "also written"),
        ("source: a.pt, target: o.ark", "target: 'ark,t:o.ark'", "also written"),
        ("source: a.pt, target: o.npz", "target: a.pt", "an input of line 1"),
        ("source: link.pt, target: o.npz", "target: a.pt", "an input of line 1"),
        ("source: b.pt, target: o.pt, like: a.pt", "target: here/a.pt", "an input of line 1"),
        ("source: folder, target: o.pt", "target: folder/", "an input of line 1"),
    ],
)
def test_jobs_do_not_write_what_another_writes_or_reads(first, second, message, batch, tmp_path):
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "link.pt").symlink_to("a.pt")
    result = batch(first, f"source: b.pt, {second}", flags=["--force"])
    assert (result.status, message in result.stderr) == (3, True)


def test_jobs_may_share_a_folder_and_a_source(batch):
    targets = ["out/", "out/extra.npz", "out/pytorch_model.bin"]
    assert batch(*(f"source: a.pt, target: {target}" for target in targets)).status == 0


def test_a_glob_does_not_take_its_own_results_for_sources(batch):
    job = "source: '*.pt', target: '{stem}.half.pt', dtype: float16"
    assert batch(job, flags=["--json"]).json()["done"] == 2
    assert [line["status"] for line in batch(job, flags=["--json"]).json()["results"]] == ["skipped"] * 2


def test_kaldi_specifiers_start_at_the_manifest(batch, tmp_path):
    tf.convert(tmp_path / "a.pt", tmp_path / "a.ark")
    assert batch("source: 'ark:*.ark', target: 'ark,t:{stem}.text'").status == 0
    assert tf.diff(tmp_path / "a.ark", tmp_path / "a.text")["equal"]
