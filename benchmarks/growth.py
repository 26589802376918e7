"""How time and memory grow with the input, and under a cap on memory."""

from __future__ import annotations

from pathlib import Path

from harness import Timing, command_line, evict, interleave, ours, workload

TENFOLD = {
    "state dict": ("512m.pt", "5g.pt"),
    "one matrix, transposed": ("matrix-400m.npy", "matrix-4g.npy"),
    "small tensors": ("10k.pt", "100k.pt"),
}


def show(title: str, timing: Timing) -> None:
    print(f"{title:52}{timing.seconds:7.2f} s {timing.peak_mib:5.0f} MiB", flush=True)


def main() -> None:
    options = command_line(__doc__, runs=3).parse_args()
    out = options.folder / "out"

    def convert(source: Path) -> list[object]:
        return list(ours("convert", source, out / "out.safetensors"))

    for title, names in TENFOLD.items():
        for source in (workload(name, options.folder) for name in names):
            timings = interleave({"ours": convert(source)}, source, out, options.runs)
            show(f"{title}: {source.name}", timings["ours"])
            evict(source)

    source = workload("2g.pt", options.folder)
    capped = {
        "no cap": convert(source),
        "address space capped at 512 MiB": ["prlimit", f"--as={512 << 20}", *convert(source)],
    }
    for name, timing in interleave(capped, source, out, options.runs).items():
        show(f"2g.pt, {name}", timing)


if __name__ == "__main__":
    main()
