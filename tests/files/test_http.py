"""HTTP sources: streamed by ranges, pinned to one version, and tried again."""

import functools
import itertools
import os
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, run
from support.models import NNET1, weights
from support.servers import WebServer
from tensorferry.files.remote import access, ranges

MIB = 1 << 20


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(access, "PAUSES", (0, 0, 0))
    with WebServer() as server:
        yield server


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """24 MiB in 200 tensors, as each format's bytes."""
    folder = tmp_path_factory.mktemp("models")
    rng = np.random.default_rng(0)
    state = {f"layer{i}.weight": rng.random((160, 128), np.float32) for i in range(198)}
    state |= {name: rng.random((1100, 1024), np.float32) for name in ("embed", "head")}

    @functools.cache
    def saved(suffix):
        tf.save(state, folder / f"m{suffix}")
        return (folder / f"m{suffix}").read_bytes()

    return saved


@pytest.fixture
def no_local_copy(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_only_what_is_needed_is_downloaded(suffix, server, models, tmp_path, no_local_copy):
    url = server.put("m", models(suffix))
    (tmp_path / "m").write_bytes(models(suffix))
    assert (
        run("inspect", url).stdout.splitlines()[-5:]
        == run("inspect", tmp_path / "m").stdout.splitlines()[-5:]
    )
    assert (sum(server.sent) < MIB // 2, len(server.sent) < 10) == (True, True)
    chosen = ["embed", "layer7.weight", "layer150.weight"]
    server.sent.clear()
    tf.convert(url, tmp_path / "part.safetensors", include=chosen)
    assert sum(server.sent) < (tmp_path / "part.safetensors").stat().st_size + 2 * MIB
    expected = fingerprints(tf.open(tmp_path / "m"))
    assert fingerprints(tf.open(tmp_path / "part.safetensors")) == {name: expected[name] for name in chosen}


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_a_whole_model_comes_once_in_parallel_requests(suffix, server, models, tmp_path, no_local_copy):
    several, large = threading.Barrier(3, timeout=20), itertools.count()

    def meet(handler):
        first, last = map(int, handler.headers["Range"][6:].split("-"))
        if last - first > 2 * MIB and next(large) < 3:
            several.wait()

    server.before = meet
    tf.convert(server.put("m", models(suffix)), tmp_path / f"o{suffix}", threads=1)
    assert (tmp_path / f"o{suffix}").read_bytes() == models(suffix)
    assert (several.broken, len(server.sent) < 20, sum(server.sent) < len(models(suffix)) + MIB) == (
        False,
        True,
        True,
    )


def test_a_transpose_larger_than_the_memory_for_it_is_downloaded_once(server, tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "_MOST_HELD", 9 * MIB)
    matrix = np.arange(10 * MIB, dtype=np.float32).reshape(1024, -1)
    tf.save({"w": matrix}, tmp_path / "m.safetensors")
    url = server.put("m", (tmp_path / "m.safetensors").read_bytes())
    tf.save(tf.open(url)["w"].T, tmp_path / "o.npy")
    assert np.array_equal(np.load(tmp_path / "o.npy"), matrix.T)
    assert sum(server.sent) < matrix.nbytes + MIB


def test_a_tensor_that_went_to_disk_is_read_again_with_its_neighbour(server, tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "_MOST_HELD", MIB)
    state = {name: np.full(MIB // 8, ord(name), np.float32) for name in "abcdefgh"}
    tf.save(state, tmp_path / "m.safetensors")
    opened = tf.open(server.put("m", (tmp_path / "m.safetensors").read_bytes()))
    for name in "cegh" * 4:  # What is downloaded again and again ends up on disk.
        opened[name].sha256()
    tf.save({name: opened[name] for name in "cd"}, tmp_path / "o.npz")
    assert np.array_equal(np.load(tmp_path / "o.npz")["d"], state["d"])


def test_one_tensor_of_many_shards_costs_little_more(server, tmp_path):
    state = {f"w{i}": np.full(MIB // 32, i, np.float32) for i in range(40)}
    tf.save(state, tmp_path / "shards", max_shard_size=MIB // 8)
    for path in (tmp_path / "shards").iterdir():
        server.put(path.name, path.read_bytes())
    (tmp_path / "o.pt").touch()
    tf.convert(f"{server.url}/model.safetensors.index.json", tmp_path / "o.pt", include="w7", force=True)
    assert (list(tf.open(tmp_path / "o.pt")), sum(server.sent) < MIB) == (["w7"], True)


def test_shards_and_formats_without_an_index(server, tmp_path):
    tf.save(weights(), tmp_path / "shards", max_shard_size=100)
    tf.save(weights(), tmp_path / "shards" / "m.pkl.gz")
    for path in (tmp_path / "shards").iterdir():
        server.put(f"a/{path.name}", path.read_bytes())
    for name in ("model.safetensors.index.json", "m.pkl.gz", "m.pkl.gz?signature=a/b"):
        assert fingerprints(tf.open(f"{server.url}/a/{name}")) == fingerprints(tf.Checkpoint(weights()))
    assert tf.open(server.put("nnet", NNET1.encode())).format == "kaldi-text"
    assert "empty" in run("inspect", server.put("empty", b"")).stderr


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_source_that_is_replaced_gives_no_mixture(has_ranges, server, models, tmp_path):
    old = models(".safetensors")
    requests = itertools.count()
    server.ranges = has_ranges

    def replace(handler):
        if next(requests) == 2:
            server.put("m", old[:-4] + bytes(4))

    server.before = replace
    result = run("convert", server.put("m", old), tmp_path / "o.pt")
    assert (result.status, "changed while" in result.stderr, os.listdir(tmp_path)) == (3, True, [])


def test_a_source_without_a_version_comes_in_one_answer(server, models):
    server.tags = False
    assert len(tf.open(server.put("m", models(".pt")))) == 200
    assert len(models(".pt")) in server.sent


def test_the_server_of_the_standard_library(models, tmp_path):
    (tmp_path / "m.pt").write_bytes(models(".pt"))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as plain:
        threading.Thread(target=plain.serve_forever, args=(0.01,), daemon=True).start()
        equal = tf.diff(f"http://127.0.0.1:{plain.server_port}/m.pt", tmp_path / "m.pt")["equal"]
        plain.shutdown()
    assert equal


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("fault", [429, 503, "cut"])
def test_passing_faults_are_tried_again(fault, has_ranges, server, models, tmp_path):
    seen = set()

    def fail_once(handler):
        is_new = handler.headers["Range"] not in seen
        seen.add(handler.headers["Range"])
        return fault if is_new else None

    server.ranges, server.before = has_ranges, fail_once
    tf.convert(server.put("m", models(".pt")), tmp_path / "o.pt")
    assert (tmp_path / "o.pt").read_bytes() == models(".pt")


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize("answer", [401, 403, 429, 503])
def test_a_refusal_is_not_a_missing_file(answer, after, server, models, tmp_path):
    requests = itertools.count()
    server.before = lambda _: answer if next(requests) >= after else None
    url = server.put("m", models(".pt")).replace("//", "//me:hunter2@")
    result = run("convert", url, tmp_path / "o.npz", "--json")
    assert (result.status, f"answered {answer}" in result.stderr, os.listdir(tmp_path)) == (4, True, [])
    assert "hunter2" not in result.stdout + result.stderr


def test_a_missing_file_and_a_refused_connection(server):
    result = run("inspect", f"{server.url}/absent.pt")
    assert (result.status, "no such file" in result.stderr) == (3, True)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert run("inspect", f"http://127.0.0.1:{not_listening.getsockname()[1]}/m.pt").status == 4


@pytest.mark.parametrize("has_version", [True, False])
def test_a_batch_notices_when_its_source_changes(has_version, server, tmp_path):
    def publish(seed):
        tf.save(weights(seed), tmp_path / "m.pt", force=True)
        return server.put("m.pt", (tmp_path / "m.pt").read_bytes()).replace("//", "//me:hunter2@")

    def status():
        result = run("batch", tmp_path / "zoo.yaml", "--json")
        assert "hunter2" not in result.stdout + (tmp_path / "zoo.results.jsonl").read_text()
        return result.json()["results"][0]["status"]

    server.tags = has_version
    (tmp_path / "zoo.yaml").write_text(f"- {{source: '{publish(0)}', target: '{{stem}}.npz'}}")
    assert [status(), status()] == ["done", "skipped" if has_version else "done"]
    publish(1)
    assert status() == "done"
    assert tf.diff(tmp_path / "m.pt", tmp_path / "m.npz")["equal"]


def test_a_format_without_an_index_is_downloaded_when_it_is_opened(server, models):
    opened = tf.open(server.put("m", models(".ark")))
    assert sum(server.sent) < len(models(".ark")) + MIB
    server.files.clear()
    assert opened["head"].numpy().shape == (1100, 1024)
