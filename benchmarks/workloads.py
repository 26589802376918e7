"""Generates the benchmarks' inputs, with the real tools where there are any: workloads.py NAME FOLDER."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import MEMORY, kaldi, workload
from numpy.typing import NDArray

import tensorferry as tf

RANDOM = np.random.default_rng(0)


def weights(*shape: int) -> NDArray[np.float32]:
    return RANDOM.standard_normal(shape, dtype=np.float32) * np.float32(0.05)


def state_dict(path: Path, count: int, shape: tuple[int, ...] = (4096, 4096)) -> None:
    import torch

    block = torch.from_numpy(weights(*shape))
    torch.save({f"layers.{i}.weight": block + i / 1024 for i in range(count)}, path)


def safetensors_twin(path: Path) -> None:
    import safetensors.torch
    import torch

    safetensors.torch.save_file(torch.load(workload("2g.pt", path.parent), mmap=True), path)


def larger_than_memory(path: Path) -> None:
    block = tf.Tensor.from_array(weights(4096, 4096))
    count = int(1.1 * MEMORY / block.nbytes)
    tf.save({f"layers.{i}.weight": block.add(i / 1024) for i in range(count)}, path, max_shard_size="5GB")


def nnet1(path: Path) -> None:
    sizes = "<InputDim> 2048 <OutputDim> 2048"
    layer = f"<AffineTransform> {sizes} <ParamStddev> 0.1\n<Sigmoid> {sizes}\n"
    prototype = f"<NnetProto>\n{layer * 12}</NnetProto>\n"
    subprocess.run(
        [kaldi("nnet-initialize"), "-", path], input=prototype.encode(), check=True, capture_output=True
    )


def nnet1_text(path: Path) -> None:
    source = workload("nnet1.bin", path.parent)
    subprocess.run([kaldi("nnet-copy"), "--binary=false", source, path], check=True, capture_output=True)


def nnet3_text(path: Path) -> None:
    lines = ["input-node name=n0 dim=2048"]
    for i in range(1, 21):
        lines.append(
            f"component name=n{i} type=NaturalGradientAffineComponent input-dim=2048 output-dim=2048"
        )
        lines.append(f"component-node name=n{i} component=n{i} input=n{i - 1}")
    config = "\n".join([*lines, "output-node name=output input=n20", ""])
    subprocess.run(
        [kaldi("nnet3-init"), "--binary=false", "-", path],
        input=config.encode(),
        check=True,
        capture_output=True,
    )


def gigabyte() -> dict[str, NDArray[np.float32]]:
    return {f"layer{i}": weights(2048, 2048) for i in range(60)}


def pdparams(path: Path) -> None:
    arrays = gigabyte()
    with path.open("wb") as file:
        pickle.dump(
            {**arrays, "StructuredToParameterName@@": {name: name for name in arrays}}, file, protocol=4
        )


def ernie_fluid(path: Path) -> None:
    hidden, layers, vocabulary = 1024, 24, 30522
    shapes = {
        "word_embedding": (vocabulary, hidden),
        "pos_embedding": (512, hidden),
        "sent_embedding": (4, hidden),
    }
    linears, norms = {"pooled_fc": (hidden, hidden)}, ["pre_encoder_layer_norm"]
    for stem in (f"encoder_layer_{n}_" for n in range(layers)):
        linears |= {
            f"{stem}multi_head_att_{part}_fc": (hidden, hidden)
            for part in ("query", "key", "value", "output")
        }
        linears |= {f"{stem}ffn_fc_0": (hidden, 4 * hidden), f"{stem}ffn_fc_1": (4 * hidden, hidden)}
        norms += [f"{stem}post_att_layer_norm", f"{stem}post_ffn_layer_norm"]
    shapes |= {f"{name}.w_0": shape for name, shape in linears.items()}
    shapes |= {f"{name}.b_0": shape[1:] for name, shape in linears.items()}
    shapes |= {f"{name}_{part}": (hidden,) for name in norms for part in ("scale", "bias")}

    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    (path / "params").mkdir(parents=True)
    for name, shape in shapes.items():
        description = b"\x08\x05" + b"".join(b"\x10" + varint(size) for size in shape)
        header = bytes(16) + len(description).to_bytes(4, "little") + description
        (path / "params" / name).write_bytes(header + weights(*shape).tobytes())
    config = {
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": 16,
        "hidden_act": "gelu",
    }
    config |= {"vocab_size": vocabulary, "max_position_embeddings": 512, "sent_type_vocab_size": 4}
    (path / "ernie_config.json").write_text(json.dumps(config))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"t{i}" for i in range(vocabulary - 5))]
    (path / "vocab.txt").write_text("\n".join(tokens) + "\n")


def column_major(path: Path, side: int) -> None:
    """A .npy in Fortran order, so that converting it is one transpose."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": True, "shape": (side, side)}
        )
        block = weights(side // 16, side)
        for i in range(16):
            file.write((block + i).data)


def tdnnf_model(path: Path) -> None:
    import tdnnf

    path.mkdir()
    for made, name in zip(
        tdnnf.prepare(path, Path(kaldi("nnet3-init")).parent), ("model", "feats"), strict=True
    ):
        made.rename(path / name)


WORKLOADS: dict[str, Callable[[Path], object]] = {
    "nnet1.bin": nnet1,
    "nnet1.txt": nnet1_text,
    "nnet3.txt": nnet3_text,
    "2g.pt": lambda path: state_dict(path, 32),
    "2g.safetensors": safetensors_twin,
    "huge": larger_than_memory,
    "1g.t7": lambda path: tf.save(gigabyte(), path),
    "1g.pdparams": pdparams,
    "ernie": ernie_fluid,
    "tdnnf": tdnnf_model,
    "512m.pt": lambda path: state_dict(path, 8),
    "5g.pt": lambda path: state_dict(path, 80),
    "matrix-400m.npy": lambda path: column_major(path, 10_000),
    "matrix-4g.npy": lambda path: column_major(path, 31_616),
    "10k.pt": lambda path: state_dict(path, 10_000, (16, 16)),
    "100k.pt": lambda path: state_dict(path, 100_000, (16, 16)),
}

if __name__ == "__main__":
    WORKLOADS[sys.argv[1]](Path(sys.argv[2]) / sys.argv[1])
