"""The shared cases of files as users bring them, each with its command and its right result."""

import json
import shutil

import pytest

import tensorferry as tf
from support import case, case_names, fingerprints, run


@pytest.mark.parametrize("name", case_names("wild/*/case.json", "/case.json"))
def test_each_case_gives_its_result(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(case(name), tmp_path / "case"))
    described = json.loads((tmp_path / "case" / "case.json").read_text())
    expected, target = fingerprints(described["tensors"]), tmp_path / "case" / described["argv"][2]
    result = run(*described["argv"])
    assert result.status == (0 if expected else 3), result.stderr
    if not expected:
        assert not target.exists()
        return
    found = fingerprints(tf.open(target))
    if name.endswith("bnb-4bit-module"):  # The case leaves out the settings, which the state dict has too.
        assert found.pop("0.weight.quant_state.bitsandbytes__nf4")[0] == "uint8"
    assert found == expected


@pytest.mark.parametrize(
    ("name", "message"), [("cut.t7", "cut off"), ("renamed.npz", "record's header says")]
)
def test_damaged_files_are_refused(name, message, tmp_path):
    for arguments in (
        ("convert", case(f"wild/single/{name}"), tmp_path / "out.pt"),
        ("check", case(f"wild/single/{name}")),
    ):
        result = run(*arguments)
        assert (result.status, message in result.stderr) == (3, True), result.stderr


def test_a_wrong_description_is_not_a_usage_error(tmp_path):
    result = run("convert", case("wild/single/bad_description.safetensors"), tmp_path / "o.raw")
    assert result.status == 3 or (result.status == 0 and "warning" in result.stderr), result.stderr
