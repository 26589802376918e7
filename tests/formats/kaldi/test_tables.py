"""Kaldi's archives and scripts, on files of our own."""

import struct

import numpy as np
import pytest

import tensorferry as tf
from support import case, fingerprints, kaldi, run, spawn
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


def test_a_script_never_takes_another_archive_of_the_same_name(tmp_path):
    tf.save(weights(), tmp_path / "x.ark")
    (tmp_path / "feats.scp").write_text("utt /moved/test/x.ark:9\n")
    result = run("inspect", tmp_path / "feats.scp")
    assert (result.status, "'/moved/test/x.ark' is neither" in result.stderr) == (3, True)


TABLES = {
    "alignments": ("copy-int-vector", b"a \nb 0 \nc 5 \nd 5 -5 0 \n"),
    "posteriors": ("copy-post", b"a \nb [ ] [ ] \nc [ 1 1 ] \nd [ 3 0.5 70000 0.25 ] [ ] [ 2 1e-40 ] \n"),
    "one frame each": ("copy-post", b"a [ 1 0.5 2 0.5 ] \nb [ 4 1 ] \n"),
    "vectors": ("copy-vector", b"a  [ 1 0.5 2 0.5 ]\nb  [ ]\n"),
    "matrices, some empty": ("copy-feats", b"a  [ ]\nb  [\n  1 2 \n  3 4 ]\nc  [ ]\n"),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("through", [None, "safetensors", "npz"])
def test_tables_change_mode_as_kaldi_changes_it(name, through, tmp_path):
    tool, text = TABLES[name]
    binary = kaldi(tool, "ark:-", "ark:-", input=text)
    for data, target, expected in [(text, "ark", binary), (binary, "ark,t", text), (binary, "ark", binary)]:
        source = tmp_path / "in"
        source.write_bytes(data)
        if through:
            tf.convert(source, source := tmp_path / f"middle.{through}", force=True)
        tf.convert(source, f"{target}:{tmp_path}/out", force=True, verify=bool(through))
        assert (tmp_path / "out").read_bytes() == expected


def test_posteriors_are_three_vectors(tmp_path):
    (tmp_path / "post").write_bytes(b"a [ 3 0.5 7 0.25 ] [ ] [ 2 1 ]\r\n")
    posterior = {name: part.tolist() for name, part in tf.load(tmp_path / "post", "numpy")["a"].items()}
    assert posterior == {"counts": [2, 0, 1], "ids": [3, 7, 2], "weights": [0.5, 0.25, 1]}


@pytest.mark.parametrize("mode", ["ark", "ark,t"])
def test_tables_of_numbers(mode, tmp_path):
    features = b"a [ ]\nb [\n1 2\n3 4 ]\nc [\n1 2 ]\n"
    (tmp_path / "lengths").write_bytes(kaldi("feat-to-len", "ark:-", f"{mode}:-", input=features))
    lengths = tf.load(tmp_path / "lengths", "numpy")
    assert {key: (n.dtype, n.tolist()) for key, n in lengths.items()} == {
        key: (np.int32, n) for key, n in zip("abc", (0, 2, 1), strict=True)
    }
    tf.convert(tmp_path / "lengths", tmp_path / "o.ark")
    assert (tmp_path / "o.ark").read_bytes() == kaldi("feat-to-len", "ark:-", "ark:-", input=features)

    with tf.TableWriter(f"{mode}:{tmp_path}/reals") as table:
        table["a"], table["b"], table["c"] = np.float32([0, 2, -1.5])
    reals = {key: (n.dtype, n.tolist()) for key, n in tf.iterate(tmp_path / "reals")}
    assert reals == {"a": (np.float32, 0), "b": (np.float32, 2), "c": (np.float32, -1.5)}


def items(*numbers):
    return b"".join(struct.pack("<Bi", 4, number) for number in numbers)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a \0B" + items(3, 1) + b"\5\0\0\0\0" + items(1), "size byte"),
        (b"a \0B" + items(1, 1) + b"b \0B" + items(2), "cut off"),
        (b"a \0B" + items(1, 1) + b"b \0B" + items(1, 1, 1), "more numbers than its count"),
        (b"a \0B" + items(7) + b"b \0B" + items(1, 1), "this one holds single integers"),
        (b"a 1 2\nb +-5 3\n", "'+-5 3'"),
        (b"a 1 2\nb 1 3000000000\n", "int32"),
        (b"a \0B\xd6\xfd\xb2\x7e", "lattices"),
        (b"a \xd6\xfd\xb2\x7e\6\0\0\0vector", "lattices"),
        (b"a \n0\t1\t1\t0,0,1\n1\n\n", "lattices"),
        (b"a \0B<Nnet3ChainEg> <NumInputs> ", "(egs)"),
        (b"a <Nnet3Eg> <NumIo> 2 ", "(egs)"),
    ],
)
@pytest.mark.parametrize("target", ["o.ark", "o.npz"])
def test_damaged_and_foreign_tables_are_named(data, message, target, tmp_path):
    (tmp_path / "in").write_bytes(data)
    result = run("convert", tmp_path / "in", tmp_path / target)
    assert (result.status, message in result.stderr) == (3, True), result.stderr
    assert not (tmp_path / target).exists()


@pytest.mark.parametrize("name", ["empty_first.ark.txt", "post.ark", "post.ark.txt"])
def test_tables_from_the_wild(name, tmp_path):
    source = case(f"wild/single/{name}")
    tf.convert(source, tmp_path / "t.safetensors")
    tf.convert(tmp_path / "t.safetensors", tmp_path / "t.ark", verify=True)
    tool = "copy-post" if "post" in name else "copy-int-vector"
    assert (tmp_path / "t.ark").read_bytes() == kaldi(tool, f"ark:{source}", "ark:-")


def test_specifiers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matrix = weights()["a.weight"]
    tf.save({"a": matrix[:1], "b": matrix}, "ark,scp:x.ark,x.scp")
    tf.convert("s,cs,ark:x.ark", "t,ark:text")
    assert (tmp_path / "text").read_bytes().startswith(b"a  [\n")
    place = (tmp_path / "x.scp").read_text().split()[-1]
    assert np.array_equal(tf.load(place, "numpy"), matrix)
    assert np.array_equal(tf.load(place + "[1:2]", "numpy"), matrix[1:3])
    assert list(tf.open(f"ark:x.ark:{int(place.split(':')[1]) - 2}")) == ["b"]
    for target in (
        "scp:o",
        "scp,ark:o,p",
        "ark,scp:o",
        "ark,scp:-,o",
        "ark,scp:o.gz,p",
        "ark,x:o",
        "ark,scp:o,o",
    ):
        assert run("convert", "x.ark", target).status == 2, target


@pytest.mark.parametrize("source", ["ark:empty", "scp:empty"])
def test_an_empty_table(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    assert len(tf.open(source)) == 0
    assert tf.convert(source, "o.ark").written == []
    assert (tmp_path / "o.ark").read_bytes() == b""
    assert run("inspect", "o.ark").status == 3  # Without a specifier it may be a failed download.


@pytest.mark.parametrize("verify", [False, True])
def test_option_p_skips_what_cannot_be_read_and_says_so(verify, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.ark").write_bytes(b"a  [ 1 ]\nb  [ 2 x ]\nc  [ 3 ]\nd  [ 4")
    (tmp_path / "x.scp").write_text("a x.ark:2\ngone y.ark:2\nb x.ark:11\nd x.ark:31\nc x.ark:22\n")
    assert run("convert", "scp:x.scp", "o.ark").status == 3
    report = tf.convert("scp,p:x.scp", "o.ark", verify=verify)
    assert (list(tf.open("o.ark")), list(report.dropped)) == (["a", "c"], ["gone", "b", "d"])
    report = tf.convert("p,ark:x.ark", "p.ark", verify=verify)
    assert (list(tf.open("p.ark")), "the rest of the archive" in report.warnings[0]) == (["a"], True)
