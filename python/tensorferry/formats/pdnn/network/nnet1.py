"""A PDNN network as components that stock Kaldi runs, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product

from tensorferry import _core
from tensorferry.checkpoint import Part
from tensorferry.errors import InputError, listing
from tensorferry.formats.kaldi.network.layers import Layer as KaldiLayer
from tensorferry.formats.kaldi.network.nnet1 import AFFINE_OPTIONS
from tensorferry.formats.kaldi.network.records import (
    Array,
    IntegerVector,
    Item,
    Nnet1,
    Nnet1Component,
    options,
    tensor_names,
)
from tensorferry.formats.pdnn.network.model import Layer, Network
from tensorferry.tensors.tensor import Tensor

_Step = tuple[str, dict[str, float]]  # a component, and the value of each of its vectors
_RELU: _Step = ("ParametricRelu", {"alpha": 1, "beta": 0})
_STEPS: dict[str, list[_Step]] = {
    "sigmoid": [("Sigmoid", {})],
    "tanh": [("Tanh", {})],
    "rectifier": [_RELU],
    "relu": [_RELU],
    # min(x, 6) is min(x - 6, 0) + 6.
    "capped_relu": [
        _RELU,
        ("AddShift", {"shift": -6}),
        ("ParametricRelu", {"alpha": 0, "beta": 1}),
        ("AddShift", {"shift": 6}),
    ],
    "linear": [],
}
_FROZEN = {
    "ParametricRelu": options(AlphaLearnRateCoef=0.0, BetaLearnRateCoef=0.0),
    "AddShift": options(LearnRateCoef=0.0),
}
# Markers that PDNN's own export and Kaldi's forks write.
_MARKERS = {**{name: name for name in _STEPS}, "rectifiedlinear": "rectifier"}


def write(network: Network) -> tuple[dict[str, Part], Nnet1]:
    chain = _Chain(network)
    shape = network.input_shape
    for layer in network.layers:
        if layer.is_convolution:
            shape = chain.add_convolution(layer, shape)
        else:
            chain.add_dense(layer)
    return chain.parts, Nnet1(chain.components)


class _Chain:
    """Collects the components of an nnet1 network, and their tensors."""

    def __init__(self, network: Network) -> None:
        self.parts: dict[str, Part] = {}
        self.components: list[Nnet1Component] = []
        self._network = network
        first = network.layers[0]
        self._width = math.prod(network.input_shape) if first.is_convolution else first.inputs

    def add_dense(self, layer: Layer) -> None:
        weight, bias = self._parameters(layer)
        items: list[Item] = [*AFFINE_OPTIONS, self._array("weight", weight), self._array("bias", bias)]
        self._add("AffineTransform", layer.outputs, items)
        if layer.is_final:
            self._add("Softmax", self._width, [])
        elif layer.activation == "maxout":
            self._add_pooling(layer.pool[0])
        else:
            self._add_activation(layer)

    def add_convolution(self, layer: Layer, shape: Sequence[int]) -> tuple[int, ...]:
        """Kaldi convolves along one axis only, so a <Copy> first lays every patch out along that one."""
        if not shape:
            raise InputError(
                "a convolution needs the shape of its input: pass --cfg, or --start-layer for the dense part alone"
            )
        (maps, height, width), pooled = shape, layer.pooled_shape(shape)
        weight, bias = self._parameters(layer)
        kernel_rows, kernel_columns = layer.weight.shape[2:]
        window = math.prod(layer.pool)
        count = math.prod(pooled[1:]) * window
        _core.Limit("objects").check(
            count * max(weight.tensor[0].size, layer.outputs), f"layer {layer.number}, as Kaldi components,"
        )
        # Ordered by pooling window, and without the remainder that pooling drops.
        positions = [
            (row * layer.pool[0] + i) * width + column * layer.pool[1] + j
            for row, column, i, j in product(*map(range, (*pooled[1:], *layer.pool)))
        ]
        taps = product(range(maps), range(kernel_rows), range(kernel_columns))
        self._add_copy(
            [(c * height + i) * width + j + position for c, i, j in taps for position in positions]
        )
        filters = weight.then(weight.tensor.reshape(layer.outputs, -1), "reshape")
        items: list[Item] = [*options(PatchDim=1, PatchStep=1, PatchStride=count), *AFFINE_OPTIONS]
        items += ["<Filters>", self._array("filters", filters), "<Bias>", self._array("bias", bias)]
        self._add("ConvolutionalComponent", count * layer.outputs, items)
        self._add_activation(layer)
        self._add_copy([p * layer.outputs + m for m in range(layer.outputs) for p in range(count)])
        if window > 1:
            self._add_pooling(window)
        return pooled

    def _parameters(self, layer: Layer) -> tuple[Part, Part]:
        return self._network.swap_layout(layer.parts["weight"]), layer.parts["bias"]

    def _add_activation(self, layer: Layer) -> None:
        if layer.activation not in _STEPS:
            raise InputError(
                f"Kaldi has nothing like {layer.activation!r}, the activation of layer {layer.number}; "
                "if that is only a label, pass --activation"
            )
        for kind, vectors in _STEPS[layer.activation]:
            arrays = [
                self._array(name, Part(Tensor.full([self._width], value), (), (f"all {value}",)))
                for name, value in vectors.items()
            ]
            self._add(kind, self._width, [*_FROZEN.get(kind, []), *arrays])

    def _add_copy(self, indices: list[int]) -> None:
        self._add("Copy", len(indices), [IntegerVector([index + 1 for index in indices])])

    def _add_pooling(self, size: int) -> None:
        items = options(PoolSize=size, PoolStep=size, PoolStride=1)
        self._add("MaxPoolingComponent", self._width // size, items)

    def _array(self, field: str, part: Part) -> Item:
        name = f"{len(self.components)}.{field}"
        self.parts[name] = part
        return Array.of(name, part.tensor)

    def _add(self, kind: str, outputs: int, items: list[Item]) -> None:
        # Left open, as in PDNN's day: MXNet's reader stops at the first <!EndOfComponent>.
        self.components.append(Nnet1Component.new(kind, outputs, self._width, items, closed=False))
        self._width = outputs


def read(tensors: Mapping[str, Tensor], network: Nnet1, warn: Callable[[str], None]) -> Network:
    groups: list[tuple[int, list[Nnet1Component]]] = []
    for index, component in enumerate(network.components):
        if component.type == "AffineTransform":
            groups.append((index, [component]))
        elif component.type == "Dropout":
            warn("<Dropout> was left out, as it is when Kaldi runs the network")
        elif groups:
            groups[-1][1].append(component)
        else:
            raise InputError(f"PDNN has nothing like component {index}, {component.marker}")
    if not groups:
        raise InputError("the network has no <AffineTransform>")
    layers = []
    for number, (index, (affine, *rest)) in enumerate(groups):
        if len(names := tensor_names(affine.items)) != 2:
            raise InputError(f"component {index}, {affine.marker}, should hold a weight and a bias")
        weight, bias = (Part(tensors[name], (name,)) for name in names)
        layer = Layer(number, {"weight": weight.transposed(), "bias": bias})
        if number == len(groups) - 1 and [component.type for component in rest] in ([], ["Softmax"]):
            if not rest:
                warn("the network ends without a <Softmax>; in PDNN, its last layer has one")
            layers.append(layer._replace(is_final=True))
        elif activated := _with_activation(layer, rest, tensors):
            layers.append(activated)
        else:
            markers = listing(component.marker for component in rest)
            raise InputError(f"PDNN has no activation like {markers}, which follows component {index}")
    return Network(layers)


def _with_activation(layer: Layer, rest: list[Nnet1Component], tensors: Mapping[str, Tensor]) -> Layer | None:
    """The layer with the activation that the components after its affine one spell, or None if they spell none."""
    for name, steps in _STEPS.items():
        if len(steps) == len(rest) and all(
            _is_step(*pair, tensors) for pair in zip(rest, steps, strict=True)
        ):
            return layer._replace(activation=name)
    if len(rest) != 1 or tensor_names(rest[0].items):
        return None
    kind, pool = rest[0].type.lower(), layer.outputs // max(rest[0].output_dim, 1)
    maxout = {"PoolSize": pool, "PoolStep": pool, "PoolStride": 1}
    if kind == "maxout" or (
        kind == "maxpoolingcomponent" and maxout.items() <= KaldiLayer.of(rest[0], "").settings.items()
    ):
        return layer._replace(activation="maxout", pool=(pool,))
    return layer._replace(activation=_MARKERS[kind]) if kind in _MARKERS else None


def _is_step(component: Nnet1Component, step: _Step, tensors: Mapping[str, Tensor]) -> bool:
    vectors = [tensors[name] for name in tensor_names(component.items)]
    return component.type == step[0] and [vector.tobytes() for vector in vectors] == [
        Tensor.full(vector.shape, value, vector.dtype).tobytes()
        for vector, value in zip(vectors, step[1].values(), strict=False)
    ]
