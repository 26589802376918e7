"""Standard streams that are closed, broken, full, unbuffered or not blocking."""

import os
import subprocess
import time

import pytest

import tensorferry as tf
from support import COMMAND

UNBUFFERED = {**os.environ, "PYTHONUNBUFFERED": "1"}


@pytest.fixture
def shell(tmp_path):
    tf.save({f"layer{i}.weight": tf.Tensor.full([100], i) for i in range(3000)}, tmp_path / "in.safetensors")

    def run(line):
        command = ["sh", "-c", f'"$@" {line}', "sh", *COMMAND]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, env=UNBUFFERED)

    return run


@pytest.mark.parametrize("line", ["convert in.safetensors - --to npz", "inspect in.safetensors --json"])
def test_short_writes_lose_nothing(line, shell, tmp_path):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with subprocess.Popen([*COMMAND, *line.split()], cwd=tmp_path, stdout=writing, env=UNBUFFERED) as process:
        os.close(writing)
        with open(reading, "rb") as pipe:
            received = pipe.read()
    assert (process.returncode, received == shell(line).stdout, len(received) > 1 << 17) == (0, True, True)


def test_input_that_does_not_block_is_read_to_its_end(tmp_path):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    os.write(writing, b"a [ 1 ]\n")
    with subprocess.Popen([*COMMAND, "convert", "-", "o.npz"], cwd=tmp_path, stdin=reading) as process:
        os.close(reading)
        time.sleep(1)
        os.write(writing, b"b [ 2 ]\n")
        os.close(writing)
    assert (process.returncode, list(tf.open(tmp_path / "o.npz"))) == (0, ["a", "b"])


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("convert in.safetensors - --to npz >&-", 4),
        ("convert in.safetensors - --to npz >/dev/full", 4),
        ("inspect in.safetensors >&-", 4),
        ("inspect in.safetensors --json >/dev/full", 4),
        ("convert - o.npz <&-", 4),
        ("convert in.safetensors o.npz >&- 2>&-", 0),
        ("convert absent o.npz 2>/dev/full", 3),
        ("convert absent o.npz --json >&- 2>&-", 3),
    ],
)
def test_closed_and_full_streams(line, status, shell, tmp_path):
    result = shell(line)
    assert (result.returncode, b"Traceback" in result.stderr) == (status, False)
    assert status or tf.diff(tmp_path / "in.safetensors", tmp_path / "o.npz")["equal"]


def test_a_reader_that_leaves_early(shell, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "inspect", "in.safetensors"], cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 4)


@pytest.mark.parametrize(("link", "redirection"), [("/dev/stdout", ">got"), ("/dev/fd/3", "3>got")])
def test_a_link_to_a_descriptor_is_written_through(link, redirection, shell, tmp_path):
    (tmp_path / "link.npz").symlink_to(link)
    assert shell(f"convert in.safetensors link.npz --force {redirection}").returncode == 0
    assert (tmp_path / "link.npz").is_symlink()
    tf.convert(tmp_path / "in.safetensors", tmp_path / "plain.npz")
    assert (tmp_path / "got").read_bytes() == (tmp_path / "plain.npz").read_bytes()
