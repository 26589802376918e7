"""The folders that the real trainers wrote."""

import json
import re
import shutil

import pytest

import tensorferry as tf
from support import case, case_names, fingerprints, run

every_case = pytest.mark.parametrize("name", case_names("training/*.expected.json", ".expected.json"))
RANK_FILE = (
    r".*_states\.pt|model_world_size_.*|.*\.distcp|\.metadata|shard-.*|model_optim_rng\.pt|consolidated.*"
)


def expected(name):
    return fingerprints(json.loads(case(f"{name}.expected.json").read_text())["tensors"])


def rank_files(folder):
    return sorted(path for path in folder.rglob("*") if re.fullmatch(RANK_FILE, path.name))


@every_case
def test_it_gives_the_whole_model(name, tmp_path):
    select = ["--select", "model"] if "nested" in name else []
    result = run("convert", case(name), tmp_path / "out.safetensors", "--verify", *select)
    assert result.status == 0 and "warning" not in result.stderr, result.stderr
    assert fingerprints(tf.open(tmp_path / "out.safetensors")) == expected(name)
    if not select:
        assert run("diff", case(name), tmp_path / "out.safetensors").status == 0


@every_case
def test_it_is_refused_without_any_one_rank(name, tmp_path):
    folder = shutil.copytree(case(name), tmp_path / "run", copy_function=shutil.copyfile)
    files = rank_files(folder)
    assert len(files) > 1
    for file in files:
        file.parent.chmod(0o755)
        file.rename(tmp_path / "away")
        with pytest.raises(tf.InputError, match="missing"):
            tf.open(folder)
        (tmp_path / "away").rename(file)


@every_case
def test_one_rank_opens_with_a_warning_that_names_the_folder(name):
    for file in [*rank_files(case(name)), *case(name).rglob("common.pt")]:
        said = " ".join(tf.open(file).warnings)
        folder = re.search(r"one rank's piece .*name the folder (\S+)", said)[1]
        assert len(tf.open(folder)) == len(tf.open(case(name)))


def test_a_folder_is_found_in_an_archive_and_in_a_trainers_folder(tmp_path):
    name = "training/zero3-bf16-w3"
    archive = shutil.make_archive(tmp_path / "run", "gztar", case("training"), "zero3-bf16-w3")
    assert fingerprints(tf.open(archive)) == expected(name)
    step = tmp_path / "checkpoint-2"
    shutil.copytree(case("training/dcp-flat-w3"), step / "pytorch_model_fsdp_0")
    shutil.copytree(case("training/dcp-nested-2x2"), step / "optimizer_0")
    for stray in ("scheduler.pt", "rng_state_0.pth", "training_args.bin"):
        tf.save({"step": 2}, step / stray)
    assert fingerprints(tf.open(step)) == expected("training/dcp-flat-w3")


def test_lists_come_back_as_lists():
    groups = tf.open(case("training/dcp-nested-2x2")).tree["optimizer"]["param_groups"]
    assert isinstance(groups, list) and isinstance(groups[0]["params"], list)


@pytest.mark.parametrize("name", ["zero1-aligned-w2", "zero3-bf16-w3", "fsdp2-w3"])
def test_tied_weights_stay_tied(name, tmp_path):
    assert list(tf.convert(case(f"training/{name}"), tmp_path / "out.pt").tied) == ["lm_head.weight"]
