"""From a component's description to a module whose state has the file's names."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, listing
from tensorferry.networks import kaldi as networks
from tensorferry.networks.kaldi import Description
from tensorferry.nn import registry
from tensorferry.nn.registry import Layer

Forward = Callable[..., Tensor]
_Function = TypeVar("_Function", bound=Forward)


class Family:
    """The forward functions of one of Kaldi's generations.

    A function takes the input first. Its other parameters are filled by name: the component's tensors, its
    fields in snake case, `nets` for the modules nested in it, `training`, and `**` for all its tensors.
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
    """Its children may have any names that Kaldi allows, even those of its own attributes, such as `training`."""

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
        self._takes_mode = "training" in wanted
        for name in self._tensors:
            if trains:
                self.register_parameter(name, nn.Parameter(layer.tensors[name]))
            else:
                self.register_buffer(name, layer.tensors[name])
        given = {*self._fields, *self._tensors, "training", *(["nets"] if nets else [])}
        required = [name for name, p in wanted.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        if missing := [name for name in required if name not in given]:
            raise InputError(f"layer {layer.name!r}, of type {layer.type}, lacks {listing(missing)}")

    def forward(self, x: Tensor | list[Tensor]) -> Tensor:
        dtype = (x[0] if isinstance(x, list) else x).dtype
        arguments = dict(self._fields)
        for name in self._tensors:  # Doubles stay doubles in the state, so that they are saved unchanged.
            tensor = getattr(self, name)
            arguments[name] = tensor if tensor.dtype == dtype else tensor.to(dtype)
        if self._nets:
            arguments["nets"] = [self._modules[name] for name in self._nets]
        if self._takes_mode:
            arguments["training"] = self.training
        return self._function(x, **arguments)

    def extra_repr(self) -> str:
        shapes = (f"{name}={list(getattr(self, name).shape)}" for name in self._tensors)
        return ", ".join([self.kaldi_type, *shapes])


def short_type(layer: Layer) -> str:
    return layer.type.removesuffix("Component")


def own_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Copies, in Kaldi's own dtypes."""
    return {
        name: tensor.torch().to(torch.float64 if tensor.dtype == "float64" else torch.float32, copy=True)
        for name, tensor in checkpoint.items()
    }


def describe(component: Description, name: str, tensors: Mapping[str, Tensor]) -> Layer:
    """Attributes go by Kaldi's tokens. nnet1's header gives InputDim and OutputDim, and its bare values Values."""
    items: list[Any] = ["<Values>"]
    for item in component["items"]:
        if isinstance(item, str):
            items.append(item)
        elif item[0] in ("f", "d", "n"):
            items.append([item[0], int(item[1]) if _is_integer(item[1]) else float(item[1])])
        elif item[0] not in ("M", "V", "net", "component"):
            items.append(item)
        elif items and isinstance(items[-1], str):
            items.pop()  # The token only labels a tensor.
    attributes = networks.fields(items)
    if attributes.get("Values") is True:
        del attributes["Values"]
    if "input_dim" in component:
        attributes.update(InputDim=component["input_dim"], OutputDim=component["output_dim"])
    names = [array["name"] for array in networks.arrays(component)]
    own = {full.removeprefix(f"{name}."): tensors[full] for full in names}
    return Layer(component["type"], name, attributes, own)


def place(root: nn.Module, name: str, module: nn.Module) -> None:
    """Put a module at a dotted name. Place `a` before `a.b`."""
    *path, last = name.split(".")
    _container(root, path)._modules[last] = module


def find(root: nn.Module, name: str) -> nn.Module:
    return _container(root, name.split("."))


def keep_the_rest(root: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Whatever no layer holds, such as priors and training statistics, becomes a buffer."""
    held = set(root.state_dict())
    for name, tensor in tensors.items():
        if name not in held:
            *path, last = name.split(".")
            _container(root, path)._buffers[last] = tensor


@contextmanager
def trying(layer: Layer, input_dim: int) -> Iterator[None]:
    """Around a trial run, which finds the sizes that do not fit while the layer can still be named."""
    try:
        with torch.no_grad():
            yield
    except (RuntimeError, ValueError, LookupError, ArithmeticError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"layer {layer.name!r}, of type {layer.type}, does not work on its {input_dim} inputs: {cause}"
        ) from error


def as_batch(feats: Tensor, dim: int | None) -> Tensor:
    """Check a caller's features, and give them as [batch, frames, dim]."""
    if not isinstance(feats, Tensor) or not feats.is_floating_point():
        raise UsageError("the features must be a floating-point torch.Tensor")
    if feats.ndim not in (2, 3) or feats.shape[-2] == 0 or (dim is not None and feats.shape[-1] != dim):
        raise UsageError(
            f"the features must be [frames, {dim or 'dim'}] or [batch, frames, {dim or 'dim'}] with at least "
            f"one frame, not {list(feats.shape)}"
        )
    return feats if feats.ndim == 3 else feats[None]


def _container(module: nn.Module, path: list[str]) -> nn.Module:
    # Not through attributes: Kaldi allows names such as `train` and `type`, which add_module refuses.
    for part in path:
        child = module._modules.get(part)
        if child is None:
            child = module._modules[part] = Container()
        module = child
    return module


def _is_integer(value: float | str) -> bool:
    return isinstance(value, str) and value.lstrip("+-").isdigit()


def _snake_case(token: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", token).lower()
