"""Compressed files and archives, as sources and targets, against the real tools."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest

import tensorferry as tf
from support import case, fingerprints, run, unavailable
from support.models import weights

TOOLS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}
EXPECTED = fingerprints(tf.Checkpoint(weights()))


def tool(name, *arguments, data=None):
    if not shutil.which(name):
        unavailable(f"{name} is not installed")
    return subprocess.run([name, *arguments], input=data, capture_output=True, check=True).stdout


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def model(tmp_path):
    tf.save(weights(), tmp_path / "m.pt")
    return (tmp_path / "m.pt").read_bytes()


@pytest.mark.parametrize("ending", [*TOOLS, ".zip"])
def test_targets_are_what_the_tools_unpack_and_equal_on_any_threads(ending, tmp_path):
    state = {"w": np.repeat(np.arange(1200).astype(np.uint8), 8000)}
    tf.save(state, tmp_path / "m.pt")
    for threads in (1, 3):
        tf.save(state, tmp_path / str(threads) / f"m.pt{ending}", threads=threads, verify=threads == 1)
    packed = tmp_path / "1" / f"m.pt{ending}"
    assert packed.read_bytes() == (tmp_path / "3" / packed.name).read_bytes()
    assert packed.stat().st_size < 1_000_000
    plain = tool("unzip", "-p", packed, "m.pt") if ending == ".zip" else tool(TOOLS[ending], "-dc", packed)
    assert plain == (tmp_path / "m.pt").read_bytes()


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".npy", ".ark.txt", ".pkl"])
def test_any_format_can_be_zipped(suffix, tmp_path):
    tf.save({"w": np.ones((2, 2), np.float32)}, tmp_path / f"m{suffix}.zip", verify=True)
    with zipfile.ZipFile(tmp_path / f"m{suffix}.zip") as archive:
        assert (archive.namelist(), archive.testzip()) == ([f"m{suffix}"], None)


def test_a_compression_that_is_not_written_is_refused(model, tmp_path):
    assert run("convert", tmp_path / "m.pt", tmp_path / "o.pt.lz4", "--to", "torch").status == 2


@pytest.mark.parametrize("ending", TOOLS)
def test_sources_of_several_streams_whole_cut_and_damaged(ending, tmp_path):
    first, second = (tool(TOOLS[ending], "-c", data=b"%s [ 1 2 ]\n" % key) for key in (b"a", b"b"))
    path = tmp_path / "table"
    path.write_bytes(first + second)
    assert list(tf.open(path)) == ["a", "b"]
    flipped = second[:1] + bytes([second[1] ^ 1]) + second[2:]
    for bad in (first + second[:-3], first + flipped, first[:14] + bytes([first[14] ^ 4]) + first[15:]):
        path.write_bytes(bad)
        with pytest.raises(tf.InputError, match=r"damaged|cut off"):
            tf.open(path)


@pytest.mark.parametrize("kind", ["zip", "stored zip", "tar.xz", "tar.zst", "folder"])
def test_shards_packed_on_a_mac(kind, tmp_path):
    tf.save(weights(), tmp_path / "m" / "w.pt", max_shard_size=100)
    for name in os.listdir(tmp_path / "m"):
        for clutter in (tmp_path / "m" / f"._{name}", tmp_path / "__MACOSX" / "m" / f"._{name}"):
            clutter.parent.mkdir(parents=True, exist_ok=True)
            clutter.write_bytes(b"\0\5\x16\7" + bytes(100))
    files = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.rglob("*.*")}
    packed = tmp_path / ("m" if kind == "folder" else "packed")
    if "zip" in kind:
        zipped(packed, files, zipfile.ZIP_STORED if "stored" in kind else zipfile.ZIP_DEFLATED)
    elif "tar" in kind:
        with tarfile.open(packed, "w") as archive:
            for name in files:
                archive.add(tmp_path / name, name)
        packed.write_bytes(tool(TOOLS[kind[3:]], "-c", data=packed.read_bytes()))
    assert fingerprints(tf.open(packed)) == EXPECTED


def test_one_file_of_an_archive_can_be_named(model, tmp_path):
    archive = zipped(tmp_path / "a.zip", {"top/policy.pth": model, "top/old/other.pth": model})
    result = run("inspect", archive)
    assert (result.status, "'policy.pth'" in result.stderr) == (3, True)
    for name in ("policy.pth", "top/policy.pth", "old"):
        assert fingerprints(tf.open(archive / name)) == EXPECTED
    assert run("convert", archive / "policy.pth", archive, "--to", "torch", "--force").status == 2
    assert run("inspect", archive / "absent.pth").status == 3


def test_damage_inside_a_zip_is_noticed(tmp_path):
    path = zipped(tmp_path / "a.zip", {"m.txt": " [ 1 2 3 ]\n"}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"1 2", b"1 7"))
    with pytest.raises(tf.InputError, match="CRC"):
        tf.open(path)


def test_a_name_that_leaves_a_zip_is_refused(model, tmp_path):
    with pytest.raises(tf.InputError, match="outside"):
        tf.open(zipped(tmp_path / "a.zip", {"../m.pt": model}))


def test_the_zip_that_stable_baselines_saves():
    assert len(tf.open(case("wild/zip-of-checkpoints/in.zip"))) > 3


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_model_of_zeros_is_within_the_limits(pack, tmp_path):
    header = b'{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (272 << 20, 272 << 20)
    (tmp_path / "m").write_bytes(pack(len(header).to_bytes(8, "little") + header) + pack(bytes(4 << 20)) * 68)
    assert tf.open(tmp_path / "m")["w"].shape == (272 << 20,)


def test_links_may_come_before_what_they_name(model, tmp_path):
    with tarfile.open(tmp_path / "run.tar", "w") as archive:
        for name, linked in [("best.pt", "last.pt"), ("last.pt", "9/m.pt"), ("latest", "9")]:
            link = tarfile.TarInfo(f"run/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, linked
            archive.addfile(link)
        archive.add(tmp_path, "run/9", recursive=False)
        archive.add(tmp_path / "m.pt", "run/9/m.pt")
    assert fingerprints(tf.open(tmp_path / "run.tar/best.pt")) == EXPECTED


def test_a_version_number_is_not_a_suffix_inside_a_zip(tmp_path):
    tf.save(weights(), tmp_path / "model-1.5.zip", to="torch")
    assert "archive/data.pkl" in zipfile.ZipFile(tmp_path / "model-1.5.zip").namelist()
