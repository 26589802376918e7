"""PDNN's .cfg file, which knows what the weights do not: activations, pooling and the input's shape.

A file that keeps PDNN's keys carries it along as its description (docs/networks.md).
"""

from __future__ import annotations

import posixpath
from typing import Any, NamedTuple

from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.containers import unpickling
from tensorferry.errors import InputError, about
from tensorferry.files.names import COMPRESSIONS, split_compression
from tensorferry.files.source import Source
from tensorferry.formats.pdnn.network.model import Layer, Network

KIND = "pdnn-cfg"


class Config(NamedTuple):
    name: str
    sizes: list[int]  # the units of each dense layer, the softmax included
    activation: str
    maxout_pool: int
    convolution_activation: str
    input_shape: list[int]
    filter_shapes: list[list[int]]
    pools: list[list[int]]
    flips: bool

    def describe(self) -> dict[str, Any]:
        return {"kind": KIND, **self._asdict()}

    def apply(self, network: Network) -> Network:
        """The network with these settings, or an error if they are another network's."""
        layers = [self._apply_to(layer) for layer in network.layers]
        starts_at_input = layers[0].is_convolution and layers[0].number == 0
        shape = tuple(self.input_shape) if starts_at_input else network.input_shape
        return network._replace(layers=layers, input_shape=shape, flips=self.flips)

    def _apply_to(self, layer: Layer) -> Layer:
        index = layer.number - len(self.filter_shapes)
        if layer.is_convolution != (index < 0) or index >= len(self.sizes):
            raise InputError(
                f"{self.name} describes another network: it has nothing like layer {layer.number}"
            )
        if layer.is_convolution:
            self._compare(layer, "filter shape", list(layer.weight.shape), self.filter_shapes[layer.number])
            return layer._replace(
                activation=self.convolution_activation, pool=tuple(self.pools[layer.number])
            )
        if index == len(self.sizes) - 1:
            self._compare(layer, "output size", layer.outputs, self.sizes[-1])
            return layer._replace(activation=None, is_final=True, pool=())
        pool = (self.maxout_pool,) if self.activation == "maxout" else ()
        outputs = self.sizes[index] * (self.maxout_pool if pool else 1)
        if layer.is_final and outputs != layer.outputs == self.sizes[-1]:
            return layer  # the softmax, on top of fewer hidden layers
        self._compare(layer, "output size", layer.outputs, outputs)
        return layer._replace(activation=self.activation, is_final=False, pool=pool)

    def _compare(self, layer: Layer, what: str, found: object, stated: object) -> None:
        if found != stated:
            raise InputError(f"the {what} of layer {layer.number} is {found}, but {self.name} says {stated}")


def from_description(data: JsonValue) -> Config:
    config = Config(
        data["name"].text(),
        data["sizes"].integers(),
        data["activation"].text(),
        data["maxout_pool"].integer(),
        data["convolution_activation"].text(),
        data["input_shape"].integers(),
        [shape.integers() for shape in data["filter_shapes"].items()],
        [pool.integers() for pool in data["pools"].items()],
        data["flips"].boolean(),
    )
    data["pools"].items(len(config.filter_shapes))  # one for each convolution
    return config


def beside(model: Source) -> Config | None:
    """Read the X.cfg beside X.param, if there is one. Either may be compressed."""
    stem = posixpath.splitext(split_compression(model.name)[0])[0]
    for name in (f"{stem}.cfg{ending}" for ending in ("", *COMPRESSIONS)):
        if name != model.name and (file := model.sibling(name)):
            return read(file)
    return None


def read(file: Source) -> Config:
    with about(file.location):
        if not unpickling.is_pickle(file):
            raise InputError("a PDNN .cfg is a pickle, and this is not one")
        root, unpickler = unpickling.load(file)
        fields = unpickler.checkpoint(root).tree
        try:
            convolutions = fields.get("conv_layer_configs") or []
            return Config(
                file.name,
                _sizes([*fields["hidden_layers_sizes"], fields["n_outs"]]),
                "maxout" if fields.get("do_maxout") else str(fields["activation_text"]),
                int(fields.get("pool_size", 1)),
                str(fields.get("conv_activation_text", "sigmoid")),
                _sizes(convolutions[0]["input_shape"][1:]) if convolutions else [],
                [_sizes(layer["filter_shape"]) for layer in convolutions],
                [_sizes(layer["poolsize"]) for layer in convolutions],
                not fields.get("use_fast"),
            )
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"it is not a PDNN .cfg ({type(error).__name__}: {error})") from None


def _sizes(numbers: Any) -> list[int]:
    return [int(number) for number in numbers]
