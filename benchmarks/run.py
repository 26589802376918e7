"""tensorferry beside its peers, as whole processes, interleaved, with a warm page cache."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness import Command, command_line, interleave, kaldi, ours, script, workload

EQUAL_THREADS = ["env", f"OMP_NUM_THREADS={len(os.sched_getaffinity(0))}"]


class Job(NamedTuple):
    title: str
    peer_name: str
    source: str
    ours: Callable[[Path, Path], Command]
    peer: Callable[[Path, Path], Command]
    beside_copy: bool = False


def convert(target: str, *options: str) -> Callable[[Path, Path], Command]:
    return lambda source, out: ours("convert", source, out / target, *options)


def python_peer(name: str) -> Callable[[Path, Path], Command]:
    return lambda source, out: script("peers", name, source, out / "peer")


def kaldi_peer(tool: str, *options: str) -> Callable[[Path, Path], Command]:
    return lambda source, out: [kaldi(tool), *options, source, out / "peer"]


def module_forward(folder: Path, out: Path) -> Command:
    return [*EQUAL_THREADS, *script("tdnnf", folder / "model", folder / "feats", out)]


def nnet3_compute(folder: Path, out: Path) -> Command:
    # One chunk per utterance is Kaldi's fastest setting: no context is computed twice.
    files = [folder / "model", f"ark:{folder / 'feats'}", f"ark:{out / 'peer'}"]
    return [*EQUAL_THREADS, kaldi("nnet3-compute"), "--use-gpu=no", "--frames-per-chunk=1000", *files]


# fmt: off
JOBS = {
    "text": Job("nnet1 text to binary, 560 MB", "nnet-copy", "nnet1.txt", convert("out.nnet"), kaldi_peer("nnet-copy")),
    "print": Job("nnet1 binary to text", "nnet-copy", "nnet1.bin", convert("out.txt"),
                 kaldi_peer("nnet-copy", "--binary=false")),
    "nnet3": Job("nnet3 text to binary, 1 GB", "nnet3-copy", "nnet3.txt", convert("out.raw"), kaldi_peer("nnet3-copy")),
    "pt": Job(".pt to safetensors, 2 GiB", "torch.load + save_file", "2g.pt", convert("out.safetensors"),
              python_peer("to_safetensors"), beside_copy=True),
    "safetensors": Job("safetensors to .pt, 2 GiB", "load_file + torch.save", "2g.safetensors", convert("out.pt"),
                       python_peer("to_torch"), beside_copy=True),
    "bfloat16": Job(".pt to bfloat16 safetensors", "torch.load + .to() + save_file", "2g.pt",
                    convert("out.safetensors", "--dtype", "bfloat16"), python_peer("to_bfloat16"), beside_copy=True),
    "ernie": Job("ERNIE fluid to Hugging Face, 1.3 GB", "np.memmap + .t() + save_file", "ernie",
                 lambda source, out: ours("ernie", source, out / "hf"), python_peer("from_fluid"), beside_copy=True),
    "t7": Job(".t7 to .pt, 1 GB", "torchfile + torch.save", "1g.t7", convert("out.pt"), python_peer("from_torch7")),
    "paddle": Job(".pdparams to .pt, 1 GB", "pickle.load + torch.save", "1g.pdparams", convert("out.pt"),
                  python_peer("from_pdparams")),
    "inspect": Job("inspect, 2 GiB", "torch.load(mmap=True)", "2g.pt", lambda source, _: ours("inspect", source),
                   lambda source, _: script("peers", "inspect", source)),
    "tdnnf": Job("TDNN-F forward pass", "nnet3-compute", "tdnnf", module_forward, nnet3_compute),
}
# fmt: on


def measure(job: Job, folder: Path, rounds: int, with_peer: bool) -> dict[str, object]:
    source, out = workload(job.source, folder), folder / "out"
    commands = {"ours": job.ours(source, out), **({"peer": job.peer(source, out)} if with_peer else {})}
    if job.beside_copy:
        commands["cp"] = ["cp", "-r", "--reflink=never", source, out / "copy"]
    timings = interleave(commands, source, out, rounds)
    mine, peer, copy = (timings.get(name) for name in ("ours", "peer", "cp"))
    assert mine
    parts = [f"{job.title:38}{mine.seconds:6.3f} s {mine.peak_mib:4.0f} MiB"]
    if peer:
        parts.append(
            f"{job.peer_name} {peer.seconds:.2f} s {peer.peak_mib:.0f} MiB: {peer.seconds / mine.seconds:.1f}x"
        )
    if peer and mine.inner_seconds:
        parts.append(f"in process {(peer.inner_seconds or peer.seconds) / mine.inner_seconds:.1f}x")
    if copy:
        parts.append(f"cp {copy.seconds:.2f} s: {mine.seconds / copy.seconds:.2f} of its time")
    parts.append("best " + ", ".join(f"{timing.best_seconds:.2f}" for timing in timings.values()))
    print(" | ".join(parts), flush=True)
    return {
        "title": job.title,
        "peer_name": job.peer_name,
        **{name: t._asdict() for name, t in timings.items()},
    }


def main() -> None:
    parser = command_line(__doc__, JOBS)
    parser.add_argument("--no-peers", action="store_true", help="time only tensorferry and cp")
    options = parser.parse_args()
    for name in options.jobs:
        result = measure(JOBS[name], options.folder, options.runs, not options.no_peers)
        (options.folder / f"{name}.result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
