"""Kaldi's tables an entry at a time: table to table, `iterate` and `TableWriter`."""

import gzip
import json
import os
import pickle
import select
import subprocess

import numpy as np
import pytest

import tensorferry as tf
from support import COMMAND, fingerprints, kaldi, python, run, spawn

FEATURES = {f"utt{i}": np.arange(i * 3, dtype="f4").reshape(i, 3) / 8 for i in (2, 1, 12)}


@pytest.fixture(autouse=True)
def _in_a_folder_with_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tf.save(FEATURES, "ark,scp:feats.ark,feats.scp", verify=True)


def content(name):
    with open(name, "rb") as file:
        return file.read()


def put(name, data):
    with open(name, "wb") as file:
        file.write(data)


@pytest.mark.parametrize("words", ["ark,scp", "ark,t,scp", "t,f,ark,scp"])
@pytest.mark.parametrize("way", ["streamed", "planned", "appended"])
def test_an_archive_and_its_script_are_those_that_kaldi_writes(words, way):
    target = f"{words}:o.ark,o.scp"
    kaldi("copy-feats", "scp:feats.scp", target)
    expected = content("o.ark"), content("o.scp")
    if way == "appended":
        with tf.TableWriter(target, force=True) as table:
            for key, matrix in FEATURES.items():
                table[key] = matrix
        report = table.report
    else:
        report = tf.convert("scp:feats.scp", target, force=True, verify=way == "planned")
    assert (content("o.ark"), content("o.scp")) == expected
    assert (report.outputs, report.written) == (["o.ark", "o.scp"], list(FEATURES))
    assert report.bytes_written == sum(map(len, expected))


def test_a_streamed_report_is_that_of_a_whole_conversion():
    streamed = run("convert", "scp:feats.scp", "o.ark", "--json").json()
    planned = run("convert", "scp:feats.scp", "o.ark", "--json", "--force", "--verify").json()
    assert streamed | {"seconds": 0} == planned | {"seconds": 0}
    assert pickle.loads(pickle.dumps(tf.convert("feats.ark", "p.ark"))).written == list(FEATURES)


def test_options_are_not_lost_to_streaming():
    tf.convert("feats.ark", "o.ark", exclude="utt1*", dtype=np.dtype("float64"))
    assert {key: matrix.dtype for key, matrix in tf.iterate("o.ark")} == {"utt2": np.float64}
    assert tf.convert("feats.ark", "dry.ark", dry_run=True).dry_run
    assert not os.path.exists("dry.ark")


@pytest.mark.parametrize("method", [1, 2, 3, 5])
def test_compressed_features_and_ranges_are_copied_as_kaldi_copies_them(method):
    rng = np.random.default_rng(0)
    tf.save({f"u{rows}": rng.normal(size=(rows, 7)).astype("f4") for rows in (4, 40, 400)}, "wide.ark")
    kaldi("copy-feats", "--compress", f"--compression-method={method}", "ark:wide.ark", "ark,scp:c.ark,c.scp")
    lines = content("c.scp").split(b"\n")
    put("c.scp", b"\n".join([*lines[:3], b"x" + lines[1] + b"[30:41]", b"y" + lines[2] + b"[5:300,2:4]\n"]))
    tf.convert("scp:c.scp", "o.ark")
    assert content("o.ark") == kaldi("copy-feats", "scp:c.scp", "ark:-")


@pytest.mark.parametrize("value", [FEATURES["utt2"], np.int32([7, 7, 9, 9])], ids=["features", "alignments"])
@pytest.mark.parametrize("source", ["ark:-", "ark,t:-"])
def test_an_entry_leaves_a_pipe_before_the_next_one_enters(value, source):
    tf.save({"a": value}, "one.ark")
    tf.save({"a": value}, source.replace("-", "entry"))
    command = [*COMMAND, "convert", source, "ark:-", "--quiet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for _ in range(2):
            process.stdin.write(content("entry"))
            assert select.select([process.stdout], [], [], 60)[0]
            assert process.stdout.read(4096) == content("one.ark")
    assert process.returncode == 0


def test_a_filter_written_in_python():
    script = (
        "import tensorferry as tf\n"
        "with tf.TableWriter('ark,t:-') as table:\n"
        "    for key, matrix in tf.iterate('scp:-'): table[key] = len(matrix)"
    )
    assert python(script, input=content("feats.scp").decode()).stdout == "utt2 2 \nutt1 1 \nutt12 12 \n"


def test_compressed_tables_and_other_formats_on_either_side():
    assert spawn("convert", "ark:-", "o.ark.gz", input=gzip.compress(content("feats.ark"))).returncode == 0
    assert gzip.decompress(content("o.ark.gz")) == content("feats.ark")
    tf.save(FEATURES, "f.npz")
    assert spawn("convert", "-", "ark:-", input=content("f.npz")).stdout == content("feats.ark")
    assert [key for key, _ in tf.iterate("f.npz")] == list(FEATURES)


def test_iterated_values_outlive_the_pass():
    entries = dict(tf.iterate("scp:feats.scp"))
    assert fingerprints(tf.Checkpoint(entries)) == fingerprints(tf.Checkpoint(FEATURES))
    assert all(type(matrix) is np.ndarray and matrix.flags.writeable for matrix in entries.values())


@pytest.mark.parametrize("name", ["big.ark", "big.ark.txt"])
def test_entries_that_are_larger_than_the_buffers(name):
    table = {
        "a": np.ones(3, "f4"),
        "big": np.arange(1_100_000, dtype="f4").reshape(-1, 100),
        "z": np.int32([1, 2]),
    }
    tf.save(table, name)
    tf.save(table, "expected.ark")
    tf.convert(name, "o.ark")
    assert content("o.ark") == content("expected.ark")
    assert spawn("convert", "ark:-", "ark:-", input=content(name)).stdout == content("expected.ark")


def test_a_failure_leaves_no_file():
    put("cut.ark", content("feats.ark")[:-1])
    assert run("convert", "cut.ark", "ark,scp:o.ark,o.scp").status == 3
    with pytest.raises(tf.InputError, match="cannot mix"), tf.TableWriter("ark,scp:o.ark,o.scp") as table:
        table["a"] = FEATURES["utt1"]
        table["b"] = 3
    assert sorted(os.listdir()) == ["cut.ark", "feats.ark", "feats.scp"]


def test_a_table_with_half_an_entry_is_not_published():
    table = tf.TableWriter("o.ark")
    with pytest.raises(tf.InputError, match="too large"):
        table["a"] = tf.Tensor.from_array(np.full(3, 1e300)).cast("float32")
    with pytest.raises(tf.InputError, match="writing 'a' failed"):
        table.close()
    assert not os.path.exists("o.ark")


def test_a_scripts_archive_is_never_replaced():
    before = content("feats.ark")
    result = run("convert", "scp:feats.scp", "ark,t:feats.ark", "--force")
    assert (result.status, "also an input" in result.stderr, content("feats.ark")) == (2, True, before)


def test_a_long_script_is_looked_up_and_read_whole():
    place = content("feats.scp").split(b"\n")[2].split()[1]
    put("long.scp", b"".join(b"key%06d %b\n" % (i, place) for i in range(5000)) + b"bad feats.ark:1\n")
    script = tf.open("scp:long.scp")
    assert (len(script), "key5000" in script) == (5001, False)
    assert np.array_equal(script["key004321"].numpy(), FEATURES["utt12"])
    with pytest.raises(tf.InputError, match="line 5001"):
        script["bad"]
    put("long.scp", content("long.scp").rpartition(b"bad")[0])
    assert len(tf.convert("long.scp", "o.ark", include="key0049*").written) == 100


def test_json_lists_a_long_table_in_constant_memory():
    place = content("feats.scp").split(b"\n")[1].split()[1]
    put("long.scp", b"".join(b"utt%06d %b\n" % (i, place) for i in range(200_000)))
    script = (
        "import atexit, sys, tensorferry.cli\n"
        "peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]\n"
        "atexit.register(lambda: print(peak()))\n"
        "sys.argv[1:] = ['convert', 'long.scp', 'ark:o.ark', '--json']\n"
        "tensorferry.cli.main()"
    )
    document, kilobytes = python(script).stdout.splitlines()
    assert [entry["name"] for entry in json.loads(document)["tensors"]] == [
        f"utt{i:06}" for i in range(200_000)
    ]
    assert int(kilobytes) < 64 << 10


@pytest.mark.slow
def test_a_million_lines_stream_in_constant_memory():
    place = content("feats.scp").split(b"\n")[1].split()[1]
    put("long.scp", b"".join(b"%b%07d %b\n" % (b"speaker-" * 12, i, place) for i in range(1_000_000)))
    script = (
        "import tensorferry as tf\n"
        "report = tf.convert('long.scp', 'ark,scp:o.ark,o.scp')\n"
        "print(report.written_count, open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    count, kilobytes = map(int, python(script).stdout.split())
    assert (count, kilobytes < 64 << 10) == (1_000_000, True)
    assert tf.open("o.scp")["speaker-" * 12 + "0999999"].shape == (1, 3)
