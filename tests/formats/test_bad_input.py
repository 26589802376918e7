"""Hostile and damaged files: a quick refusal, never a crash, a hang or a traceback."""

import gzip
import io
import pickle
import random
import resource
import tarfile
import zipfile

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import damaged, run, spawn
from support.models import one_of_each, weights


def shared_references(path):
    node = [np.ones(1)]
    for _ in range(60):
        node = [node, node]
    path.write_bytes(pickle.dumps(node))


def deflate_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a.npy", "w") as member:
        for _ in range(280):
            member.write(bytes(1 << 20))


def long_header(path):
    with path.open("wb") as file:
        file.write((1 << 31).to_bytes(8, "little") + b'{"')
        file.truncate(1 << 32)


DEEP_TUPLE = b"K\x01" + b"\x85" * 500_000
ATTACKS = {
    "deep lists": (
        lambda path: path.write_bytes(b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b"."),
        "DEPTH",
    ),
    "deep key": (lambda path: path.write_bytes(b"\x80\x02}" + DEEP_TUPLE + DEEP_TUPLE + b"s."), "DEPTH"),
    "shared references": (shared_references, "OBJECTS"),
    "many opcodes": (lambda path: path.write_bytes(b"\x80\x02" + b"N0" * 8_000_000 + b"."), "OBJECTS"),
    "long key": (lambda path: path.write_bytes(pickle.dumps({"k" * 10**6: [np.ones(1)] * 10**5})), "OBJECTS"),
    "long header": (long_header, "HEADER"),
    "gzip": (lambda path: path.write_bytes(gzip.compress(bytes(1 << 20)) * 4000), "EXPANSION"),
    "deflate": (deflate_bomb, "EXPANSION"),
    "stride 0": (lambda path: torch.save(torch.ones(1).expand(1 << 20, 1 << 20), path), "GROWTH"),
    "one storage, many names": (lambda path: torch.save([torch.ones(1 << 18)] * 2000, path), "GROWTH"),
    "sparse": (
        lambda path: torch.save(torch.empty(1 << 20, 1 << 20, layout=torch.sparse_coo), path),
        "GROWTH",
    ),
}


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_AS, (700 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (15,) * 2)


@pytest.mark.parametrize("attack", ATTACKS)
def test_each_limit_refuses_under_a_cap_on_memory_and_time(attack, tmp_path):
    make, limit = ATTACKS[attack]
    make(tmp_path / "in")
    arguments = ("convert", "in", "out.safetensors", "--dense")
    result = spawn(
        *arguments, cwd=tmp_path, preexec_fn=cap_memory_and_time, env={"OPENBLAS_NUM_THREADS": "1"}
    )
    assert (result.returncode, f"raise TENSORFERRY_MAX_{limit}" in result.stderr.decode()) == (3, True), (
        result.stderr
    )
    assert not (tmp_path / "out.safetensors").exists()


def test_a_description_cannot_ask_for_a_huge_file(tmp_path):
    empty = ["M", {"name": None, "shape": [1 << 20, 1 << 20], "dtype": "float32"}]
    tf.save(tf.Checkpoint({}, network={"kind": "kaldi-object", "items": [empty]}), tmp_path / "in.pt")
    with pytest.raises(tf.InputError, match="the array is not empty"):
        tf.convert(tmp_path / "in.pt", tmp_path / "out.mdl")


def test_a_limit_can_be_raised(tmp_path, monkeypatch):
    (tmp_path / "deep").write_bytes(b"\x80\x02" + b"]" * 120 + b"a" * 119 + b".")
    with pytest.raises(tf.LimitError):
        tf.open(tmp_path / "deep")
    monkeypatch.setenv("TENSORFERRY_MAX_DEPTH", "150")
    assert str(tf.open(tmp_path / "deep").tree).count("[") == 120


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("../escape.npy", ""),
        ("/escape.npy", ""),
        ("model.npy", "../outside.npy"),
        ("model.npy", "/outside.npy"),
    ],
)
def test_archive_members_stay_inside(name, link, tmp_path):
    tf.save(np.ones(1), tmp_path / "outside.npy")
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())
    with pytest.raises(tf.InputError, match=r"outside the archive|nor a link to an earlier one"):
        tf.open(tmp_path / "in.tar")


def test_tensor_names_do_not_become_paths_that_escape(tmp_path):
    with pytest.raises(tf.InputError, match="outside its folder"):
        tf.save({"../w": weights()["a.bias"]}, tmp_path / "out.npz")


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    return one_of_each(tmp_path_factory.mktemp("valid"))


@pytest.mark.parametrize("seed", range(4))
def test_truncations_and_bit_flips(seed, valid_files, tmp_path):
    rng = random.Random(seed)
    statuses = set()
    for original in valid_files:
        for _ in range(30):
            source = tmp_path / original.name
            source.write_bytes(damaged(original.read_bytes(), rng))
            target = (
                tmp_path
                / "out"
                / rng.choice(["out.pt", "out.safetensors", f"own{original.suffix or '.npz'}"])
            )
            target.unlink(missing_ok=True)
            result = run("convert", source, target)
            assert result.status in (0, 3), (original.name, result.stderr)
            assert run("check", source).status in (0, 3)
            statuses.add(result.status)
    assert statuses == {0, 3}
