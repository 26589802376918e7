"""The command line's contract: options, output and exit statuses."""

import bz2
import gzip
import io
import json
import os
import pty
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import COMMAND, heavy_imports, run, spawn
from support.models import NNET1, large, weights
from tensorferry.cli import COMMANDS
from tensorferry.formats import FORMATS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.ModuleDict({"module": torch.nn.ModuleDict({"_orig_mod": torch.nn.BatchNorm1d(2)})})
    torch.save(
        {"state_dict": model.state_dict(), "optimizer": {"state": {0: {"m": torch.ones(2)}}}, "epoch": 3},
        "in.ckpt",
    )


def names_after(*options):
    result = run("convert", "in.ckpt", "out.pt", "--json", "--force", *options)
    assert result.status == 0, result.stderr
    accounted = [source for entry in result.json()["tensors"] for source in entry["sources"]]
    assert sorted(accounted) == sorted(tf.open("in.ckpt"))
    return list(tf.open("out.pt"))


def test_selecting_and_renaming():
    plain = list(torch.nn.BatchNorm1d(2).state_dict())
    assert (
        names_after("--select", "state_dict", "--strip-prefix", "_orig_mod.", "--strip-prefix", "module")
        == plain
    )
    assert torch.load("out.pt")._metadata[""] == {"version": 2}
    assert names_after("--select", "state_dict.module._orig_mod") == plain
    assert names_after("--select", "optimizer.state.0.m") == [""]
    assert names_after(
        "--include", "*.running_*", "--exclude", "*var", "--strip-prefix", "state_dict.module."
    ) == ["_orig_mod.running_mean"]


def test_dtype_leaves_integers_alone():
    names_after("--dtype", "bf16")
    assert {tensor.dtype for tensor in tf.open("out.pt").values()} == {"bfloat16", "int64"}


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("module", ["module_list.0", "modules", "enc_w"]),
        ("module.", ["module_list.0", "modules", "enc_w"]),
        ("enc_", ["module.module_list.0", "modules", "w"]),
    ],
)
def test_a_prefix_that_is_a_whole_word_cuts_no_other_word(prefix, expected):
    tf.save(dict.fromkeys(["module.module_list.0", "modules", "enc_w"], np.ones(1)), "words.npz")
    assert tf.convert("words.npz", "out.npz", strip_prefix=prefix).written == expected


def test_stripping_never_merges_two_tensors():
    tf.save({"module.w": np.ones(1), "w": np.zeros(1)}, "two.npz")
    result = run("convert", "two.npz", "out.npz", "--strip-prefix", "module.")
    assert (result.status, "two entries the name 'w'" in result.stderr) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["in.ckpt", "out.weights"], 2, "pass --to with one of safetensors, torch"),
        (["in.ckpt", "out.pt", "--to", "onnx"], 2, "onnx can be read but not written"),
        (["in.ckpt", "out.pt", "--dtype", "int8"], 2, "--dtype must be one of"),
        (["in.ckpt", "out.pt", "--max-shard-size", "big"], 2, "a size like 5GB"),
        (["in.ckpt", "out.npz", "--max-shard-size", "1"], 2, "only safetensors and torch"),
        (["in.ckpt", "out.pt.gz", "--max-shard-size", "1"], 2, "shards cannot be compressed"),
        (["in.ckpt", "| gzip -c >out.gz", "--to", "torch"], 2, "shell command"),
        (["in.ckpt", "ark:| copy-feats ark:- ark:out"], 2, "shell command"),
        (["in.ckpt", "ark:out", "--to", "torch"], 2, "different formats"),
        (["in.ckpt", "ark:-"], 2, "both go to standard output"),
        (["in.ckpt", "out.pt", "--reverse"], 2, "go with --map"),
        (["in.ckpt", "out.pt", "--select", "statedict"], 3, "did you mean 'state_dict'"),
        (["in.ckpt", "out.pt", "--include", "nothing"], 3, "leave no tensor"),
        (["in.ckpt", "out.npy"], 3, "--select"),
        (["in.ckpt", "out.pt", "--from", "npy"], 3, "not a NumPy array"),
        (["in.cpkt", "out.pt"], 3, "no such file or folder (did you mean 'in.ckpt'?)"),
        (["in.ckpt", "in.ckpt/out.pt"], 4, "Not a directory"),
    ],
)
def test_failures_have_a_status_a_cause_and_no_output(arguments, status, message):
    result = run("convert", *arguments, "--json")
    assert (result.status, result.json()["status"]) == (status, status)
    assert message in result.stderr
    assert os.listdir() == ["in.ckpt"]


def test_dry_run_writes_nothing():
    result = run(
        "convert", "in.ckpt", "deep/out.safetensors", "--dry-run", "--dtype", "float16", "--exclude", "opt*"
    )
    assert "cast to float16" in result.stdout
    assert "matched by --exclude opt*" in result.stdout
    assert os.listdir() == ["in.ckpt"]


def test_quiet_says_nothing():
    assert run("convert", "in.ckpt", "out.npz", "--quiet") == (0, "", "")
    assert "values are left out: 'epoch'" in run("convert", "in.ckpt", "out.npz", "--force").stderr


def test_inspect():
    values = np.random.default_rng(0).standard_normal(600_000) + 1e6
    tf.save({"w": np.concatenate([values, [np.nan, np.inf, -np.inf]])}, "w.npz")
    (entry,) = run("inspect", "w.npz", "--stats", "--json").json()["tensors"]
    expected = {
        "min": values.min(),
        "max": values.max(),
        "mean": values.mean(),
        "std": values.std(),
        "nan": 1,
        "inf": 2,
    }
    assert entry["stats"] == pytest.approx(expected, rel=1e-9)
    table = run("inspect", "w.npz").stdout.splitlines()
    assert table[1].split() == ["w", "float64", "[600003]", "600,003"]
    assert table[2] == "npz: 1 tensor, 600,003 elements, 4.8 MB"


def test_names_reach_the_terminal_as_text():
    tf.save({"\x1b[2J[red]x\n\u202ey": np.float32([np.nan])}, "odd.safetensors")
    for command in (
        ["inspect"],
        ["check"],
        ["diff", "in.ckpt"],
        ["convert", "-n", "odd.safetensors", "odd.pt"],
    ):
        result = run(*command, *([] if "-n" in command else ["odd.safetensors"]))
        assert r"\x1b[2J[red]x\n\u202ey" in result.stdout
        assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML"),
        (b"<html>\n<body>", "HTML"),
        (b"\x08\x07\x12\x07pytorch\x1a\x032.1", "ONNX"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        (b"PK\x03\x04" + bytes(200), "cut off"),
        (gzip.compress(NNET1.encode())[:-20], "cut off"),
        (b'{"hidden_size": 12}', "configuration"),
        (b"Not Found, sorry about that\n", "text in no format"),
        (bytes(9000), "zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_told_what_they_are(content, message):
    with open("model.pt", "wb") as file:
        file.write(content)
    result = run("convert", "model.pt", "out.safetensors")
    assert (result.status, message in result.stderr) == (3, True), result.stderr


def test_content_decides_not_the_suffix_or_the_wrapping():
    os.rename("in.ckpt", "model.t7")
    with tarfile.open("model.tgz", "w:gz") as archive:
        archive.add("model.t7", "./release/model.t7")
        archive.addfile(tarfile.TarInfo("./release/README"), io.BytesIO())
    assert tf.open("model.t7").format == tf.open("model.tgz").format == "torch"


@pytest.mark.parametrize(("ending", "unpack"), [(".gz", gzip.decompress), (".BZ2", bz2.decompress)])
@pytest.mark.parametrize("name", ["out.pt", "out.ark.txt"])
def test_a_target_named_as_compressed_is_compressed(name, ending, unpack):
    state, calls = {"w": tf.Tensor.full([700, 800], 0.25)}, []
    tf.save(state, name)
    report = tf.save(state, name + ending, verify=True, progress=lambda *call: calls.append(call))
    assert unpack(Path(name + ending).read_bytes()) == Path(name).read_bytes()
    assert report.bytes_written == os.path.getsize(name + ending)
    assert calls == sorted(calls) and calls[-1][0] == calls[-1][1]


def test_an_ordinary_conversion_imports_nothing_heavy():
    script = """
from tensorferry.cli import run
assert run(["convert", "in.ckpt", "out.safetensors", "--quiet", "--dtype=bf16"]) == 0
assert run(["inspect", "out.safetensors", "--stats"]) == 0
"""
    assert heavy_imports(script) == []
    assert heavy_imports("import numpy") == ["numpy"]


def on_a_terminal(*arguments, env=None):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "", **(env or {})}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:
            os.close(ours)
    return shown.decode()


def test_progress_and_colour_on_a_terminal():
    large("big.pt", 2)
    shown = on_a_terminal("convert", "big.pt", "big.safetensors")
    assert all(part in shown for part in ("8.4/8.4 MB", "B/s", "0:00:00"))
    assert "\x1b[31m" in on_a_terminal("inspect", "missing")
    assert "\x1b" not in on_a_terminal("inspect", "missing", env={"NO_COLOR": "1"})


def test_the_progress_callback_counts_up_to_the_total():
    calls = []
    report = tf.save(weights(), "out", max_shard_size=100, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (report.bytes_written, report.bytes_written)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_examples_and_the_common_options(command):
    text = run(command, "--help").stdout
    assert all(part in text for part in (f"  tensorferry {command}", "--json", "--quiet", "--threads"))


def test_version_and_completion():
    assert spawn("--version").stdout.decode() == f"tensorferry {tf.__version__}\n"
    env = {
        "_TENSORFERRY_COMPLETE": "bash_complete",
        "COMP_WORDS": "tensorferry convert --to safe",
        "COMP_CWORD": "3",
    }
    assert spawn(env=env).stdout == b"plain,safetensors\n"
    assert json.loads(spawn("info", "--json").stdout)["formats"] == [format.name for format in FORMATS]


@pytest.mark.parametrize("count", [0, 1, 500, 1001])
def test_json_is_the_report_however_many_tensors_there_are(count):
    tensors = {f'w{i}"]}}\n\u00e9': torch.ones(i % 3) for i in range(count)}
    torch.save({"epoch": 3, **tensors}, "many.pt")
    shown = run("convert", "many.pt", "o.pt", "--json").stdout
    report = tf.convert("many.pt", "o.pt", force=True)
    report.seconds = json.loads(shown)["seconds"]
    assert shown == json.dumps(report.to_dict()) + "\n"
    assert report.written == list(tensors)
