"""What PyTorch's pickles mean, beyond the names that any pickle may use."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

from tensorferry.containers.arrays import Unfinished
from tensorferry.containers.unpickling import Unpickler
from tensorferry.formats.torch import tensors
from tensorferry.objects import Global, Object
from tensorferry.tensor import Tensor
from tensorferry.tree import TORCH_NAMES, TorchConstant, join

_PARAMETER = "torch.nn.parameter.Parameter"
_GRAPH_MODULE = "torch.fx.graph_module.reduce_graph_module"
_FROM_TYPE = {
    f"torch.{module}._rebuild_from_type{version}"
    for module in ("_tensor", "tensor")
    for version in ("", "_v2")
}


class TorchUnpickler(Unpickler):
    FUNCTIONS: ClassVar[dict[str, Callable[..., Any]]] = {**Unpickler.FUNCTIONS, **tensors.FUNCTIONS}

    def __init__(self) -> None:
        super().__init__()
        self.resolve: Callable[[Any], Any] | None = None  # gives the storage or tensor for a persistent id

    def name(self, module: Any, name: Any) -> Any:
        return (
            TorchConstant(name, None)
            if module == "torch" and type(name) is str and name in TORCH_NAMES
            else super().name(module, name)
        )

    def knows(self, name: str) -> bool:
        symbol = Global(*name.rsplit(".", 1))
        is_class = tensors.element_type(symbol, "Storage") or tensors.element_type(symbol, "Tensor")
        return (
            super().knows(name)
            or bool(is_class)
            or name in _FROM_TYPE
            or name in (_PARAMETER, "torch.Tensor")
        )

    def persistent(self, identifier: Any) -> Any:
        if type(identifier) is tuple and identifier[0] == "module":  # a class, with its source code
            return identifier[1]
        return self.resolve(identifier) if self.resolve else super().persistent(identifier)

    def call(self, function: Any, arguments: Any) -> Any:
        name = str(function) if isinstance(function, Global) else ""
        if name in self.FUNCTIONS or name in self.MAPPINGS:
            return super().call(function, arguments)
        if name in _FROM_TYPE and str(arguments[0]) not in _FROM_TYPE:
            return self.build(self.call(arguments[0], arguments[2]), arguments[3])
        if name == _GRAPH_MODULE:  # Its first argument is the state that any other module is built from.
            return self.build(Object(function), arguments[0])
        # In 2017 a tensor was created empty, and a Parameter around a tensor or from its state.
        if dtype := tensors.element_type(function, "Tensor"):
            return Unfinished(
                name, lambda state: state[0].tensor(*state[1:4]) if state[0] else Tensor.full([0], 0, dtype)
            )
        if name == _PARAMETER:
            return arguments[0] if arguments else Unfinished(name, lambda state: state[0])
        return super().call(function, arguments)

    def build(self, target: Any, state: Any) -> Any:
        if isinstance(target, Tensor):
            return (
                state[0]
                if type(state) is tuple and len(state) == 5 and isinstance(state[0], Tensor)
                else target
            )
        if type(target) is Object and isinstance(state, dict):
            if isinstance(state.get("_parameters"), dict) and isinstance(state.get("_modules"), dict):
                return self._module(target, state)
            if target.class_name.startswith("__torch__."):
                return self._script_module(target, state)
        return super().build(target, state)

    def _module(self, module: Object, state: dict[str, Any]) -> Object:
        """Reduce a whole nn.Module to its state dict. Its children have been reduced already."""
        transient = state.get("_non_persistent_buffers_set", ())
        own = {**state["_parameters"], **state.get("_buffers", {})}
        module.state = OrderedDict((k, v) for k, v in own.items() if v is not None and k not in transient)
        others = [key for key, value in state.items() if isinstance(value, Tensor)]
        module.omitted = dict.fromkeys([*transient, *others], "not part of the module's state dict")
        self._absorb(module, state["_modules"])
        return module

    def _script_module(self, module: Object, state: dict[str, Any]) -> Object:
        """TorchScript keeps parameters, children and settings side by side; the settings are not weights."""
        plain = (bool, int, float, str, type(None))
        children = {
            key: value
            for key, value in state.items()
            if isinstance(value, Object) and value.omitted is not None
        }
        module.state = OrderedDict(
            (k, v) for k, v in state.items() if not isinstance(v, plain) and k not in children
        )
        module.omitted = {}
        self._absorb(module, children)
        return module

    def _absorb(self, module: Object, children: dict[str, Any]) -> None:
        assert module.omitted is not None
        for name, child in children.items():
            if isinstance(child, Object) and child.omitted is not None and child is not module:
                self.spend(sum(1 + len(key) // 64 for key in (*child.state, *child.omitted)))
                module.state.update((join(name, key), value) for key, value in child.state.items())
                module.omitted.update((join(name, key), why) for key, why in child.omitted.items())
            elif child is not None:
                module.state[name] = child
