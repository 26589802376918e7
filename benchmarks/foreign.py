"""TensorFlow, Keras, ONNX and Flax to safetensors, beside each library's own reader and `save_file`.

    python benchmarks/foreign.py --peers PYTHON

PYTHON has tensorflow, onnx, flax and safetensors. It writes the four inputs, of 1 GB each, on the first run.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from harness import command_line, interleave, ours

_LAYERS, _WIDTH = 60, 2048
_SOURCES = {"tensorflow": "tensorflow", "keras": "model.keras", "onnx": "model.onnx", "flax": "model.msgpack"}


def make(kind: str, path: str) -> None:
    import numpy as np

    rng = np.random.default_rng(0)
    shapes = {"kernel": (_WIDTH, _WIDTH), "bias": (_WIDTH,)}
    layers = {
        f"fc{n}": {key: rng.random(shape, "f4") for key, shape in shapes.items()} for n in range(_LAYERS)
    }
    flat = {f"{layer}.{key}": array for layer, arrays in layers.items() for key, array in arrays.items()}
    if kind == "tensorflow":
        import tensorflow as tf

        tf.raw_ops.SaveV2(
            prefix=f"{path}/model",
            tensor_names=list(flat),
            shape_and_slices=[""] * len(flat),
            tensors=list(flat.values()),
        )
    elif kind == "keras":
        import keras

        dense = [keras.layers.Dense(_WIDTH, kernel_initializer="zeros") for _ in layers]
        model = keras.Sequential([keras.Input([_WIDTH]), *dense])
        model.set_weights(list(flat.values()))
        model.save(path)
    elif kind == "onnx":
        import onnx

        tensors = [onnx.numpy_helper.from_array(array, name) for name, array in flat.items()]
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "model", [], [], tensors)), path)
    else:
        import flax

        Path(path).write_bytes(flax.serialization.msgpack_serialize(layers))


def convert(kind: str, path: str, target: str) -> None:
    from safetensors.numpy import save_file

    if kind == "tensorflow":
        import tensorflow as tf

        reader = tf.train.load_checkpoint(f"{path}/model")
        tensors = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    elif kind == "keras":
        import keras

        tensors = {weight.path: weight.numpy() for weight in keras.saving.load_model(path).weights}
    elif kind == "h5py":
        import zipfile

        import h5py

        with h5py.File(zipfile.ZipFile(path).open("model.weights.h5")) as file:
            tensors = {
                f"{n}.{k}": v[...] for n, layer in file["layers"].items() for k, v in layer["vars"].items()
            }
    elif kind == "onnx":
        import onnx

        tensors = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    else:
        import flax

        tree = flax.serialization.msgpack_restore(Path(path).read_bytes())
        tensors = flax.traverse_util.flatten_dict(tree, sep=".")
    save_file(tensors, target)


def main() -> None:
    parser = command_line(__doc__, _SOURCES, runs=3)
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    options = parser.parse_args()
    scratch, peer = options.folder / "out", [options.peers, __file__]
    target = scratch / "model.safetensors"

    print(
        "| Source | tensorferry | Peak memory | Peer | Its time | Its memory | Speed-up |\n"
        + "|---" * 7
        + "|"
    )
    for kind in options.jobs:
        source = options.folder / _SOURCES[kind]
        if not source.exists():
            subprocess.run([*peer, "make", kind, source], check=True)
        readers = [kind, "h5py"] if kind == "keras" else [kind]
        commands = {name: [*peer, "convert", name, source, target] for name in readers}
        timings = interleave(
            {"ours": ours("convert", source, target), **commands}, source, scratch, options.runs
        )
        own = timings.pop("ours")
        for name, other in timings.items():
            print(
                f"| {kind} | {own.seconds:.2f} s | {own.peak_mib:.0f} MiB | {name} | {other.seconds:.2f} s "
                f"| {other.peak_mib:.0f} MiB | {other.seconds / own.seconds:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    step = {"make": make, "convert": convert}.get("".join(sys.argv[1:2]))
    step(*sys.argv[2:]) if step else main()
