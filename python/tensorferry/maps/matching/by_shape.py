"""Linking the tensors of two models of one architecture by their shapes, names and order."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise, permutations, takewhile

from tensorferry.errors import listing
from tensorferry.maps.matching.links import Link, Matching, layout_steps
from tensorferry.maps.matching.names import kind_of, layer_of, natural_order, numbers_of, role_of, words_of
from tensorferry.tensors.tensor import Tensor, identity_of

_Order = tuple[int, ...]
_MOST_AXES = 6
_RECURRENT = re.compile(r"(weight|bias)_(ih|hh)(_l\d+)?(_reverse)?$")  # as PyTorch and Paddle spell them


class _Model:
    """The tensors of one checkpoint that are still free.

    Attributes:
        layers: For each layer, its tensors' names by role.
        ties: For each tensor that is an earlier one under another name, the earlier name.
    """

    def __init__(self, tensors: Mapping[str, Tensor], whole: Mapping[str, Tensor]) -> None:
        # A file that sorts its names says nothing of the order of the layers, but their numbers still do.
        # safetensors sorts each dtype on its own.
        descents = sum(x > y and whole[x].dtype == whole[y].dtype for x, y in pairwise(whole))
        is_sorted = descents <= len(whole) // 50
        self.is_ordered = not is_sorted or not any(words_of(layer_of(name)) for name in whole)
        self.tensors = dict(tensors)
        self.layers: dict[str, dict[str, str]] = {}
        for name in sorted(tensors, key=natural_order) if is_sorted else tensors:
            # Flax keeps a layer's statistics in another collection than its parameters.
            roles = self.layers.setdefault(re.sub(r"^batch_stats\.", "params.", layer_of(name)), {})
            if roles.setdefault(role_of(name), name) != name:
                self.layers[name + "#"] = {role_of(name): name}
        # Where Keras 3 has three `vars`, their positions do not tell their roles. They become questions.
        for layer, roles in list(self.layers.items()):
            if roles.get("mean", "").endswith("vars.2") and "variance" not in roles:
                del self.layers[layer]
        self.following = dict(pairwise(self.layers))
        firsts: dict[Hashable, str] = {}
        originals = {name: firsts.setdefault(identity_of(tensor), name) for name, tensor in tensors.items()}
        self.ties = {name: original for name, original in originals.items() if name != original}

    def signature(self, layer: str) -> tuple[Hashable, ...]:
        """What a layer has in common with its counterpart, whatever the order of its axes."""
        shapes = [self.tensors[name].shape for name in self.layers[layer].values()]
        largest = max((sorted(size for size in shape if size != 1) for shape in shapes), key=len)
        return (*largest, "mean" in self.layers[layer])

    def is_copy(self, layer: str) -> bool:
        return all(name in self.ties for name in self.layers[layer].values())

    def is_normalisation(self, layer: str) -> bool:
        return "mean" in self.layers[layer]

    def tells_order(self, layers: Iterable[str]) -> bool:
        return self.is_ordered or len({_series_of(layer) for layer in layers}) == 1


def link(matching: Matching) -> None:
    """Add a link or a question for each layer that has a counterpart of its shape."""
    a, b = _Model(matching.a, matching.whole[0]), _Model(matching.b, matching.whole[1])
    groups: dict[tuple[Hashable, ...], tuple[list[str], list[str]]] = {}
    for side, model in enumerate((a, b)):
        for layer in model.layers:
            groups.setdefault(model.signature(layer), ([], []))[side].append(layer)
    pairs: dict[str, tuple[str, str]] = {}  # each layer's counterpart, and the evidence
    # Normalisations come last, since they are best known by the layer before them.
    for _, (sources, targets) in sorted(groups.items(), key=lambda group: bool(group[0][-1])):
        if len(sources) < len(targets):
            targets = [layer for layer in targets if not b.is_copy(layer)]
        pairs |= _by_predecessor(sources, targets, pairs, a, b) or _pair_layers(sources, targets, a, b)

    tensors = [
        (source, b.layers[counterpart][role], evidence)
        for layer, (counterpart, evidence) in pairs.items()
        for role, source in a.layers[layer].items()
        if role in b.layers[counterpart]
    ]
    orders = {
        source: _fitting_orders(a.tensors[source].shape, b.tensors[target].shape)
        for source, target, _ in tensors
    }
    # A depthwise kernel, whose second axis has length 1 in PyTorch, is not laid out as the others are.
    settled = [
        orders[source][0]
        for source, target, _ in tensors
        if len(orders[source]) == 1 and b.tensors[target].shape[1:2] != (1,)
    ]
    for source, target, evidence in tensors:
        if orders[source]:
            shapes = a.tensors[source].shape, b.tensors[target].shape
            matching.add(
                _arranged(Link((source,), (target,), evidence=evidence), *shapes, orders[source], settled)
            )
    for copy, original in b.ties.items():
        if copy in matching.b and original not in matching.b:
            matching.add(Link((), (copy,), "tie", text=original))


def _series_of(layer: str) -> tuple[str, ...]:
    """What numbered layers have in common. Keras and TensorFlow count `dense`, `dense_1`, `dense_2`."""
    return kind_of(re.sub(r"_\d+", "", layer))


def _pair_layers(sources: list[str], targets: list[str], a: _Model, b: _Model) -> dict[str, tuple[str, str]]:
    """Pair layers of one shape: first by the words that tell them apart, and the rest by their order."""
    if len(sources) == len(targets) == 1:
        return {sources[0]: (targets[0], "shape")}
    kinds: tuple[dict[tuple[str, ...], list[str]], ...] = ({}, {})
    for side, layers in zip(kinds, (sources, targets), strict=True):
        for layer in layers:
            side.setdefault(_series_of(layer), []).append(layer)
    pairs = {}
    while best := _most_alike(*kinds):
        for source, target in zip(kinds[0].pop(best[0]), kinds[1].pop(best[1]), strict=True):
            pairs[source] = (target, "shape and name")
    taken = {target for target, _ in pairs.values()}
    sources, targets = [s for s in sources if s not in pairs], [t for t in targets if t not in taken]
    if len(sources) == len(targets) and a.tells_order(sources) and b.tells_order(targets):
        pairs |= {
            source: (target, "shape and order") for source, target in zip(sources, targets, strict=True)
        }
    return pairs


def _most_alike(
    sources: Mapping[tuple[str, ...], list[str]], targets: Mapping[tuple[str, ...], list[str]]
) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """Two kinds of layer, as many of each, whose names fit each other better than either fits any other."""
    words = {kind: words_of(" ".join(kind)) for kind in (*sources, *targets)}

    def score(source: tuple[str, ...], target: tuple[str, ...]) -> float:
        """A shared word counts for less the more kinds have it."""
        return sum(
            1 / sum(word in words[kind] for kind in sources) / sum(word in words[kind] for kind in targets)
            for word in sorted(words[source] & words[target])
        )

    scores = {(s, t): score(s, t) for s in sources for t in targets if len(sources[s]) == len(targets[t])}
    for (source, target), best in sorted(scores.items(), key=lambda item: -item[1]):
        rivals = (other for (s, t), other in scores.items() if (s == source) != (t == target))
        if best and all(other < best for other in rivals):
            return source, target
    return None


def _by_predecessor(
    sources: list[str], targets: list[str], pairs: Mapping[str, tuple[str, str]], a: _Model, b: _Model
) -> dict[str, tuple[str, str]]:
    """Pair normalisations by the layers that they follow, if that settles every one of them."""
    if not (a.is_ordered and targets and len(sources) > 1 and a.is_normalisation(sources[0])):
        return {}
    found = {}
    for layer, (counterpart, _) in pairs.items():
        if a.following.get(layer) in sources:
            beside = b.following.get(counterpart) if b.is_ordered else _named_like(counterpart, targets)
            found[a.following[layer]] = beside or ""
    if len(found) != len(sources) or sorted(found.values()) != sorted(targets):
        return {}
    return {source: (target, "shape and order") for source, target in found.items()}


def _named_like(layer: str, candidates: list[str]) -> str | None:
    """The one candidate that stands nearest in the tree of names, as `block.bn2` does to `block.conv2`."""

    def nearness(other: str) -> tuple[int, bool, bool]:
        shared = takewhile(
            lambda parts: parts[0] == parts[1], zip(layer.split("."), other.split("."), strict=False)
        )
        return len(list(shared)), layer.count(".") == other.count("."), numbers_of(layer) == numbers_of(other)

    ranked = sorted(candidates, key=nearness, reverse=True)
    return ranked[0] if len(ranked) == 1 or nearness(ranked[0]) > nearness(ranked[1]) else None


def _fitting_orders(shape: Sequence[int], wanted: Sequence[int]) -> list[_Order]:
    """Each order of the axes that gives the wanted shape, but for axes of length 1."""

    def long_axes(order: Iterable[int]) -> _Order:
        return tuple(axis for axis in order if shape[axis] != 1)

    axes = range(len(shape))
    orders = list(permutations(axes)) if len(shape) <= _MOST_AXES else [tuple(axes)]
    exact = [order for order in orders if [shape[axis] for axis in order] == list(wanted)]
    lengths = [size for size in wanted if size != 1]
    fitting = exact or [order for order in orders if [shape[axis] for axis in long_axes(order)] == lengths]
    # Frameworks put a convolution's channels first or last, but keep its window's axes together and in order.
    usual = [order for order in fitting if len(shape) < 4 or _windows(order)]
    return list({long_axes(order): order for order in reversed(usual or fitting)}.values())[::-1]


def _windows(order: _Order) -> set[tuple[int, _Order]]:
    """Which axes may be a convolution's window in this order, each with the place that they go to."""
    count = len(order) - 2
    windows = [(start, tuple(range(first, first + count))) for start in (0, 2) for first in (0, 2)]
    return {(start, window) for start, window in windows if order[start : start + count] == window}


def _arranged(
    link: Link, shape: Sequence[int], wanted: Sequence[int], orders: list[_Order], settled: list[_Order]
) -> Link:
    """The link with its steps, or as a question if shapes do not tell them."""
    if bool(_RECURRENT.search(link.sources[0])) != bool(_RECURRENT.search(link.targets[0])):
        question = (
            "Are its gates in the same order? Replace this `ask` by the `transpose` and `reorder` it needs"
        )
        return link._replace(action="ask", text=question)
    # A model lays all its convolutions out alike. Its matrices it does not: embeddings are seldom transposed.
    elsewhere = [order for order in orders if order in settled] if len(shape) > 2 else []
    if len(shape) > 3 and not elsewhere:  # A depthwise kernel at least has its window where the others do.
        windows = {window for order in settled if len(order) == len(shape) for window in _windows(order)}
        elsewhere = [order for order in orders if _windows(order) & windows]
    if len(orders) == 1 or len(elsewhere) == 1:
        return link._replace(steps=layout_steps(shape, (elsewhere or orders)[0], (), wanted))
    if len(shape) == 2:
        question = "It is square, so is it transposed? Replace this `ask` by `ops: [transpose]`, or remove it"
    else:
        choices = listing(list(order) for order in elsewhere or orders)
        question = f"In which order do its axes go? Replace this `ask` by `ops: [permute: ORDER]` with one of {choices}"
    return link._replace(action="ask", text=question)
