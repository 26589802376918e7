"""Kaldi's tables of 200,000 utterances, beside Kaldi's own programs and kaldiio."""

from __future__ import annotations

import random
import struct
import sys
from pathlib import Path

from harness import Command, command_line, interleave, kaldi, ours

UTTERANCES = 200_000
LAST_KEY = f"utt{UTTERANCES - 1:06}"


def make_inputs(folder: Path) -> None:
    """Features of 10 to 39 frames with their script, and alignments that are ten times as long."""
    rng = random.Random(0)
    frames = struct.pack("<1600f", *(rng.gauss(0, 1) for _ in range(1600)))
    labels = b"".join(struct.pack("<Bi", 4, rng.randrange(1, 5000)) for _ in range(400))
    with (
        (folder / "feats.ark").open("wb") as features,
        (folder / "ali.ark").open("wb") as alignments,
        (folder / "partial.scp").open("w") as script,
    ):
        for number in range(UTTERANCES):
            key, length = f"utt{number:06} ", rng.randrange(10, 40)
            script.write(f"{key}{features.name}:{features.tell() + len(key)}\n")
            features.write(
                key.encode() + b"\0BFM " + struct.pack("<BiBi", 4, length, 4, 40) + frames[: 160 * length]
            )
            alignments.write(
                key.encode() + b"\0B" + struct.pack("<Bi", 4, 10 * length) + labels[: 50 * length]
            )
    (folder / "partial.scp").rename(folder / "feats.scp")


def convert(source: str, target: str) -> Command:
    return [*ours("convert", source, target)[:-1], "--quiet"]  # --json would list every utterance


def python(module: str, statement: str) -> Command:
    return [sys.executable, "-c", f"import {module}\n{statement}"]


def main() -> None:
    options = command_line(__doc__, ("features", "alignments", "iterate", "lookup")).parse_args()
    folder = options.folder / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "feats.scp").exists():
        make_inputs(folder)

    script, alignments, target = f"scp:{folder}/feats.scp", f"ark:{folder}/ali.ark", f"ark:{folder}/out/o.ark"
    # The file to keep in the cache, our command, and the peer with its command.
    jobs: dict[str, tuple[str, Command, str, Command]] = {
        "features": (
            "feats.ark",
            convert(script, target),
            "copy-feats",
            [kaldi("copy-feats"), script, target],
        ),
        "alignments": (
            "ali.ark",
            convert(alignments, target),
            "copy-int-vector",
            [kaldi("copy-int-vector"), alignments, target],
        ),
        "iterate": (
            "feats.ark",
            python("tensorferry", f"for _ in tensorferry.iterate({script!r}): pass"),
            "kaldiio",
            python("kaldiio", f"for _ in kaldiio.ReadHelper({script!r}): pass"),
        ),
        "lookup": (
            "feats.scp",
            python("tensorferry", f"tensorferry.open({script!r})[{LAST_KEY!r}].numpy()"),
            "kaldiio",
            python("kaldiio", f"kaldiio.load_scp({script[4:]!r})[{LAST_KEY!r}]"),
        ),
    }
    for name in options.jobs:
        source, command, peer_name, peer_command = jobs[name]
        commands = {"ours": command, "peer": peer_command}
        mine, peer = interleave(commands, folder / source, folder / "out", options.runs).values()
        print(
            f"{name:12}{mine.seconds:6.2f} s {mine.peak_mib:4.0f} MiB | {peer_name} {peer.seconds:.2f} s "
            f"{peer.peak_mib:.0f} MiB: {peer.seconds / mine.seconds:.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
