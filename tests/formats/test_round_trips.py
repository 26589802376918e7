"""Random trees, dtypes, strides and empty tensors through every writer and reader."""

import math
import random

import pytest
import torch

import tensorferry as tf
from support import fingerprints

COMMON = "uint8 int8 int16 int32 int64 float16 float32 float64"
WIDE = f"{COMMON} bool uint16 uint32 uint64 complex64"
FORMATS = {  # dtypes, ranks, whether it keeps the tree
    "torch": (f"{WIDE} complex128 bfloat16 float8_e4m3fn float8_e5m2", range(5), True),
    "safetensors": (f"{WIDE} bfloat16 float8_e4m3fn float8_e8m0fnu", range(5), True),
    "pickle": (f"{WIDE} complex128", range(5), True),
    "npz": (f"{WIDE} complex128", range(5), False),
    "paddle": (f"{COMMON} bool bfloat16 complex64", range(5), False),
    "t7": (COMMON, range(1, 5), False),
    "ark": ("float32 float64", range(1, 3), False),
    "ark-text": ("float32", range(1, 3), False),
}


def random_tensor(rng, dtypes, ranks, smallest=0):
    dtype = getattr(torch, rng.choice(dtypes.split()))
    shape = [rng.choice([smallest, 1, 2, 3, 5, 5, 7, 7]) for _ in range(rng.choice(ranks))]
    values = torch.tensor([rng.uniform(0, 100) for _ in range(math.prod(shape) * 2)]).to(dtype)
    tensor = values[::2].reshape(shape) if rng.random() < 0.5 else values[: math.prod(shape)].reshape(shape)
    return tensor.permute(rng.sample(range(len(shape)), len(shape)))


def random_tree(rng, leaf, depth=0):
    kind = (
        "dict"
        if depth == 0
        else rng.choice(["tensor"] * (2 + 2 * depth) + ["dict", "list", "tuple", "plain"])
    )
    if kind == "tensor":
        return leaf()
    if kind == "plain":
        return rng.choice([None, True, -3, 2**70, 0.1, "né", b"\0\xff", 1j, {1, 2}])
    items = [random_tree(rng, leaf, depth + 1) for _ in range(rng.randint(depth == 0, 4))]
    keys = rng.sample(["a", "b.c", "权重", 7, -1, (1, "x"), None], len(items))
    return (
        dict(zip(keys, items, strict=True)) if kind == "dict" else items if kind == "list" else tuple(items)
    )


def outline(node):
    if isinstance(node, dict):
        return {key: outline(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(map(outline, node))
    return (node.dtype, node.shape, node.sha256()) if isinstance(node, tf.Tensor) else node


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("to", FORMATS)
def test_round_trip(to, seed, tmp_path):
    rng = random.Random(seed)
    dtypes, ranks, keeps_tree = FORMATS[to]
    if keeps_tree:
        original = tf.Checkpoint(random_tree(rng, lambda: random_tensor(rng, dtypes, ranks)))
    else:
        original = tf.Checkpoint(
            {f"layer{i}.w": random_tensor(rng, dtypes, ranks) for i in range(rng.randint(1, 5))}
        )
    tf.save(original, tmp_path / "file", to=to, verify=True)
    back = tf.open(tmp_path / "file")
    if keeps_tree:
        assert outline(back.tree) == outline(original.tree)
    elif to in ("t7", "ark-text"):  # Neither records the shape of an empty tensor.
        assert fingerprints({n: t for n, t in back.items() if t.size}) == fingerprints(
            {n: t for n, t in original.items() if t.size}
        )
    else:
        assert fingerprints(back) == fingerprints(original)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("to", ["npy", "kaldi", "kaldi-text"])
def test_single_tensors(to, seed, tmp_path):
    original = tf.Checkpoint(random_tensor(random.Random(seed), "float32", (1, 2), smallest=1))
    tf.save(original, tmp_path / "file", to=to)
    assert fingerprints(tf.open(tmp_path / "file")) == fingerprints(original)
