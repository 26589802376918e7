"""How time and memory grow with the input, under a cap on memory, and from a cold cache."""

from __future__ import annotations

import argparse
from pathlib import Path

from harness import Timing, evict, interleave, ours, workload

TENFOLD = {
    "state dict": ("512m.pt", "5g.pt"),
    "one matrix, transposed": ("matrix-400m.npy", "matrix-4g.npy"),
    "small tensors": ("10k.pt", "100k.pt"),
}


def show(title: str, timing: Timing) -> None:
    print(f"{title:52}{timing.seconds:7.2f} s {timing.peak_mib:5.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", type=Path, default=Path("build/benchmarks"), help="for inputs and outputs (18 GB)"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    out = options.folder / "out"

    def convert(source: Path) -> list[object]:
        return list(ours("convert", source, out / "out.safetensors"))

    for title, names in TENFOLD.items():
        for source in (workload(name, options.folder) for name in names):
            timings = interleave({"ours": convert(source)}, source, out, options.rounds)
            show(f"{title}: {source.name}", timings["ours"])
            evict(source)

    source = workload("2g.pt", options.folder)
    capped = {
        "no cap": convert(source),
        "address space capped at 512 MiB": ["prlimit", f"--as={512 << 20}", *convert(source)],
    }
    for name, timing in interleave(capped, source, out, options.rounds).items():
        show(f"2g.pt, {name}", timing)

    cold = {mode: ["env", f"TENSORFERRY_IO={mode}", *convert(source)] for mode in ("mmap", "read")}
    cold["cp"] = ["cp", "--reflink=never", source, out / "copy"]
    for name, timing in interleave(cold, source, out, options.rounds, cold=True).items():
        show(f"2g.pt from a cold cache, {name}", timing)


if __name__ == "__main__":
    main()
