"""Kaldi's archives and scripts, on files of our own."""

import struct

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, kaldi, run, spawn
from support.models import weights


@pytest.mark.parametrize("name", ["t.ark", "t.ark.txt"])
def test_archives(name, tmp_path):
    table = {
        **weights(),
        "one/row": np.ones((1, 2), "f4"),
        "ali": np.int32([3, -1, 4]),
        "none": np.zeros(0, "f4"),
    }
    tf.save(table, tmp_path / name, verify=True)
    assert list(tf.open(f"ark,s,cs:{tmp_path / name}")) == list(table)
    assert tf.check(f"ark:{tmp_path / name}")["tensors"] == len(table)
    assert fingerprints(tf.open(tmp_path / name)) == fingerprints(tf.Checkpoint(table))


@pytest.mark.parametrize(("specifier", "name"), [("ark:", "t.ark"), ("ark,t:", "t.ark.txt")])
def test_a_write_specifier_chooses_the_format(specifier, name, tmp_path):
    tf.save(weights(), tmp_path / name)
    tf.convert(tmp_path / name, f"{specifier}{tmp_path}/feats")
    piped = spawn("convert", "ark:-", f"{specifier}-", input=(tmp_path / name).read_bytes()).stdout
    assert (tmp_path / "feats").read_bytes() == piped == (tmp_path / name).read_bytes()


@pytest.mark.parametrize("name", ["t.ark", "t.ark.txt"])
def test_kaldi_reads_our_alignments(name, tmp_path):
    tf.save({"utt": np.int64([3, 1, 4])}, tmp_path / name)
    assert kaldi("copy-int-vector", f"ark:{tmp_path / name}", "ark,t:-").split() == [b"utt", b"3", b"1", b"4"]


def test_compressed_matrices(tmp_path):
    header = struct.pack("<ffii", -1, 2, 2, 1)
    entries = b"a \0BCM2 " + header + struct.pack("<2H", 0, 65535) + b"b \0BCM3 " + header + b"\xff\0"
    entries += b"c \0BCM " + header + struct.pack("<4H", 0, 0, 65535, 65535) + bytes([128, 255])
    (tmp_path / "feats").write_bytes(entries)
    values = {name: array.ravel().tolist() for name, array in tf.load(tmp_path / "feats", "numpy").items()}
    assert values == {"a": [-1, 1], "b": [1, -1], "c": [0, 1]}


def test_scripts(tmp_path):
    matrix = weights()["a.weight"]
    tf.save({"utt": matrix}, tmp_path / "feats.ark")
    lines = f"\ufeffall feats.ark:4\r\n\r\npart {tmp_path}/feats.ark:4[1:2,0:3]"
    (tmp_path / "feats.scp").write_bytes(lines.encode())
    script = tf.open(tmp_path / "feats.scp")
    assert fingerprints(script) == fingerprints(tf.Checkpoint({"all": matrix, "part": matrix[1:3, :4]}))


def test_shell_commands_are_refused(tmp_path):
    (tmp_path / "feats.scp").write_text(f"utt touch {tmp_path}/ran |\n")
    for source in (tmp_path / "feats.scp", f"touch {tmp_path}/ran |"):
        result = run("inspect", source)
        assert (result.status, "shell command" in result.stderr) == (3, True)
    assert not (tmp_path / "ran").exists()
