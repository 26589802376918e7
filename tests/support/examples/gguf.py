"""A GGUF file, written without llama.cpp."""

import numpy as np

from support import gguf


def write(folder):
    tensors = {"norm.weight": np.ones(256, "f4"), "up.weight": gguf.Blocks("Q4_K", (32, 256))}
    return gguf.write(folder / "model.gguf", tensors, {"general.architecture": "llama"})
