"""What `average` does differently for Kaldi networks: it pools their statistics, as nnet3-average does."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.tree import transform
from tensorferry.errors import InputError
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import (
    Array,
    Component,
    IntegerVector,
    Item,
    Model,
    Nnet1,
    Nnet2,
    Nnet3,
    Real,
)
from tensorferry.tensors.tensor import Tensor

# Each statistic, and the count of the frames that it was gathered from.
_STATISTICS = {
    **dict.fromkeys(("<ValueAvg>", "<DerivAvg>", "<StatsMean>", "<StatsVar>"), "<Count>"),
    "<OderivRms>": "<OderivCount>",
}
_COUNTS = ("<Count>", "<OderivCount>", "<NumDimsSelfRepaired>", "<NumDimsProcessed>")


def correct_mean(mean: Checkpoint, sources: Sequence[Checkpoint], weights: Sequence[float]) -> Checkpoint:
    """The plain mean of the sources, with each statistic replaced by that of all their frames together."""
    models = [stored.model_of(source) for source in sources]
    first = models[0]
    for source, model in zip(sources, models, strict=True):
        if first and model and _wiring(model) != _wiring(first):
            raise InputError(
                f"{source.provenance.inputs.name}: its network is not wired like the first source's"
            )
    networks = [model.body for model in models if model and isinstance(model.body, Nnet3)]
    if first is None or len(networks) < len(sources):
        return mean

    shares = [weight / sum(weights) for weight in weights]
    pooled: dict[str, Tensor] = {}
    components = {}
    for name in networks[0].components:
        versions = [network.components[name] for network in networks]
        pooled |= _pooled_statistics(versions, sources, shares)
        components[name] = _with_mean_counts(versions, shares)

    def corrected(name: str, tensor: Tensor) -> Part:
        part = Part.of(mean, name)
        return part.then(pooled[name].cast(tensor.dtype), "pooled by count") if name in pooled else part

    description = stored.describe(first._replace(body=Nnet3(networks[0].config, components)))
    return derive(mean, transform(mean.tree, corrected), network=description)


def _wiring(model: Model) -> list[object]:
    """What the tensors' shapes do not show: the graph, the kinds of component, and their time offsets."""
    body = model.body
    if not isinstance(body, Nnet1 | Nnet2 | Nnet3):
        return []
    components = body.components if isinstance(body, Nnet1) else body.components.values()
    graph = (
        [line.replace(" ", "").replace("objective=linear", "") for line in body.config]
        if isinstance(body, Nnet3)
        else []
    )
    return [
        graph,
        list(body.components) if isinstance(body, Nnet3) else None,
        *(
            (each.type, [item for item in each.items if isinstance(item, IntegerVector)])
            for each in components
        ),
    ]


def _after(component: Component, token: str) -> Item | None:
    return next((value for item, value in pairwise(component.items) if item == token), None)


def _counts(versions: Sequence[Component], token: str, shares: Sequence[float]) -> list[float]:
    """Each version's count times its share."""
    found = (_after(version, token) for version in versions)
    return [
        share * count.value if isinstance(count, Real) else 0
        for count, share in zip(found, shares, strict=True)
    ]


def _with_mean_counts(versions: Sequence[Component], shares: Sequence[float]) -> Component:
    items = list(versions[0].items)
    for index, item in enumerate(items[1:], 1):
        if isinstance(token := items[index - 1], str) and token in _COUNTS and isinstance(item, Real):
            items[index] = item._replace(value=sum(_counts(versions, token, shares)))
    return versions[0]._replace(items=items)


def _pooled_statistics(
    versions: Sequence[Component], sources: Sequence[Checkpoint], shares: Sequence[float]
) -> dict[str, Tensor]:
    import numpy as np

    def name_of(token: str) -> str | None:
        array = _after(versions[0], token)
        return array.name if isinstance(array, Array) else None

    def stacked(name: str) -> Any:
        return np.stack([source[name].cast("float64").numpy() for source in sources])

    pooled = {}
    for token, count_token in _STATISTICS.items():
        counts = _counts(versions, count_token, shares)
        if (name := name_of(token)) is None or sum(counts) <= 0:
            continue
        values = stacked(name)
        if token == "<StatsVar>" and (means := name_of("<StatsMean>")):
            # The variance of all the frames includes that between the sources' means.
            values = values + (stacked(means) - np.average(stacked(means), 0, counts)) ** 2
        is_root = token == "<OderivRms>"
        result = np.sqrt(np.average(values**2, 0, counts)) if is_root else np.average(values, 0, counts)
        pooled[name] = Tensor.from_array(result)
    return pooled
