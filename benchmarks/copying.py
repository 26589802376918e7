"""Conversions whose measure is `cp`: shards, a cold cache, decimal text and transposes.

The job `huge` runs only when it is named. It needs disk space for 2.3 times the machine's memory.
"""

from __future__ import annotations

from typing import NamedTuple

from harness import command_line, interleave, ours, warm, workload


class Job(NamedTuple):
    title: str
    command: str
    source: str
    target: str
    options: tuple[str, ...] = ()
    copied: str | None = None  # what `cp` copies, if that is not the source
    cold: bool = False


JOBS = {
    "shards": Job("2 GiB .pt to shards", "convert", "2g.pt", "model", ("--max-shard-size", "500MB")),
    "cold": Job("2 GiB .pt from a cold cache", "convert", "2g.pt", "out.safetensors", cold=True),
    "parse": Job("nnet1 text to binary", "convert", "nnet1.txt", "out.nnet"),
    "print": Job("nnet1 binary to text", "convert", "nnet1.bin", "out.txt", copied="nnet1.txt"),
    "ernie": Job("ERNIE, transposed", "ernie", "ernie", "hf"),
    "huge": Job(
        "Shards larger than memory",
        "convert",
        "huge",
        "model/",
        ("--to", "torch", "--max-shard-size", "5GB"),
        cold=True,
    ),
}


def main() -> None:
    options = command_line(__doc__, [name for name in JOBS if name != "huge"]).parse_args()
    out = options.folder / "out"
    for job in (JOBS[name] for name in options.jobs):
        source, copied = (workload(name, options.folder) for name in (job.source, job.copied or job.source))
        commands = {
            "ours": ours(job.command, source, out / job.target, *job.options),
            "cp": ["cp", "-r", "--reflink=never", copied, out / "copy"],
        }
        if copied != source:
            warm(source)
        mine, copy = interleave(commands, copied, out, options.runs, cold=job.cold).values()
        print(
            f"{job.title:30}{mine.seconds:6.3f} s {mine.peak_mib:4.0f} MiB | cp {copy.seconds:.3f} s: "
            f"{mine.seconds / copy.seconds:.2f} of its time | best {mine.best_seconds:.3f}, {copy.best_seconds:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
