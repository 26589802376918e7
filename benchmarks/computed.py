"""Dequantising and merging beside the usual libraries, and beside `cp` of the result.

The peers are compressed-tensors, gguf and peft, which must be importable. They are slow, so each runs once.
"""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import NamedTuple

from harness import command_line, interleave, ours, remove, script, time_once


class Job(NamedTuple):
    title: str
    peer: str
    source: str
    options: tuple[str, ...]


JOBS = {
    "fp8": Job("Block FP8 to bfloat16", "compressed-tensors", "", ("--dtype", "bfloat16")),
    "gguf": Job("Q4_K and Q6_K to float16", "gguf-py", "model.gguf", ("--dtype", "float16")),
    "lora": Job("Rank-16 LoRA into bfloat16", "peft", "base", ("--lora", "{inputs}/adapter")),
}


def measure(name: str, folder: Path, runs: int, with_peer: bool) -> str:
    job, inputs, out = JOBS[name], folder / name, folder / "out"
    if not inputs.exists():
        subprocess.run(list(map(str, script("computed_jobs", f"make_{name}", inputs))), check=True)
    options = [option.format(inputs=inputs) for option in job.options]
    result = inputs / ".result"  # Among the inputs, so that it is in the page cache when it is copied.
    remove(result)
    time_once(ours("convert", inputs / job.source, f"{result}/", *options))
    commands = {
        "ours": ours("convert", inputs / job.source, f"{out}/ours/", *options),
        "cp": ["cp", "-r", "--reflink=never", result, out / "copy"],
    }
    mine, copy = interleave(commands, inputs, out, runs).values()
    remove(result)
    row = f"{job.title:28}{mine.seconds:6.2f} s {mine.peak_mib:4.0f} MiB"
    row += f" | cp {copy.seconds:.2f} s: {mine.seconds / copy.seconds:.2f} of its time"
    if with_peer:
        command = script("computed_jobs", f"peer_{name}", inputs, out / "peer")
        peer = interleave({"peer": command}, inputs, out, 1)["peer"]
        assert peer.inner_seconds and mine.inner_seconds
        row += (
            f" | {job.peer} {peer.seconds:.1f} s {peer.peak_mib:.0f} MiB: {peer.seconds / mine.seconds:.1f}x"
        )
        row += f" | in process {peer.inner_seconds / mine.inner_seconds:.1f}x"
    return row


def main() -> None:
    parser = command_line(__doc__, JOBS)
    parser.add_argument("--no-peers", action="store_true", help="time only tensorferry and cp")
    options = parser.parse_args()
    for name in options.jobs:
        print(measure(name, options.folder, options.runs, not options.no_peers), flush=True)


if __name__ == "__main__":
    main()
