"""The files that TensorFlow, Keras, ONNX and Flax wrote themselves, against what those libraries read."""

import json
import random
import shutil

import pytest

import tensorferry as tf
from support import case, case_names, damaged, fingerprints, run

_FORMATS = {"tensorflow": "tensorflow", "keras": "hdf5", "onnx": "onnx", "flax": "flax"}
_EXPECTED = ".expected.json"


def cases(*families):
    return pytest.mark.parametrize(
        "name", [n for f in families for n in case_names(f"{f}/*{_EXPECTED}", _EXPECTED)]
    )


def expected(name):
    return json.loads(case(name + _EXPECTED).read_text())


@cases(*_FORMATS)
def test_a_case_has_its_hashes(name):
    wanted = expected(name)
    for path in {case(name), case(name) / wanted.get("open", "")}:
        found = tf.open(path)
        assert found.format == _FORMATS[name.partition("/")[0]]
        assert fingerprints(found) == fingerprints(wanted["tensors"])
        assert all(key in found.dropped or key in found.tree for key in wanted.get("skipped", []))


@pytest.mark.parametrize("name", ["onnx/torch_legacy.onnx", "onnx/torch_dynamo.onnx"])
def test_an_export_gets_its_state_dict_back(name, tmp_path):
    stored = tf.open(case(name))
    tf.convert(case(name), tmp_path / "out.safetensors", verify=True)
    converted = tf.open(tmp_path / "out.safetensors")
    for key, source in expected(name)["torch_state_dict"].items():
        original = stored[source["initializer"]]
        assert converted[key].sha256() == (original.T if source["transposed"] else original).sha256()
    assert len(converted) == len(stored)


@cases(*_FORMATS)
def test_damage_is_refused_where_the_format_shows_it(name, tmp_path, monkeypatch):
    """Only checkpoints and archives have checksums. Elsewhere, a flipped bit must at least end cleanly."""
    monkeypatch.setenv("TENSORFERRY_TRACEBACK", "1")
    copy = tmp_path / case(name).name
    (shutil.copytree if case(name).is_dir() else shutil.copy)(case(name), copy)
    whole = tf.open(copy)
    wanted, files = fingerprints(whole), sorted(set(whole.provenance.inputs.locations))
    has_checksums = name.endswith(".keras") or (name.startswith("tensorflow") and not name.endswith(".pb"))
    rng = random.Random(0)
    for path in (tmp_path / file for file in files if not file.endswith("/checkpoint")):
        path.chmod(0o600)
        data = path.read_bytes()
        for _ in range(5):
            path.write_bytes(changed := damaged(data, rng))
            result = run("convert", copy, tmp_path / "out.pt", "--raw", "--dense", "--force")
            assert result.status in (0, 3), result.stderr
            if result.status == 0 and (has_checksums or len(changed) < len(data)):
                assert fingerprints(tf.open(tmp_path / "out.pt")) == wanted
        path.write_bytes(data)
