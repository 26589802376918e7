"""A TDNN-F of real size, to time `to_module` beside nnet3-compute.

`prepare` makes the model and the features. `python tdnnf.py MODEL FEATS_ARK OUT_FOLDER` runs the module on
OMP_NUM_THREADS threads, and prints the seconds that it took to load, compute and write, without the imports.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tensorferry as tf

FEATURES, WIDTH, BOTTLENECK, OUTPUTS = 40, 1536, 160, 6024
STRIDES = [1, 1, 1, 0, *[3] * 12]  # of the 16 factored layers that follow the first one
UTTERANCES, FRAMES = 30, 1000


def prepare(folder: Path, kaldi_bin: Path) -> tuple[Path, Path]:
    """The model and the archive of features."""
    folder.mkdir(parents=True, exist_ok=True)
    config, untrained, model, feats = (
        folder / name for name in ("tdnnf.config", "tdnnf.0.raw", "tdnnf.raw", "tdnnf.feats.ark")
    )
    config.write_text(_config())
    subprocess.run([kaldi_bin / "nnet3-init", config, untrained], check=True, capture_output=True)
    random = np.random.default_rng(0)
    tf.save(_with_statistics(tf.open(untrained), random), model, to="kaldi", force=True)
    untrained.unlink()
    utterances = {
        f"utt{i:02}": random.standard_normal((FRAMES, FEATURES), np.float32) for i in range(UTTERANCES)
    }
    tf.save(utterances, feats, force=True)
    return model, feats


def _layer(name: str, kind: str, source: str, options: str) -> str:
    return (
        f"component name={name} type={kind}Component {options}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def _affine(name: str, source: str, inputs: int, outputs: int) -> str:
    return _layer(name, "NaturalGradientAffine", source, f"input-dim={inputs} output-dim={outputs}")


def _activation(name: str) -> str:
    relu = _layer(f"{name}.relu", "RectifiedLinear", f"{name}.affine", f"dim={WIDTH}")
    return relu + _layer(f"{name}.batchnorm", "BatchNorm", f"{name}.relu", f"dim={WIDTH}")


def _config() -> str:
    text = f"input-node name=input dim={FEATURES}\n"
    text += _affine("tdnn1.affine", "Append(Offset(input, -1), input, Offset(input, 1))", 3 * FEATURES, WIDTH)
    text += _activation("tdnn1")
    below = "tdnn1.batchnorm"
    for number, stride in enumerate(STRIDES, 2):
        name = f"tdnnf{number}"
        back, ahead = (f"-{stride},0", f"0,{stride}") if stride else ("0", "0")
        down = f"input-dim={WIDTH} output-dim={BOTTLENECK} time-offsets={back} use-bias=false"
        up = f"input-dim={BOTTLENECK} output-dim={WIDTH} time-offsets={ahead}"
        text += _layer(f"{name}.linear", "Tdnn", below, down)
        text += _layer(f"{name}.affine", "Tdnn", f"{name}.linear", up) + _activation(name)
        text += _layer(f"{name}.dropout", "GeneralDropout", f"{name}.batchnorm", f"dim={WIDTH}")
        text += _layer(f"{name}.noop", "NoOp", f"Sum(Scale(0.66, {below}), {name}.dropout)", f"dim={WIDTH}")
        below = f"{name}.noop"
    text += _layer("prefinal", "Linear", below, f"input-dim={WIDTH} output-dim=256")
    return (
        text
        + _affine("output.affine", "prefinal", 256, OUTPUTS)
        + "output-node name=output input=output.affine\n"
    )


def _with_statistics(model: tf.Checkpoint, random: np.random.Generator) -> tf.Checkpoint:
    """Kaldi would make up new ones on each run. These keep the activations near 1 from layer to layer."""
    tensors: dict[str, object] = dict(model)
    for component in model.network["components"]:
        if component["type"] == "BatchNormComponent":
            items, name = component["items"], component["name"]
            items[items.index("<Count>") + 1] = ["d", 1000.0]
            tensors[f"{name}.stats_mean"] = random.uniform(0.4, 0.8, WIDTH).astype(np.float32)
            tensors[f"{name}.stats_var"] = random.uniform(1, 2, WIDTH).astype(np.float32)
    return tf.Checkpoint(tensors, network=model.network)


def main(model: str, feats: str, folder: str) -> None:
    import torch  # It takes its thread count from OMP_NUM_THREADS.

    started = time.perf_counter()
    module = tf.to_module(model)
    with torch.inference_mode():
        for key, frames in tf.open(feats).items():  # Like Kaldi, write each result at once and keep none.
            tf.save(
                {key: module(frames.torch())}, Path(folder, f"{key}.ark"), threads=torch.get_num_threads()
            )
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
