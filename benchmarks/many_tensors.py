"""Checkpoints whose cost is per item: 100,000 and 250,000 small tensors, and a list of two million floats."""

from __future__ import annotations

import subprocess
import sys

from harness import Command, command_line, interleave, ours, time_once

# Each saves its input as sys.argv[1]. The names are those of a mixture of experts.
EXPERTS = """
names = (f"model.layers.{{i // 1000}}.mlp.experts.{{i % 1000}}.up_proj.weight" for i in range({count}))
torch.save({{name: torch.randn(16, 16) for name in names}}, sys.argv[1])
"""
INPUTS = {
    "100k.pt": EXPERTS.format(count=100_000),
    "250k.pt": EXPERTS.format(count=250_000),
    "floats.pt": "torch.save({'w': torch.ones(4), 'losses': torch.rand(2_000_000).double().tolist()}, sys.argv[1])",
}
PEER = "import safetensors.torch; safetensors.torch.save_file(torch.load(sys.argv[1]), sys.argv[2])"


def with_torch(statements: str, *arguments: object) -> list[str]:
    return [
        sys.executable,
        "-c",
        f"import sys, torch\ntorch.manual_seed(0)\n{statements}",
        *map(str, arguments),
    ]


def convert(*arguments: object) -> Command:
    return [*ours("convert", *arguments, "--force")[:-1], "--quiet"]  # --json would list every tensor


def main() -> None:
    options = command_line(__doc__, runs=3).parse_args()
    folder = options.folder / "many_tensors"
    folder.mkdir(parents=True, exist_ok=True)
    for name, statements in INPUTS.items():
        if not (folder / name).exists():
            subprocess.run(with_torch(statements, folder / "partial.pt"), check=True)
            (folder / "partial.pt").rename(folder / name)

    source, target = folder / "100k.pt", folder / "out" / "model.safetensors"
    commands = {"ours": convert(source, target), "peer": with_torch(PEER, source, target)}
    mine, peer = interleave(commands, source, target.parent, options.runs).values()
    print(
        f"100,000 tensors to safetensors: {mine.seconds:.2f} s and {mine.peak_mib:.0f} MiB; "
        f"torch.load and save_file {peer.seconds:.2f} s and {peer.peak_mib:.0f} MiB; "
        f"{peer.seconds / mine.seconds:.1f}x"
    )
    for label, command in {
        "The same with --verify": convert(source, target, "--verify"),
        "And back to PyTorch": convert(target, target.with_suffix(".pt")),
        "250,000 tensors": convert(folder / "250k.pt", target),
        "250,000 tensors with --verify": convert(folder / "250k.pt", target, "--verify"),
        "One tensor beside two million floats": convert(folder / "floats.pt", target),
    }.items():
        timing = time_once(command)
        print(f"{label}: {timing.seconds:.2f} s and {timing.peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
