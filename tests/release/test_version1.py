"""Programs written against version 1, and files stored with it, keep working."""

import json
import os
import shutil
from pathlib import Path

import pytest

import tensorferry as tf
from support import ROOT, fingerprints, release
from support.models import weights

FOLDER = ROOT / "tests" / "data" / "version1"
RECORD = json.loads((FOLDER / "record.json").read_text())


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Work in a copy of the stored files, with the times that they had."""
    monkeypatch.chdir(shutil.copytree(FOLDER / "files", tmp_path / "files"))
    for name, time in RECORD["times"].items():
        os.utime(name, ns=(time, time))


@pytest.fixture(scope="module")
def surface():
    return release.python_surface()


# The constructors of these two took only private types.
@pytest.mark.parametrize("name", sorted(RECORD["python"].keys() - {"tensorferry.Map", "tensorferry.Tensor"}))
def test_every_call_that_worked_still_binds(name, surface):
    released, today = RECORD["python"][name], surface[name]
    by_position = [parameter for parameter in released if parameter[1] != "KEYWORD_ONLY"]
    assert [parameter[:2] for parameter in today[: len(by_position)]] == [p[:2] for p in by_position]
    defaults = {parameter[0]: parameter[2] for parameter in today}
    for parameter, _, default in released:
        assert default in (None, defaults[parameter]), parameter
    new = [p for p in today if p[0] not in {old[0] for old in released} and not p[1].startswith("VAR")]
    assert all(default is not None for _, _, default in new)


def test_every_flag_remains():
    today = release.command_surface()
    for command, flags in RECORD["commands"].items():
        assert flags.items() <= today[command].items(), command


def test_statuses_and_json_keys_remain(stored):
    today = release.json_surface()
    for name, (status, keys) in RECORD["json"].items():
        assert (today[name][0], set(keys) - set(today[name][1])) == (status, set()), name


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize("kind", release.NETWORKS)
def test_a_converted_network_opens_whole_and_goes_back(kind, suffix, stored):
    checkpoint, original = tf.open(kind + suffix), Path(release.NETWORKS[kind])
    assert json.loads(json.dumps(fingerprints(checkpoint))) == RECORD["tensors"][kind + suffix]
    assert (checkpoint.network["kind"], checkpoint.warnings) == (kind, [])
    release.converter(kind)(kind + suffix, "back" + original.suffix)
    assert Path("back" + original.suffix).read_bytes() == original.read_bytes()


@pytest.mark.parametrize("kind", release.NETWORKS)
def test_the_description_is_still_written_as_it_was(kind, stored):
    release.converter(kind)(release.NETWORKS[kind], "again.safetensors")
    assert tf.open("again.safetensors").network == tf.open(f"{kind}.safetensors").network


def test_a_shard_set_goes_back(stored):
    tf.convert("shards", "back.mdl")
    assert Path("back.mdl").read_bytes() == Path("nnet3.mdl").read_bytes()


def test_a_map_gives_the_same_both_ways(stored):
    tf.save(weights(), "weights.pt")
    assert tf.diff("weights.pt", "mapped.safetensors", map="map.yaml")["equal"]
    assert tf.diff("mapped.safetensors", "weights.pt", map="map.yaml", reverse=True)["equal"]


def test_a_batch_knows_its_own_outputs_from_its_results(stored):
    results = Path("jobs.results.jsonl")
    results.write_text(results.read_text().replace("{folder}", os.getcwd()))
    os.utime("batch/nnet2.safetensors")  # Someone has changed this one since.
    assert [result["status"] for result in tf.batch("jobs.yaml")] == ["done", "failed", "done"]
    for output in ("batch/nnet1.safetensors", "batch/pdnn.nnet"):
        assert Path(output).read_bytes() == (FOLDER / "files" / output).read_bytes()
