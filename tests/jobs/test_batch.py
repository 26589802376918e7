"""`batch`, locally and on a real Dask cluster."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack

import pytest

import tensorferry as tf
from support import COMMAND, run
from support.models import NNET1, large, weights

MANIFEST = """version: 1
defaults: {dtype: float16}
jobs:
  - source: zoo/**/*.pt
    target: out/{dir}/{stem}.safetensors
  - {command: pdnn, src: zoo/tiny.txt, dst: out/tiny.param}
"""


@pytest.fixture
def manifest(tmp_path):
    tf.save(weights(0), tmp_path / "zoo" / "a.pt")
    tf.save(weights(1), tmp_path / "zoo" / "deep" / "a.pt")
    (tmp_path / "zoo" / "tiny.txt").write_text(NNET1)
    (tmp_path / "zoo.yaml").write_text(MANIFEST)
    return tmp_path / "zoo.yaml"


def statuses(manifest, **options):
    return [result["status"] for result in tf.batch(manifest, **options)]


def test_a_failed_job_stops_no_other(manifest, tmp_path):
    (tmp_path / "zoo" / "broken.pt").write_text("<!DOCTYPE html>")
    result = run("batch", manifest, "--jobs", 2)
    stored = [json.loads(line) for line in (tmp_path / "zoo.results.jsonl").read_text().splitlines()]
    assert result.status == 1
    assert sorted(map(json.dumps, stored)) == sorted(result.stdout.splitlines())
    assert [line["status"] for line in stored] == ["done", "failed", "done", "done"]
    assert (stored[1]["exit_status"], "HTML" in stored[1]["error"]) == (3, True)
    assert tf.diff(tmp_path / "zoo/deep/a.pt", tmp_path / "out/deep/a.safetensors", rtol=1e-3, atol=1e-7)[
        "equal"
    ]
    assert tf.open(tmp_path / "out/a.safetensors")["a.bias"].dtype == "float16"


def test_a_rerun_does_only_what_changed(manifest, tmp_path):
    assert statuses(manifest, dry_run=True) == ["planned"] * 3
    assert sorted(os.listdir(tmp_path)) == ["zoo", "zoo.yaml"]
    assert statuses(manifest) == ["done"] * 3
    assert statuses(manifest) == ["skipped"] * 3
    tf.save(weights(2), tmp_path / "zoo" / "a.pt", force=True)
    (tmp_path / "out" / "tiny.param").unlink()
    assert statuses(manifest) == ["done", "skipped", "done"]
    manifest.write_text(MANIFEST.replace("float16", "bfloat16"))
    assert statuses(manifest) == ["done", "done", "skipped"]
    assert statuses(manifest, force=True) == ["done"] * 3


def test_a_rerun_does_not_replace_what_someone_else_wrote(manifest, tmp_path):
    statuses(manifest)
    (tmp_path / "out" / "a.safetensors").write_text("edited")
    assert statuses(manifest) == ["failed", "skipped", "skipped"]
    assert (tmp_path / "out" / "a.safetensors").read_text() == "edited"


def test_an_interrupted_batch_resumes(manifest):
    def interrupt(result):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tf.batch(manifest, jobs=3, on_result=interrupt)
    assert sorted(statuses(manifest)) == ["done", "done", "skipped"]


@pytest.mark.parametrize("started", [False, True])
def test_a_rerun_of_a_stopped_batch_spares_a_stranger_s_file(started, manifest, tmp_path):
    class Stopped(Executor):
        def submit(self, function, *arguments):
            if started:  # It publishes, and never reports back.
                function(*arguments)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tf.batch(manifest, executor=Stopped())
    (tmp_path / "out").mkdir(exist_ok=True)
    (tmp_path / "out" / "a.safetensors").write_text("theirs")
    assert statuses(manifest) == ["failed", "done", "done"]
    assert (tmp_path / "out" / "a.safetensors").read_text() == "theirs"


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"version": 1}\r\n\r\n{"source": "zoo/a.pt", "target": "x.npz", "strip-prefix": ["a."]}',
        "\ufeff- source: zoo/a.pt\r\n\r\n  target: x.npz\r\n  strip_prefix: a.",
        '{"jobs": [{"source": "zoo/a.pt", "target": "x.npz", "--strip-prefix": "a."}]}',
        '# the zoo\r{"version": "1"}\r{"source": "zoo/a.pt", "target": "x.npz", "strip_prefix": "a."}\r',
        '[\n{"source": "zoo/a.pt", "target": "x.npz", "strip_prefix": "a."}\n]',
    ],
)
def test_manifests_as_people_write_them(text, manifest, tmp_path):
    manifest.write_bytes(text.encode())
    assert statuses(manifest) == ["done"]
    assert list(tf.open(tmp_path / "x.npz")) == ["weight", "bias"]


def test_every_mistake_in_a_manifest_is_reported_before_anything_runs(manifest, tmp_path):
    manifest.write_text(
        "- {source: zoo/a.pt, target: ok.npz}\n- {source: a, target: b, dtyp: half}\n- {source: a}\n"
        "- {source: zoo/**/*.pt, target: 'x/{name}'}\n- {command: rm}\n- {source: a, target: c, force: 'no'}\n"
    )
    result = run("batch", manifest)
    expected = [
        "2: convert has no option 'dtyp' (did",
        "3: convert needs a target",
        "also written by line 4",
        "5: unknown",
        "6: force",
    ]
    assert (result.status, [part in result.stderr for part in expected]) == (3, [True] * 5)
    assert not (tmp_path / "ok.npz").exists()


def test_any_executor(manifest):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert statuses(manifest, executor=pool) == ["done"] * 3


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


# One worker dies after publishing a job's output but before reporting it; the other waits until then.
WORKER_HOOK = """
import os, time
from tensorferry.files.publish import LocalDelivery
def hooked(self, stale, publish=LocalDelivery.publish):
    publish(self, stale)
    if {doomed}:
        open("died", "w").close()
        os.kill(os.getpid(), 9)
    while not os.path.exists("died"):
        time.sleep(0.02)
LocalDelivery.publish = hooked
"""


def test_dask_with_a_worker_killed_in_the_middle(tmp_path):
    from distributed import Client

    sources = [large(tmp_path / f"m{i}.pt", 1, seed=i) for i in range(12)]
    (tmp_path / "zoo.jsonl").write_text('{"source": "m*.pt", "target": "out/{stem}.safetensors"}\n')
    for name in ("survivor", "doomed"):
        (tmp_path / f"{name}.py").write_text(WORKER_HOOK.format(doomed=name == "doomed"))
    address_file = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def dask(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *map(str, arguments),
                "--host",
                "127.0.0.1",
                "--no-dashboard",
            ]
            process = stack.enter_context(
                subprocess.Popen(
                    [*command, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL, cwd=tmp_path
                )
            )
            stack.callback(process.kill)
            return process

        dask("scheduler", "--port", 0, "--scheduler-file", address_file)
        wait_for(lambda: address_file.exists() and address_file.read_text().rstrip().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        survivor, doomed = (
            dask("worker", address, "--nthreads", 1, "--no-nanny", "--preload", tmp_path / f"{name}.py")
            for name in ("survivor", "doomed")
        )
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        result = subprocess.run(
            [*COMMAND, "batch", "zoo.jsonl", "--scheduler", address, "--json"],
            cwd=tmp_path,
            capture_output=True,
            timeout=120,
        )
        assert (doomed.wait(10), survivor.poll()) == (-9, None)
    assert (result.returncode, json.loads(result.stdout)["done"]) == (0, 12), result.stderr
    assert all(
        tf.diff(source, tmp_path / "out" / f"{source.stem}.safetensors")["equal"] for source in sources
    )
    assert len(os.listdir(tmp_path / "out")) == 12


def test_a_lost_scheduler_is_an_error_and_a_rerun_finishes(manifest, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=0,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        command = [*COMMAND, "batch", manifest, "--scheduler", cluster.scheduler_address]
        impatient = {**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=impatient)
        wait_for(lambda: cluster.scheduler.tasks)
    _, errors = process.communicate(timeout=90)
    assert (process.returncode, "lost the scheduler" in errors, "Traceback" in errors) == (4, True, False), (
        errors
    )
    assert statuses(manifest) == ["done"] * 3
