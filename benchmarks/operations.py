"""Compressed files, remote files and long batches, each beside its peer."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import Command, command_line, interleave, ours, remove

LATENCY = 0.03  # seconds before each answer, as from an object store
CONNECTION_SPEED = 80e6  # bytes a second for each request, likewise
MODEL = """
import sys, numpy as np, tensorferry as tf
random = np.random.default_rng(0)
rows, count = int(sys.argv[2]), int(sys.argv[3])
state = {f"layers.{i}.weight": random.standard_normal((rows, rows), np.float32) / 20 for i in range(count)}
tf.save(state, sys.argv[1])
"""


def model(path: Path, rows: int, count: int) -> Path:
    if not path.exists():
        subprocess.run([sys.executable, "-c", MODEL, path, str(rows), str(count)], check=True)
    return path


def shell(line: str, *arguments: object) -> Command:
    return ["sh", "-c", line, "sh", *arguments]


def compression(folder: Path, out: Path, runs: int) -> None:
    plain, packed = model(folder / "512m.pt", 1024, 128), folder / "512m.pt.gz"
    if not packed.exists():
        subprocess.run(["gzip", "--keep", plain], check=True)
    commands = {
        "ours": ours("convert", packed, out / "m.safetensors"),
        "gzip": shell('gzip -dc "$1" >"$2"', packed, out / "m.pt"),
    }
    times = interleave(commands, packed, out, runs)
    speed = times["gzip"].seconds / times["ours"].seconds
    print(f"512 MiB .pt.gz to safetensors: {speed:.2f}x gzip -dc, {times['ours'].peak_mib:.0f} MiB")

    small = model(folder / "64m.pt", 1024, 16)
    commands = {
        "ours": ours("convert", small, out / "m.safetensors.gz"),
        "gzip": shell('gzip -c "$1" >"$2"', small, out / "m.gz"),
    }
    times = interleave(commands, small, out, runs)
    print(f"64 MiB .pt to .safetensors.gz: {times['gzip'].seconds / times['ours'].seconds:.1f}x gzip -c")


@contextmanager
def serving(path: Path, sent: list[int]) -> Iterator[str]:
    """Serve a file on loopback, with the latency and the speed of each connection set as above."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            size = path.stat().st_size
            part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            begin, end = (int(part[1]), min(int(part[2]) + 1, size)) if part else (0, size)
            time.sleep(LATENCY + (end - begin) / CONNECTION_SPEED)
            self.send_response(206 if part else 200)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(end - begin))
            if part:
                self.send_header("Content-Range", f"bytes {begin}-{end - 1}/{size}")
            self.end_headers()
            with path.open("rb") as file:
                sent.append(self.connection.sendfile(file, begin, end - begin))

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{path.name}"
        server.shutdown()


def remote(folder: Path, out: Path, runs: int) -> None:
    source = model(folder / "512m.pt", 1024, 128)
    sent: list[int] = []
    with serving(source, sent) as url:
        for title, command, needed in (
            ("inspect URL", ours("inspect", url), 0),
            ("--include of 3 tensors", ours("convert", url, out / "m.pt", "--include", "*.[159].*"), 3 << 22),
        ):
            sent.clear()
            seconds = interleave({"ours": command}, source, out, 1)["ours"].seconds
            extra = (sum(sent) - needed) / 1024
            print(f"{title}: {extra:.0f} KiB beyond the tensors, {len(sent)} requests, {seconds:.2f} s")
        commands = {
            "ours": ours("convert", url, out / "m.safetensors"),
            "curl": ["curl", "--silent", "--noproxy", "*", "--output", out / "m.pt", url],
        }
        times = interleave(commands, source, out, runs)
    speed = times["curl"].seconds / times["ours"].seconds
    print(f"512 MiB URL to safetensors: {speed:.2f}x one curl download, {times['ours'].peak_mib:.0f} MiB")


def batches(folder: Path, out: Path, runs: int) -> None:
    source = model(folder / "small.pt", 16, 4)
    commands = {}
    for count in (500, 5000):
        zoo = folder / f"zoo{count}"
        if not zoo.exists():
            zoo.mkdir()
            for number in range(count):
                os.link(source, zoo / f"{number}.pt")
        manifest = folder / f"zoo{count}.yaml"
        manifest.write_text(f"- {{source: '{zoo.name}/*.pt', target: '{out.name}/{{stem}}.safetensors'}}\n")
        commands[str(count)] = ours("batch", manifest, "--results", out / "results.jsonl")
    few, many = (timing.seconds for timing in interleave(commands, source, out, runs).values())
    print(f"batch of 5,000 jobs: {many:.1f} s, against {few:.1f} s for 500 ({many / few:.1f}x)")


def main() -> None:
    parts = {"compression": compression, "remote": remote, "batches": batches}
    options = command_line(__doc__, parts, runs=3).parse_args()
    folder = options.folder / "operations"
    folder.mkdir(exist_ok=True)
    for name in options.jobs:
        parts[name](folder, folder / "out", options.runs)
    remove(folder / "out")


if __name__ == "__main__":
    main()
