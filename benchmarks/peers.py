"""What people run today, written as well as those tools allow: peers.py NAME SOURCE [TARGET]."""

from __future__ import annotations

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch


def to_safetensors(source: str, target: str) -> None:
    safetensors.torch.save_file(torch.load(source, mmap=True), target)


def to_bfloat16(source: str, target: str) -> None:
    state = torch.load(source, mmap=True)
    safetensors.torch.save_file({name: tensor.to(torch.bfloat16) for name, tensor in state.items()}, target)


def to_torch(source: str, target: str) -> None:
    torch.save(safetensors.torch.load_file(source), target)


def inspect(source: str) -> None:
    for name, tensor in torch.load(source, mmap=True).items():
        print(name, tensor.dtype, tensor.shape)


def from_torch7(source: str, target: str) -> None:
    import torchfile

    torch.save(
        {name.decode(): torch.from_numpy(array) for name, array in torchfile.load(source).items()}, target
    )


def from_pdparams(source: str, target: str) -> None:
    with open(source, "rb") as file:
        state = pickle.load(file)
    torch.save(
        {name: torch.from_numpy(value) for name, value in state.items() if isinstance(value, np.ndarray)},
        target,
    )


def from_fluid(source: str, target: str) -> None:
    state = {}
    for file in Path(source, "params").iterdir():
        with file.open("rb") as opened:
            head = opened.read(64)
        shape, shift = [], 0
        for byte in head[22 : 20 + head[16]]:  # after the dtype, a tag and a varint for each dimension
            if shift == 0:
                shape.append(0)
                shift = 1
            else:
                shape[-1] += (byte & 127) * shift
                shift = shift * 128 if byte & 128 else 0
        tensor = torch.from_numpy(np.memmap(file, np.float32, "c", 20 + head[16], tuple(shape)))
        state[file.name] = tensor.t().contiguous() if file.name.endswith(".w_0") else tensor
    safetensors.torch.save_file(state, target)


if __name__ == "__main__":
    start = time.perf_counter()
    globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"seconds": time.perf_counter() - start}))
