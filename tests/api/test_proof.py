"""`diff`, `check` and `--verify`."""

import numpy as np
import pytest

import tensorferry as tf
from support import run
from support.models import weights
from tensorferry.formats import safetensors
from tensorferry.plugin import Writer


def diff(tmp_path, a, b, *options):
    tf.save(a, tmp_path / "a.pt", force=True)
    tf.save(b, tmp_path / "b.npz", force=True)
    result = run("diff", tmp_path / "a.pt", tmp_path / "b.npz", "--json", *options)
    assert (
        result.status
        == run("diff", tmp_path / "a.pt", tmp_path / "b.npz", *options).status
        == 1 - result.json()["equal"]
    )
    return result.json()


def test_every_kind_of_difference(tmp_path):
    ones = np.ones(700_000, "f4")
    changed = ones.copy()
    changed[[600_000, 600_005]] = 1.5, 4
    a = {"same": ones, "gone": ones, "shape": ones, "dtype": ones, "values": ones}
    b = {"same": ones, "new": ones, "shape": ones[None], "dtype": ones.astype("f8"), "values": changed}
    found = diff(tmp_path, a, b)
    assert (found["missing"], found["extra"]) == (["gone"], ["new"])
    assert [(entry["name"], entry["kind"]) for entry in found["different"]] == [
        (k, k) for k in ("shape", "dtype", "values")
    ]
    values = found["different"][2]
    assert [values[key] for key in ("count", "first", "max_abs", "max_rel")] == [2, 600_000, 3, 0.75]


@pytest.mark.parametrize(
    ("a", "b", "options", "equal"),
    [
        (np.nan, np.nan, [], True),
        (0.0, -0.0, [], False),
        (2**62, 2**62 + 1, [], False),
        (1.0, np.nan, ["--atol", "9"], False),
        (np.inf, 1.0, ["--rtol", "9"], False),
        (1.0, 1.25, ["--atol", "0.25"], True),
        (1.0, 1.25, ["--atol", "0.2"], False),
        (1.0, 2.0, ["--rtol", "0.5"], True),
        (2.0, 1.0, ["--rtol", "0.5"], False),
        (np.float16(0.1), 0.1, ["--rtol", "0.001"], True),
        (1 + 1j, 1 + 2j, ["--atol", "0.5"], False),
    ],
)
def test_what_counts_as_equal(a, b, options, equal, tmp_path):
    assert diff(tmp_path, {"x": np.array([a])}, {"x": np.array([b])}, *options)["equal"] == equal


def test_diff_through_a_map(tmp_path):
    (tmp_path / "map.yaml").write_text("version: 1\nrules:\n  - {source: w, target: t, ops: [transpose]}\n")
    matrix = weights()["a.weight"]
    assert diff(tmp_path, {"w": matrix}, {"t": matrix.T}, "--map", tmp_path / "map.yaml")["equal"]


def test_check_counts_what_is_not_finite(tmp_path):
    tf.save({**weights(), "bad": np.float16([np.nan, np.inf, np.nan])}, tmp_path / "m.pt")
    result = run("check", tmp_path / "m.pt", "--json")
    assert (result.status, result.json()["non_finite"]) == (0, [{"name": "bad", "nan": 2, "inf": 1}])


def test_check_finds_damage_outside_the_tensors(tmp_path):
    tf.save(weights(), tmp_path / "m.pt")
    (tmp_path / "m.pt").write_bytes((tmp_path / "m.pt").read_bytes().replace(b"3\nPK", b"4\nPK"))
    assert "archive/version" in tf.check(tmp_path / "m.pt")["errors"][0]["error"]


def test_verify_stops_a_wrong_file_from_being_published(tmp_path, monkeypatch):
    write = safetensors.write
    monkeypatch.setattr(
        safetensors, "WRITER", Writer(lambda _, target: write(tf.Checkpoint(weights(seed=1)), target))
    )
    with pytest.raises(tf.ResourceError, match=r"differs from its source.*'a.weight'"):
        tf.save(weights(), tmp_path / "m.safetensors", verify=True)
    assert not list(tmp_path.iterdir())


def test_large_sparse_tensors_are_compared_without_making_them_dense(tmp_path):
    import torch

    def save(name, columns, values):
        tensor = torch.sparse_coo_tensor(
            [[7] * len(columns), columns], values, (100_000, 100_000), check_invariants=True
        )
        tf.save({"w": tensor}, tmp_path / name, verify=True)
        return tmp_path / name

    a, same, other = (
        save("a.pt", [1, 5], [1.0, 2]),
        save("b.pt", [5, 1, 5], [1.0, 1, 1]),
        save("c.pt", [1, 3], [1.0, 4]),
    )
    assert tf.diff(a, a)["equal"] and tf.diff(a, same)["equal"]
    (found,) = tf.diff(a, other)["different"]
    assert [found[key] for key in ("count", "elements", "first", "max_abs")] == [2, 10**10, 700_003, 4]
