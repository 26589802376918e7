"""A Flax file, written without Flax."""

import numpy as np

from support import wire


def write(folder):
    kernel = np.random.default_rng(0).normal(size=(30, 20)).astype("f4")
    path = folder / "state.msgpack"
    path.write_bytes(wire.msgpack({"params": {"Dense_0": {"kernel": kernel, "bias": kernel[0]}}, "step": 7}))
    return path
