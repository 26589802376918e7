"""From a module tree and its state dict to a PyTorch module."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import nn

from tensorferry.checkpoint import Checkpoint, description
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError, listing
from tensorferry.formats.torch7.network.graph import Node
from tensorferry.formats.torch7.network.layouts import Layout
from tensorferry.formats.torch7.network.modules import Module, graph_steps
from tensorferry.nn.registry import Layer, registered, unsupported
from tensorferry.nn.torch7 import containers
from tensorferry.nn.torch7.builders import BUILDERS, Unsupported
from tensorferry.tensors.tensor import Tensor, identity_of, torch_copy


def assemble(root: Module, checkpoint: Checkpoint) -> nn.Module:
    network = _Assembler(description.retie(checkpoint)).build(root)
    _tie_parameters(network)
    return network


class _Assembler:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._loaded: dict[Hashable, torch.Tensor] = {}

    def build(self, module: Module, computed_weight: Tensor | None = None) -> nn.Module:
        class_name, place = module.node.class_name, module.path or "(root)"
        custom = registered("torch7", class_name)
        builder = custom or BUILDERS.get(module.kind)
        if builder is None:
            raise unsupported("torch7", class_name, place)
        tensors = {
            name: self._load(self._checkpoint[join(module.path, name)]) for name in module.tensor_names()
        }
        if computed_weight is not None:
            tensors.setdefault("weight", self._load(computed_weight))
        layer = Layer(class_name, place, module.attributes() | self._children(module), tensors)
        if custom:
            return custom(layer)
        try:
            return _with_tensors(builder(layer), layer)
        except Unsupported as error:
            raise unsupported("torch7", class_name, place, str(error)) from None
        except KeyError as error:
            raise unsupported("torch7", class_name, place, f"has no usable field {error}") from None
        except (TypeError, ValueError, IndexError, RuntimeError, AssertionError) as error:
            raise InputError(
                f"layer {place!r}, of type {class_name}, has invalid settings: {error}"
            ) from error

    def _children(self, module: Module) -> dict[str, Any]:
        """The built children as attributes: a list under "modules", and the others under their own names."""
        if module.kind == "WeightNorm":
            return {"modules": [self._normalized_child(module)]}
        built = {name: self.build(child) for name, child in module.children.items()}
        found: dict[str, Any] = {name: child for name, child in built.items() if not name.isdigit()}
        if len(found) < len(built) or "modules" in module.node.fields:
            found["modules"] = [child for name, child in built.items() if name.isdigit()]
        if module.kind == "gModule":
            found["steps"] = _steps(module)
        return found

    def _normalized_child(self, module: Module) -> nn.Module:
        """Build the child of a WeightNorm. Its weight is not stored, so `v` stands in for it."""
        child, attributes = module.children["0"], module.attributes()
        direction = self._checkpoint[join(module.path, "v")]
        weight = direction.reshape(attributes.get("weightSize", direction.shape))
        built = self.build(child, Layout.of(child, "weight", weight).to_pytorch(weight))
        return built if "weight" in child.state else containers.without_weight(built)

    def _load(self, tensor: Tensor) -> torch.Tensor:
        if identity_of(tensor) not in self._loaded:
            self._loaded[identity_of(tensor)] = torch_copy(tensor)
        return self._loaded[identity_of(tensor)]


def _with_tensors(module: nn.Module, layer: Layer) -> nn.Module:
    """Put a layer's tensors in place of the empty ones that its builder declared."""
    declared = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
    if extra := [name for name in layer.tensors if name not in declared]:
        raise Unsupported(f"has the unexpected tensors {listing(extra)}")
    for name, empty in declared.items():
        tensor = layer.tensors[name]
        if tensor.shape != empty.shape:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(empty.shape)}")
        setattr(module, name, nn.Parameter(tensor) if isinstance(empty, nn.Parameter) else tensor)
    return module


def _tie_parameters(network: nn.Module) -> None:
    """Weights that share their memory become one parameter, so that they train as one."""
    first: dict[Hashable, nn.Parameter] = {}
    for module in network.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            key = (parameter.data_ptr(), parameter.shape, parameter.stride(), parameter.dtype)
            setattr(module, name, first.setdefault(key, parameter))


def _steps(graph: Module) -> list[containers.Step]:
    """An nngraph network's nodes in running order, up to its output."""

    def data_of(field: str) -> Node | None:
        node = graph.node.child(field)
        return node.child("data") if node else None

    positions: dict[Node, int] = {}
    steps, children = [], 0
    for data in graph_steps(graph.node):
        sources = data.listed("mapindex")
        if not all(source in positions for source in sources):
            break
        has_module, index = data.child("module") is not None, data.fields.get("selectindex")
        takes_input = not sources and (not has_module or data is data_of("innode") or not data_of("innode"))
        inputs = None if takes_input else tuple(positions[source] for source in sources)
        steps.append(
            containers.Step(inputs, children if has_module else None, index if type(index) is int else None)
        )
        if data is data_of("outnode"):
            return steps
        positions[data] = len(positions)
        children += has_module
    raise InputError(f"the nodes of the nn.gModule at {graph.path or '(root)'!r} do not lead to its output")
