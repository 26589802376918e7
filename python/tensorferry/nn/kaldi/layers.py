"""Building a module for each component, with its tensors under the names that they have in the file."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, listing
from tensorferry.formats.kaldi.network.layers import Layer as DescribedLayer
from tensorferry.nn import registry
from tensorferry.nn.registry import Layer
from tensorferry.nn.timing import Timing

Forward = Callable[..., Tensor]
_Function = TypeVar("_Function", bound=Forward)


class Family:
    """The forward functions of one of Kaldi's generations.

    A function takes the input first. Its other parameters are filled by name: the component's tensors, its
    fields in snake case, `nets` for the modules nested in it, `training`, `timing` if it looks across time, and
    `**` for all its tensors.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._functions: dict[str, tuple[Forward, bool]] = {}

    def forward_of(self, types: str, *, trains: bool = True) -> Callable[[_Function], _Function]:
        def add(function: _Function) -> _Function:
            self._functions.update(dict.fromkeys(types.split(), (function, trains)))
            return function

        return add

    def supports(self, layer: Layer) -> bool:
        return short_type(layer) in self._functions or registry.registered(self.name, layer.type) is not None

    def module(self, layer: Layer, nets: Mapping[str, nn.Module]) -> nn.Module:
        if builder := registry.registered(self.name, layer.type):
            return builder(layer)
        if short_type(layer) not in self._functions:
            raise registry.unsupported(self.name, layer.type, layer.name)
        return Component(layer, nets, *self._functions[short_type(layer)])


class Container(nn.Module):
    """A module whose children may have any name that Kaldi allows, even an attribute's, such as `training`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and not isinstance(value, (Tensor, nn.Module)):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)


class Component(Container):
    """A forward function with its tensors. Those that it does not read, or that Kaldi keeps fixed, are buffers."""

    def __init__(self, layer: Layer, nets: Mapping[str, nn.Module], function: Forward, trains: bool) -> None:
        super().__init__()
        self.kaldi_type = layer.type
        self._function = function
        self._nets = list(nets)
        self._modules.update(nets)
        wanted = dict(list(inspect.signature(function).parameters.items())[1:])
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in wanted.values())
        fields = {_snake_case(token): value for token, value in layer.attributes.items()}
        self._fields = {name: fields[name] for name in wanted if name in fields}
        self._tensors = [name for name in layer.tensors if takes_all or name in wanted]
        self._takes_mode, self.takes_timing = "training" in wanted, "timing" in wanted
        for name in self._tensors:
            if trains:
                self.register_parameter(name, nn.Parameter(layer.tensors[name]))
            else:
                self.register_buffer(name, layer.tensors[name])
        given = {*self._fields, *self._tensors, "training", "timing", *(["nets"] if nets else [])}
        required = [name for name, p in wanted.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        if missing := [name for name in required if name not in given]:
            raise InputError(f"layer {layer.name!r}, of type {layer.type}, lacks {listing(missing)}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        parameters = inspect.signature(self._function).parameters
        self.takes_timing = "timing" in parameters  # Version 0.1.0 did not save it.

    def forward(self, x: Tensor | list[Tensor], timing: Timing | None = None) -> Tensor:
        dtype = (x[0] if isinstance(x, list) else x).dtype
        arguments = dict(self._fields)
        for name in self._tensors:  # Doubles stay doubles in the state, so that they are saved unchanged.
            tensor = getattr(self, name)
            arguments[name] = tensor if tensor.dtype == dtype else tensor.to(dtype)
        if self._nets:
            arguments["nets"] = [self._modules[name] for name in self._nets]
        if self._takes_mode:
            arguments["training"] = self.training
        if self.takes_timing:
            arguments["timing"] = timing or Timing()
        return self._function(x, **arguments)

    def extra_repr(self) -> str:
        shapes = (f"{name}={list(getattr(self, name).shape)}" for name in self._tensors)
        return ", ".join([self.kaldi_type, *shapes])


def short_type(layer: Layer) -> str:
    return layer.type.removesuffix("Component")


def copy_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Copy a network's tensors into PyTorch as float32, or as float64 where Kaldi stores doubles."""
    return {
        name: tensor.torch().to(torch.float64 if tensor.dtype == "float64" else torch.float32, copy=True)
        for name, tensor in checkpoint.items()
    }


def with_tensors(layer: DescribedLayer, tensors: Mapping[str, Tensor]) -> Layer:
    """A layer as builders get it, with its own tensors from among the network's."""
    own = {short: tensors[array.name] for short, array in layer.arrays.items() if array.name}
    return Layer(layer.type, layer.name, layer.settings, own)


def place(root: nn.Module, name: str, module: nn.Module) -> None:
    """Put a module at a dotted name. Place `a` before `a.b`."""
    *path, last = name.split(".")
    _container(root, path)._modules[last] = module


def find(root: nn.Module, name: str) -> nn.Module:
    return _container(root, name.split("."))


def add_remaining_tensors(root: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Add the tensors that no layer holds, such as priors and training statistics, as buffers."""
    held = set(root.state_dict())
    for name, tensor in tensors.items():
        if name not in held:
            *path, last = name.split(".")
            _container(root, path)._buffers[last] = tensor


@contextmanager
def explaining_failure(layer: DescribedLayer, input_dim: int) -> Iterator[None]:
    """Turn a failure in a layer's trial run into an error that names the layer and its input size."""
    try:
        with torch.no_grad():
            yield
    except (RuntimeError, ValueError, LookupError, ArithmeticError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"layer {layer.name!r}, of type {layer.type}, does not work on its {input_dim} inputs: {cause}"
        ) from error


def _container(module: nn.Module, path: list[str]) -> nn.Module:
    # Not through attributes: Kaldi allows names such as `train` and `type`, which add_module refuses.
    for part in path:
        child = module._modules.get(part)
        if child is None:
            child = module._modules[part] = Container()
        module = child
    return module


def _snake_case(token: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", token).lower()
