"""Timing whole processes. This module stays small, because a child's peak memory starts from its parent's."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
Command = Sequence[object]
TOUCH = """
import mmap, sys
memory = mmap.mmap(-1, int(sys.argv[1]), flags=mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_HUGEPAGE)
memory[::4096] = bytes(-(-len(memory) // 4096))
"""


class Timing(NamedTuple):
    seconds: float
    peak_mib: float
    inner_seconds: float | None  # what the process says that it spent after its imports
    best_seconds: float = 0


def command_line(
    description: str | None, jobs: Collection[str] = (), *, runs: int = 5
) -> argparse.ArgumentParser:
    """The options that every benchmark takes."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if jobs:
        parser.add_argument("jobs", nargs="*", default=list(jobs), help=f"by default: {', '.join(jobs)}")
    parser.add_argument(
        "--folder",
        type=_made_folder,
        default="build/benchmarks",
        help="for inputs, which are kept, and outputs",
    )
    parser.add_argument("--runs", type=int, default=runs)
    return parser


def _made_folder(name: str) -> Path:
    os.makedirs(name, exist_ok=True)
    return Path(name).resolve()


def ours(*arguments: object) -> Command:
    return [Path(sys.executable).with_name("tensorferry"), *arguments, "--json"]


def script(name: str, *arguments: object) -> Command:
    return [sys.executable, HERE / f"{name}.py", *arguments]


def kaldi(tool: str) -> str:
    found = shutil.which(tool, path=os.environ.get("TENSORFERRY_KALDI"))
    return found or sys.exit(f"{tool} is not installed; set TENSORFERRY_KALDI to Kaldi's bin folder")


def workload(name: str, folder: Path) -> Path:
    """The path of a generated input, made on first use."""
    path = folder / name
    if not path.exists():
        subprocess.run(list(map(str, script("workloads", name, folder))), check=True)
    return path


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def time_once(command: Command) -> Timing:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
        # A report has its time before its long list of tensors, and a peer prints it last.
        size = output.tell()
        ends = os.pread(output.fileno(), 65536, 0) + os.pread(output.fileno(), 200, max(size - 200, 0))
        _, found, rest = ends.decode(errors="replace").rpartition('"seconds": ')
    inner = float(rest.replace("}", ",").split(",")[0]) if found else None
    return Timing(seconds, usage.ru_maxrss / 1024, inner)


def touch_memory(size: int) -> None:
    """Use and free some memory. A virtual machine hands idle memory back to its host, and whichever
    command needs it next would otherwise pay several times the job's cost, at random, to fetch it."""
    subprocess.run([sys.executable, "-S", "-c", TOUCH, str(size)], check=True)


def interleave(
    commands: Mapping[str, Command], source: Path, scratch: Path, rounds: int, *, cold: bool = False
) -> dict[str, Timing]:
    """Run the commands in turn, `rounds` times, and give the median time and the highest memory."""
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    size = sum(file.stat().st_size for file in files_of(source))
    room = min(size + (3 << 29), MEMORY // 2)
    os.sync()
    for _ in range(rounds):
        for name, command in commands.items():
            (evict if cold else warm)(source)
            remove(scratch)
            scratch.mkdir()
            touch_memory(room)
            timings[name].append(time_once(command))
    remove(scratch)
    return {
        name: sorted(runs)[len(runs) // 2]._replace(
            peak_mib=max(run.peak_mib for run in runs), best_seconds=min(runs).seconds
        )
        for name, runs in timings.items()
    }


def files_of(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def warm(path: Path) -> None:
    subprocess.run(["cat", *files_of(path)], stdout=subprocess.DEVNULL, check=True)


def evict(path: Path) -> None:
    for file in files_of(path):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
