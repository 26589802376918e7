"""Whatever happens, the target is the old one or the whole new one, and nothing piles up."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import pytest

import tensorferry as tf
from support import COMMAND, fingerprints, python, run, spawn, unavailable
from support.models import large, weights
from tensorferry.files.workspace import locked


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".tensorferry-" not in str(path))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


# Dies just before its n-th change to the file system, for each n in turn.
KILLED_AT_STEP = """
import os, sys, tensorferry as tf
from tensorferry import _core
layout, folder, left = sys.argv[1], sys.argv[2], int(sys.argv[3])
def fatal(function):
    def counted(*arguments, **options):
        global left
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
        return function(*arguments, **options)
    return counted
for name in ("link", "replace", "unlink", "mkdir", "rmdir"):
    setattr(os, name, fatal(getattr(os, name)))
_core.exchange_paths = fatal(_core.exchange_paths)
state = {name: tf.Tensor.full([4], 2) for name in "ab"}
with tf.Output(force=True) as output:
    if layout == "recipe":
        output.write("new", folder + "/config/settings")
    output.save(state, folder + "/model.safetensors", max_shard_size=16 if layout == "shards" else None)
"""


@pytest.mark.parametrize("exists", [False, True], ids=["new", "replacing"])
@pytest.mark.parametrize("layout", ["file", "shards", "recipe"])
def test_a_kill_at_every_step(layout, exists, tmp_path):
    target = tmp_path / "model"

    def reset():
        shutil.rmtree(target, ignore_errors=True)
        if exists:
            tf.save(
                {name: tf.Tensor.full([4], 1) for name in "abc"},
                target / "model.safetensors",
                max_shard_size=16 if layout == "shards" else None,
            )
            (target / "config").mkdir()
            (target / "config" / "settings").write_text("old")
            (target / "notes").write_text("the user's own")

    reset()
    old = content(target)
    assert python(KILLED_AT_STEP, layout, target, 1000).returncode == 0
    new = content(target)
    assert new != old
    for step in itertools.count():
        reset()
        status = python(KILLED_AT_STEP, layout, target, step).returncode
        assert content(target) in (old, new), f"a mixture after step {step}"
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert step > 3
    assert not list(tmp_path.rglob(".tensorferry-*"))


# Stops in the middle of writing, tells the test, and then goes on slowly enough to be caught.
SLOW_COMMAND = """
import sys, time, contextlib
from tensorferry import cli
from tensorferry.cli import options
def slowly(done, total):
    if done:
        print("writing", flush=True)
        for _ in range(6000):  # Python misses a signal that comes just before one long sleep.
            time.sleep(0.01)
options.progress_bar = lambda quiet: contextlib.nullcontext(slowly)
cli.main()
"""


@pytest.mark.parametrize(
    ("request_", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_signals(request_, status, tmp_path):
    large(tmp_path / "in.pt")
    (tmp_path / "out.npz").write_text("old")
    command = [sys.executable, "-c", SLOW_COMMAND, "convert", "in.pt", "out.npz", "--force"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(request_)
        assert process.wait(30) == status
        assert b"Traceback" not in process.stderr.read()
    assert sorted(os.listdir(tmp_path)) == ["in.pt", "out.npz"]
    assert (tmp_path / "out.npz").read_text() == "old"


def test_an_interrupt_reaches_native_code():
    script = """
import signal, tensorferry as tf
signal.signal(signal.SIGALRM, signal.default_int_handler)
endless = tf.Checkpoint(tf.Tensor.full([2**20, 2**17], 1))
signal.setitimer(signal.ITIMER_REAL, 0.3)
tf.diff(endless, endless)
"""
    assert python(script, timeout=30).stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("target", ["out.safetensors", "out.ark.txt"])
def test_a_file_size_limit(target, tmp_path):
    large(tmp_path / "in.pt", 2)
    result = spawn(
        "convert",
        "in.pt",
        target,
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2),
    )
    assert (result.returncode, b"File too large" in result.stderr) == (4, True)
    assert os.listdir(tmp_path) == ["in.pt"]


@pytest.mark.parametrize("target", ["out.safetensors", "out.ark.txt"])
def test_a_full_disk(target, tmp_path):
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*namespace, f"mount -t tmpfs none {tmp_path}"]).returncode
    ):
        unavailable("this user cannot mount a small file system")
    large(tmp_path / "in.pt", 2)
    (tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size=1m none disk; cd disk; echo old >{target}; "$@"; echo $?; ls -A; cat {target}'
    command = [*namespace, script, "sh", *COMMAND, "convert", "../in.pt", target, "--force"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["4", target, "old"]
    assert "No space left on device" in result.stderr


def test_a_read_only_folder():
    script = """
import os, sys, tensorferry as tf
tf.save({}, sys.argv[1], dry_run=True)  # imports everything while it may
if os.getuid() == 0:
    os.setuid(65534)
tf.save({}, sys.argv[1])
"""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        assert (
            f"ResourceError: cannot write {folder}/out.pt: Permission denied"
            in python(script, f"{folder}/out.pt").stderr
        )
        assert not os.listdir(folder)


def test_an_existing_target_needs_force_and_keeps_its_mode(tmp_path):
    tf.save(weights(), tmp_path / "in.npz")
    target = tmp_path / "out.pt"
    target.write_text("old")
    target.chmod(0o640)
    result = run("convert", tmp_path / "in.npz", target)
    assert (result.status, "--force" in result.stderr, target.read_text()) == (4, True, "old")
    assert run("convert", tmp_path / "in.npz", target, "--force", "--fsync").status == 0
    assert target.stat().st_mode & 0o777 == 0o640


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.pt")
    with pytest.raises(tf.ResourceError, match="not a regular file"):
        tf.save(weights(), tmp_path / "pipe.pt", force=True)


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_the_source_is_never_the_target(link, tmp_path):
    source = target = tmp_path / "in.pt"
    tf.save(weights(), source)
    before = source.read_bytes()
    if link:
        link(target := tmp_path / "link.pt", source)
    result = run("convert", source, target, "--force", "--dtype", "float16")
    assert (result.status, "is also an input" in result.stderr, source.read_bytes()) == (2, True, before)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("max_shard_size", [None, 100])
def test_two_runs_with_one_target(force, max_shard_size, tmp_path):
    def attempt(seed, folder):
        try:
            tf.save(weights(seed), folder / "model.safetensors", force=force, max_shard_size=max_shard_size)
        except tf.ResourceError as error:
            assert "exists" in str(error)
            return None
        return fingerprints(tf.Checkpoint(weights(seed)))

    for folder in (tmp_path / str(round_) for round_ in range(15)):
        with ThreadPoolExecutor(4) as pool:
            winners = [found for found in pool.map(attempt, range(4), [folder] * 4) if found]
        assert len(winners) == (4 if force else 1)
        assert fingerprints(tf.open(folder)) in winners
    assert not list(tmp_path.rglob(".tensorferry-*"))


def test_a_run_waits_for_another_that_made_the_folder_meanwhile(tmp_path):
    folder = tmp_path / "model"
    with ThreadPoolExecutor(1) as pool, ExitStack() as other_run:

        def overtake(done, total):
            if not folder.exists():
                folder.mkdir()
                other_run.enter_context(locked(folder))

        run = pool.submit(
            tf.save, weights(), folder / "model.safetensors", max_shard_size=100, progress=overtake
        )
        assert wait([run], timeout=0.5).not_done
        assert not list(folder.glob("model*"))
    run.result()
    assert fingerprints(tf.open(folder)) == fingerprints(tf.Checkpoint(weights()))
    assert not list(tmp_path.rglob(".tensorferry-*"))


def test_force_removes_our_stale_shards_and_nothing_else(tmp_path):
    tf.save(weights(), tmp_path, max_shard_size=100)
    others = ["config.json", "model-00001-of-00002.safetensors.bak", "other-00001-of-00002.safetensors"]
    for name in others:
        (tmp_path / name).write_text(name)
    identity = tmp_path.stat().st_ino
    with pytest.raises(tf.ResourceError, match="exists"):
        tf.save(weights(), tmp_path)
    tf.save(weights(), tmp_path, force=True)
    assert sorted(os.listdir(tmp_path)) == sorted([*others, "model.safetensors"])
    assert tmp_path.stat().st_ino == identity


@pytest.mark.parametrize("mode", ["mmap", "read"])
def test_a_source_that_shrinks(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_IO", mode)
    source = large(tmp_path / "in.pt")
    with pytest.raises(tf.InputError, match="changed while it was being read"):
        tf.convert(
            source,
            tmp_path / "out.npz",
            threads=1,
            progress=lambda done, _: done and os.truncate(source, 999),
        )
    assert os.listdir(tmp_path) == ["in.pt"]


def test_a_source_that_shrinks_under_a_live_mapping_raises_no_sigbus(tmp_path):
    script = """
import os, sys, tensorferry as tf
from tensorferry.tensors.tensor import view_of
view = view_of(tf.open(sys.argv[1])["w0"])
tf._core.stream(view, lambda piece: (os.truncate(sys.argv[1], 0), bytes(piece)))
"""
    result = python(script, large(tmp_path / "in.safetensors", 1))
    assert (result.returncode, "changed while it was being read" in result.stderr) == (1, True)


def test_threads_and_fork(tmp_path):
    source = large(tmp_path / "in.pt", 3)
    shared = tf.open(source)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: tf.save(shared, tmp_path / f"{i}.npz", threads=3), range(4)))
    child = multiprocessing.get_context("fork").Process(target=tf.save, args=(shared, tmp_path / "4.npz"))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert len({(tmp_path / f"{i}.npz").read_bytes() for i in range(5)}) == 1
    assert tf.diff(source, tmp_path / "4.npz")["equal"]
