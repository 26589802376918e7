"""How the engine shares its threads among files, and how many it starts."""

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints
from tensorferry import _core


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("format", ["safetensors", "torch"])
def test_shards_that_are_written_together_equal_those_written_in_turn(format, tmp_path):
    rng = np.random.default_rng(0)
    weights = {f"w{i}": rng.random((1 + i % 4 * 200, 512), "f4") for i in range(44)}
    steps = []
    for threads in (1, 5):
        tf.save(
            weights,
            f"{tmp_path}/{threads}/",
            to=format,
            max_shard_size="1300KB",
            threads=threads,
            progress=lambda done, total: steps.append((done, total)),
        )
        assert steps == sorted(steps)
        assert steps.pop()[0] == sum(map(len, contents(tmp_path / str(threads)).values()))
        steps.clear()
    assert contents(tmp_path / "1") == contents(tmp_path / "5")
    assert len(contents(tmp_path / "5")) > 20
    assert fingerprints(tf.open(tmp_path / "5")) == fingerprints(tf.Checkpoint(weights))


def test_a_failure_in_one_shard_publishes_none(tmp_path):
    weights = {f"w{i}": np.full(600_000, 1e6 if i == 2 else 1, "f4") for i in range(5)}
    with pytest.raises(tf.InputError, match="'w2'"):
        tf.save(weights, f"{tmp_path}/out/", dtype="float16", max_shard_size="2MB", threads=4)
    assert not list(tmp_path.iterdir())


def test_threads_that_write_large_pieces_of_one_file_at_once(tmp_path):
    matrix = np.random.default_rng(0).random((1500, 1024), "f4")
    weights = {f"w{i}": matrix.T for i in range(8)}
    for threads in (1, 8):
        tf.save(weights, tmp_path / f"{threads}.pt", threads=threads, verify=True)
    assert (tmp_path / "1.pt").read_bytes() == (tmp_path / "8.pt").read_bytes()


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        (
            "3:cpu,cpuacct:/docker/id\n0::/",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_cpu_quota(groups, files, cores, tmp_path):
    tree = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _core.cpu_quota(str(tmp_path)) == cores
