"""Draws docs/speed.svg from the results that run.py left: chart.py [FOLDER]."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from run import JOBS


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/benchmarks")
    results = [json.loads((folder / f"{name}.result.json").read_text()) for name in JOBS if name != "tdnnf"]
    rows = sorted(
        (result["peer"]["seconds"] / result["ours"]["seconds"], result["title"], result["peer_name"])
        for result in results
    )

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tensorferry", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    bars = axes.barh([title for _, title, _ in rows], [ratio for ratio, _, _ in rows], color="#2a6fb0")
    axes.bar_label(bars, [f"{ratio:.1f}x {peer}" for ratio, _, peer in rows], padding=4)
    axes.set_xlim(0, rows[-1][0] * 1.3)
    axes.set_xlabel("times as fast as the peer (whole processes)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
