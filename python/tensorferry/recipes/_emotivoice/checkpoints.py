"""Growing the speaker embedding, and what the optimizer holds for it."""

from __future__ import annotations

import random
from collections.abc import Mapping
from statistics import NormalDist

import numpy

import tensorferry as tf
from tensorferry.errors import InputError, near_miss
from tensorferry.tree import transform

EMBEDDING = "generator.am.spk_tokenizer.weight"

_OPTIMIZERS = ("optim_g", "optim_d")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_AMSGRAD_MOMENT = "max_exp_avg_sq"


def find_embedding(generator: tf.Checkpoint, speakers: int, base_list: str) -> tf.Tensor:
    if EMBEDDING not in generator or generator[EMBEDDING].ndim != 2 or not generator[EMBEDDING].size:
        hint = near_miss(EMBEDDING, (name for name in generator if name != EMBEDDING))
        raise InputError(f"it has no matrix {EMBEDDING!r}{hint}; --generator takes a g_XXXXXXXX file")
    rows = generator[EMBEDDING].shape[0]
    if rows != speakers:
        raise InputError(
            f"its embedding has {rows} rows, but {base_list} has {speakers} speakers; "
            "pass the list that it was trained with as --base-speakers"
        )
    return generator[EMBEDDING]


def random_rows(embedding: tf.Tensor, names: list[str], seed: int) -> tf.Tensor:
    """Standard normal, as the model starts this table. A row depends on the seed and the name alone."""
    width, normal = embedding.shape[1], NormalDist()
    # Python promises the same stream from `random()` in every release; NumPy's generators do not.
    streams = [random.Random(f"{seed} {name}") for name in names]
    values = [normal.inv_cdf(stream.random() or 0.5) for stream in streams for _ in range(width)]
    return tf.Tensor.from_array(numpy.array(values, "float32").reshape(len(names), width))


def mean_rows(embedding: tf.Tensor, count: int) -> tf.Tensor:
    mean = embedding.cast("float64").numpy().mean(axis=0)
    return tf.Tensor.from_array(numpy.tile(mean, (count, 1)))


def copied_rows(embedding: tf.Tensor, row: int, count: int) -> tf.Tensor:
    return tf.concat([embedding[row : row + 1]] * count) if count else embedding[:0]


def with_rows(checkpoint: tf.Checkpoint, additions: Mapping[str, tf.Tensor]) -> tf.Checkpoint:
    additions = {name: rows for name, rows in additions.items() if rows.size}

    def grown(name: str, tensor: tf.Tensor) -> tf.Tensor:
        return tf.concat([tensor, additions[name].cast(tensor.dtype)]) if name in additions else tensor

    origins = {name: ((name,), f"grow by {rows.shape[0]} rows") for name, rows in additions.items()}
    return checkpoint.replace(tree=transform(checkpoint.tree, grown), origins=origins)


def with_grown_moments(state: tf.Checkpoint, generator: tf.Checkpoint, count: int) -> tf.Checkpoint:
    """Adam knows a parameter only by its position, which is the embedding's among the generator's tensors."""
    position = [name for name in generator if name.startswith("generator.")].index(EMBEDDING)
    prefix, shape = f"optim_g.state.{position}.", generator[EMBEDDING].shape
    names = [prefix + moment for moment in _MOMENTS]
    names += [prefix + _AMSGRAD_MOMENT] if prefix + _AMSGRAD_MOMENT in state else []
    for name in names:
        if name not in state or state[name].shape != shape:
            found = f"is {list(state[name].shape)}" if name in state else "is missing"
            raise InputError(
                f"{name!r} {found}, but should be {list(shape)} like the embedding; "
                "--optimizer grow needs the do_ file that was saved with this generator"
            )
    return with_rows(state, dict.fromkeys(names, tf.Tensor.full((count, shape[1]), 0)))


def without_optimizers(state: tf.Checkpoint) -> tf.Checkpoint:
    stripped = state.replace(tree={key: value for key, value in state.tree.items() if key not in _OPTIMIZERS})
    stripped.dropped.update({name: "optimizer state" for name in state if name not in stripped})
    return stripped
