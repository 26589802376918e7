"""Consolidating trainers' checkpoints, beside DeepSpeed's and PyTorch's own tools, and how its memory grows."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from harness import Command, Timing, command_line, interleave, ours, remove, script, time_once

# PyTorch's tool is `dcp_to_torch_save`, which this module's command line calls.
DCP_TO_TORCH = (sys.executable, "-m", "torch.distributed.checkpoint.format_utils", "dcp_to_torch")
GROWTH = (
    ("zero", 4, 1),
    ("zero", 256, 1),
    ("zero", 16, 10),
    ("fsdp", 4, 1),
    ("fsdp", 64, 1),
    ("distributed", 64, 1),
)


def workload(folder: Path, kind: str, ranks: int, scale: int) -> Path:
    path = folder / f"{kind}-{ranks}-ranks-x{scale}"
    if not path.exists():
        subprocess.run(list(map(str, script("trainer_workloads", kind, ranks, scale, path))), check=True)
    return path


def show(title: str, timing: Timing, base: Timing | None = None) -> None:
    ratio = f"  {timing.seconds / base.seconds:5.2f}x our time" if base else ""
    print(f"{title:46}{timing.seconds:7.2f} s {timing.peak_mib:6.0f} MiB{ratio}", flush=True)


def compare(title: str, source: Path, peers: dict[str, Command], folder: Path, runs: int) -> None:
    out, result = folder / "out", folder / "result.safetensors"
    time_once(ours("convert", source, result, "--force"))
    commands = {
        "tensorferry": ours("convert", source, out / "model.safetensors"),
        "cp of the result": ["cp", "--reflink=never", result, out / "copy"],
        **peers,
    }
    timings = interleave(commands, source, out, runs)
    remove(result)
    for name, timing in timings.items():
        show(f"{title}: {name}", timing, None if name == "tensorferry" else timings["tensorferry"])


def main() -> None:
    parser = command_line(__doc__, runs=3)
    parser.add_argument("--zero", type=Path, help="a ZeRO checkpoint to time, in place of a generated one")
    parser.add_argument(
        "--deepspeed", type=Path, help="the folder that DeepSpeed is installed in, to time its script"
    )
    options = parser.parse_args()
    folder, out = options.folder, options.folder / "out"

    zero, peers = options.zero or workload(folder, "zero", 4, 1), {}
    if options.deepspeed:
        environment = ["env", "DS_ACCELERATOR=cpu", f"PYTHONPATH={options.deepspeed}"]
        original = options.deepspeed / "deepspeed/utils/zero_to_fp32.py"
        peers["zero_to_fp32.py"] = [
            *environment,
            sys.executable,
            "-P",
            original,
            zero,
            out,
            "--safe_serialization",
        ]
    compare("ZeRO-3", zero, peers, folder, options.runs)
    source = workload(folder, "distributed", 4, 1)
    compare(
        "distributed",
        source,
        {"dcp_to_torch_save": [*DCP_TO_TORCH, source, out / "model.pt"]},
        folder,
        options.runs,
    )

    for kind, ranks, scale in GROWTH:
        source = workload(folder, kind, ranks, scale)
        timing = time_once(
            ours("convert", source, f"{out}/", "--dtype", "bfloat16", "--max-shard-size", "5GB")
        )
        remove(out)
        show(f"{kind}, {ranks} ranks, {250 * scale}M, to bfloat16", timing)


if __name__ == "__main__":
    main()
