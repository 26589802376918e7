"""Growing the speaker embedding, and what the optimizer holds for it."""

from __future__ import annotations

import random
from collections.abc import Mapping
from statistics import NormalDist

import numpy

from tensorferry.checkpoint import Checkpoint, Part, derive, tree_of_parts
from tensorferry.checkpoint.tree import transform
from tensorferry.errors import InputError, near_miss
from tensorferry.tensors.tensor import Tensor, concat

EMBEDDING = "generator.am.spk_tokenizer.weight"

_OPTIMIZERS = ("optim_g", "optim_d")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_AMSGRAD_MOMENT = "max_exp_avg_sq"


def find_embedding(generator: Checkpoint, speakers: int, base_list: str) -> Tensor:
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


def random_rows(embedding: Tensor, names: list[str], seed: int) -> Tensor:
    """Standard normal rows, as in a new model. Each depends only on the seed and its speaker's name."""
    width, normal = embedding.shape[1], NormalDist()
    # Python promises the same stream from `random()` in every release; NumPy's generators do not.
    streams = [random.Random(f"{seed} {name}") for name in names]
    values = [normal.inv_cdf(stream.random() or 0.5) for stream in streams for _ in range(width)]
    return Tensor.from_array(numpy.array(values, "float32").reshape(len(names), width))


def mean_rows(embedding: Tensor, count: int) -> Tensor:
    mean = embedding.cast("float64").numpy().mean(axis=0)
    return Tensor.from_array(numpy.tile(mean, (count, 1)))


def copied_rows(embedding: Tensor, row: int, count: int) -> Tensor:
    return concat([embedding[row : row + 1]] * count) if count else embedding[:0]


def with_rows(checkpoint: Checkpoint, additions: Mapping[str, Tensor]) -> Checkpoint:
    additions = {name: rows for name, rows in additions.items() if rows.size}

    def grown(name: str, tensor: Tensor) -> Part:
        part, rows = Part.of(checkpoint, name), additions.get(name)
        if rows is None:
            return part
        return part.then(concat([tensor, rows.cast(tensor.dtype)]), f"grow by {rows.shape[0]} rows")

    return derive(checkpoint, transform(checkpoint.tree, grown))


def with_grown_moments(state: Checkpoint, generator: Checkpoint, count: int) -> Checkpoint:
    """The training state with `count` rows of zeros added to Adam's moments of the embedding."""
    # Adam knows a parameter only by its position among the generator's.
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
    return with_rows(state, dict.fromkeys(names, Tensor.full((count, shape[1]), 0)))


def without_optimizers(state: Checkpoint) -> Checkpoint:
    rest = {key: value for key, value in tree_of_parts(state).items() if key not in _OPTIMIZERS}
    return derive(state, rest, dropped="optimizer state")
