"""A plain `torch.nn.Sequential` as a new Kaldi nnet1 network."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import Array, Item, Model, Nnet1, Nnet1Component, Real
from tensorferry.tensors.tensor import Tensor as LazyTensor

_SUPPORTED = (
    "Linear, Sigmoid, Tanh, Softmax over the last dimension, ReLU, LeakyReLU, PReLU, Dropout and Identity"
)


class _Component(NamedTuple):
    type: str
    tensors: dict[str, Tensor]
    options: tuple[Item, ...] = ()


def as_nnet1(module: nn.Module) -> Checkpoint:
    """The network that nnet-forward runs as `module` runs in eval mode."""
    layers = [(name, layer) for name, layer in _leaves(module, "") if type(layer) is not nn.Identity]
    dim = next((layer.in_features for _, layer in layers if type(layer) is nn.Linear), None)
    tensors: dict[str, LazyTensor] = {}
    components: list[Nnet1Component] = []
    for index, (name, layer) in enumerate(layers):
        component = _component(name, layer, dim or 1)
        if dim is None:
            continue  # A layer without a counterpart is the better thing to report.
        if isinstance(layer, nn.Linear) and layer.in_features != dim:
            raise InputError(
                f"layer {name!r} takes {layer.in_features} inputs, but the one before it gives {dim}"
            )
        input_dim, dim = dim, layer.out_features if isinstance(layer, nn.Linear) else dim
        own = {
            join(str(index), short): LazyTensor.from_array(tensor)
            for short, tensor in component.tensors.items()
        }
        tensors.update(own)
        items: list[Item] = [*component.options, *(Array.of(*entry) for entry in own.items())]
        components.append(Nnet1Component.new(component.type, dim, input_dim, items, closed=True))
    if dim is None:
        raise InputError("nnet1 needs the width of each layer, and the module has no Linear layer to tell it")
    return Checkpoint(tensors, network=stored.describe(Model(Nnet1(components))))


def _leaves(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    if type(module).forward is not nn.Sequential.forward:
        yield name, module
        return
    for part, child in module._modules.items():  # named_children would skip a layer that is used twice.
        if child is not None:
            yield from _leaves(child, join(name, part))


def _component(name: str, layer: nn.Module, dim: int) -> _Component:
    # Exact types only: a subclass may compute anything.
    if type(layer) is nn.Linear:
        if layer.bias is None:
            return _Component("LinearTransform", {"weight": layer.weight})
        return _Component("AffineTransform", {"weight": layer.weight, "bias": layer.bias})
    if type(layer) in (nn.Sigmoid, nn.Tanh) or (type(layer) is nn.Softmax and layer.dim in (-1, 1, None)):
        return _Component(type(layer).__name__, {})
    if type(layer) is nn.Dropout and layer.p < 1:
        return _Component("Dropout", {}, ("<DropoutRate>", Real(layer.p)))
    if type(layer) is nn.ReLU:
        return _rectifier(torch.zeros(dim))
    if type(layer) is nn.LeakyReLU:
        return _rectifier(torch.full((dim,), layer.negative_slope, dtype=torch.float32))
    if type(layer) is nn.PReLU and layer.num_parameters in (1, dim):
        return _rectifier(layer.weight.expand(dim).clone())
    what = f"layer {name!r}" if name else "the module"
    raise InputError(
        f"{what}, a {type(layer).__name__}, has no counterpart in nnet1, which takes a Sequential of {_SUPPORTED}; "
        "for a module that came from a Kaldi file, save its state_dict() with like= that file"
    )


def _rectifier(slopes: Tensor) -> _Component:
    """A ReLU with these slopes below zero, as a ParametricRelu. Stock nnet1 has no plain ReLU."""
    return _Component("ParametricRelu", {"alpha": torch.ones_like(slopes), "beta": slopes})
