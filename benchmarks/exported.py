"""An exported TDNN-F in onnxruntime, beside nnet3-compute, on utterances of varied length and equal threads.

Both are timed as whole processes that load the model, read a table of features and write a table of scores,
at a third of the frame rate. nnet3-compute runs with its default chunks of 50 frames, and with each
utterance in one chunk.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from harness import command_line, interleave, kaldi, script, time_once, workload

_LENGTHS = (310, 1270, 540, 180, 890, 1630, 420, 730, 260, 1090, 610, 370)
_CHUNKS = (50, 2000)
_TOLERANCE = "1e-3"
_COMMAND = (sys.executable, "-m", "tensorferry")


def make_features(path: str) -> None:
    import numpy as np
    from tdnnf import FEATURES

    import tensorferry as tf

    random = np.random.default_rng(0)
    tf.save(
        {
            f"utt{n:02}": random.standard_normal((n_frames, FEATURES), "f4")
            for n, n_frames in enumerate(_LENGTHS)
        },
        path,
    )


def score(model: str, feats: str, scores: str, threads: str) -> None:
    import onnxruntime

    import tensorferry as tf

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options)
    with tf.TableWriter(f"ark:{scores}") as table:
        for key, frames in tf.iterate(f"ark:{feats}"):
            table[key] = session.run(None, {"feats": frames[None]})[0][0]


def main() -> None:
    parser = command_line(__doc__, runs=3)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    model = workload("tdnnf", options.folder) / "model"
    exported, feats, scratch = (options.folder / name for name in ("tdnnf.onnx", "varied.ark", "out"))
    if not exported.exists():
        time_once([*_COMMAND, "onnx", model, exported, "--frame-subsampling", 3])
    if not feats.exists():
        subprocess.run(list(map(str, script("exported", "make", feats))), check=True)

    def in_onnxruntime(scores: Path) -> list[object]:
        return list(script("exported", "score", exported, feats, scores, options.threads))

    def in_kaldi(scores: Path, chunk: int) -> list[object]:
        threads = [f"{library}_NUM_THREADS={options.threads}" for library in ("OMP", "OPENBLAS", "MKL")]
        flags = "--frame-subsampling-factor=3", f"--frames-per-chunk={chunk}"
        return ["env", *threads, kaldi("nnet3-compute"), *flags, model, f"ark:{feats}", f"ark:{scores}"]

    commands = {"onnxruntime": in_onnxruntime(scratch / "scores.ark")}
    commands |= {
        f"nnet3-compute, chunks of {chunk}": in_kaldi(scratch / "scores.ark", chunk) for chunk in _CHUNKS
    }
    timings = interleave(commands, feats, scratch, options.runs)
    print(f"{sum(_LENGTHS)} frames in {len(_LENGTHS)} utterances, {options.threads} thread(s)")
    for name, timing in timings.items():
        ratio = timing.seconds / timings["onnxruntime"].seconds
        print(f"{name:32} {timing.seconds:6.2f} s {timing.peak_mib:6.0f} MiB {ratio:5.2f}x")

    scratch.mkdir()
    time_once(in_onnxruntime(scratch / "ours.ark"))
    time_once(in_kaldi(scratch / "kaldi.ark", _CHUNKS[-1]))
    time_once([*_COMMAND, "diff", scratch / "ours.ark", scratch / "kaldi.ark", "--atol", _TOLERANCE])
    print(f"The scores agree within {_TOLERANCE}.")


if __name__ == "__main__":
    if sys.argv[1:2] in (["make"], ["score"]):
        {"make": make_features, "score": score}[sys.argv[1]](*sys.argv[2:])
    else:
        main()
