"""The state dict of a pickled module, worked out from its attributes without its class."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Global, Object, Reading, holds_tensors
from tensorferry.checkpoint.tree import TorchConstant, join
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.containers.unpickling.subclasses import Annotated, Wrapper, is_coded
from tensorferry.tensors.tensor import Tensor

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_QUANTIZED = re.compile(r"(__torch__\.)?torch\.(ao\.)?nn\.(intrinsic\.)?quantized\.")
# A quantized convolution pickles itself as a tuple. These are at its end, before the training flag.
_QUANTIZED_CONV_FIELDS = ("weight", "bias", "scale", "zero_point")

ScriptSource = Callable[[str], str]


def is_module(value: Any) -> bool:
    return isinstance(value, Object) and _module_attributes(value) is not None


def read_module(module: Object, unpickler: BaseUnpickler, script_source: ScriptSource) -> Reading:
    walk = _Walk(unpickler, script_source)
    walk.add(module, "")
    note = f"{module.class_name} was read as its state dict"
    return Reading(walk.state, note, transient=walk.transient, unsaved=walk.unsaved)


def _module_attributes(module: Object) -> dict[Any, Any] | None:
    """The `__dict__` that the module had, wherever its way of pickling puts that. None for another object."""
    name = module.class_name
    if name.startswith("__torch__.") and isinstance(module.state, dict):
        return module.state
    if name == "torch._dynamo.eval_frame.OptimizedModule" and module.arguments:  # from torch.compile
        return {"_parameters": {}, "_modules": {"_orig_mod": module.arguments[0]}}
    if _QUANTIZED.match(name) and type(module.state) is tuple and len(module.state) == 15:
        return {
            "_parameters": dict(zip(_QUANTIZED_CONV_FIELDS, module.state[10:], strict=False)),
            "_modules": {},
        }
    # torch.fx passes it to a function, and StyleGAN's persistent classes wrap it in one more dict.
    arguments = [argument for argument in module.arguments if isinstance(argument, dict)]
    for candidate in (module.attributes(), *arguments, *(argument.get("state") for argument in arguments)):
        if isinstance(candidate, dict) and all(
            isinstance(candidate.get(key), dict) for key in _REGISTRIES[::2]
        ):
            return candidate
    return None


class _Walk:
    """Collects the entries of a module and its descendants, in the order of `state_dict()`."""

    def __init__(self, unpickler: BaseUnpickler, script_source: ScriptSource) -> None:
        self.state: OrderedDict[str, Any] = OrderedDict()
        self.unsaved: list[tuple[str, Any]] = []
        self.transient: list[tuple[str, Any]] = []
        self._unpickler = unpickler
        self._script_source = script_source
        self._depth = _core.Limit("depth")
        self._ancestors: list[Object] = []

    def add(self, module: Any, path: str) -> None:
        attributes = _module_attributes(module) if isinstance(module, Object) else None
        if attributes is None:
            self._put(path, module)
            return
        if module in self._ancestors:
            return
        self._unpickler.spend((1 + len(attributes) // 16) * (1 + len(path) // 256))
        self._depth.check(len(self._ancestors), "a module")
        split = self._split_script if module.class_name.startswith("__torch__.") else self._split
        own, children, others = split(module, attributes, path)
        parameters = attributes.get("_parameters")
        _add_custom_state(
            module.class_name, parameters.values() if isinstance(parameters, dict) else (), own, others
        )
        for key, value in own.items():
            self._put(join(path, key), value)
        self.unsaved += [
            (join(path, key), value) for key, value in others.items() if _may_hold_tensors(value)
        ]
        self.unsaved += [(join(path, "class"), module.type)] if isinstance(module.type, Object) else []
        self._ancestors.append(module)
        for key, child in children.items():
            self.add(child, join(path, key))
        self._ancestors.pop()

    def _put(self, name: str, value: Any) -> None:
        if value is not None:
            self._unpickler.spend(1 + len(name) // 64)
            self.state[name if name not in self.state else f"{name}#{len(self.state)}"] = value

    def _split(self, module: Object, attributes: dict[Any, Any], path: str) -> tuple[dict[Any, Any], ...]:
        """Its parameters and persistent buffers, its children, and its other attributes."""
        buffers, transient = attributes.get("_buffers"), attributes.get("_non_persistent_buffers_set")
        own = dict(attributes["_parameters"])
        for key, value in buffers.items() if isinstance(buffers, dict) else ():
            if isinstance(transient, set) and key in transient:
                self.transient.append((join(path, key), value))
            else:
                own[key] = value
        others = {key: value for key, value in attributes.items() if key not in _REGISTRIES}
        arguments = [
            argument
            for argument in module.arguments
            if not isinstance(argument, dict) and not is_module(argument)
        ]
        others |= {"<arguments>": arguments, "<items>": module.items, "<entries>": module.entries}
        return own, attributes["_modules"], others

    def _split_script(
        self, module: Object, attributes: dict[Any, Any], path: str
    ) -> tuple[dict[Any, Any], ...]:
        """The same for TorchScript, which keeps them all side by side. Its code says which is which."""
        declared = self._declared_tensors(module.type)
        own, children, others = {}, {}, {}
        for key, value in attributes.items():
            if isinstance(value, Object) and not isinstance(value, Annotated | Wrapper):
                children[key] = value if is_module(value) or holds_tensors(value) else None
            elif str(key).startswith("constants.") or (
                _may_hold_tensors(value) if declared is None else key in declared
            ):
                own[key] = value
            else:
                others[key] = value
        return own, children, others

    def _declared_tensors(self, kind: Any) -> set[str] | None:
        """The parameters and buffers of a TorchScript class, if its code lists both."""
        if not isinstance(kind, Global):
            return None
        lists = r"\s+__parameters__ = \[(.*)\]\s+__buffers__ = \[(.*)\]"
        found = re.search(
            rf"^class {re.escape(kind.name)}\(Module\):{lists}", self._script_source(kind.module), re.M
        )
        return set(re.findall(r'"([^"]*)"', found[1] + found[2])) if found else None


def _may_hold_tensors(value: Any) -> bool:
    return (
        bool(value)
        if isinstance(value, dict | list | tuple | set)
        else not isinstance(value, str | int | float | None)
    )


def _add_custom_state(
    class_name: str, parameters: Iterable[Any], own: dict[Any, Any], others: dict[Any, Any]
) -> None:
    """Move to `own` what classes with a `state_dict` of their own would save."""
    if any(isinstance(value, Annotated) and "quant_state" in value.attributes() for value in own.values()):
        others.pop("quant_state", None)  # A bitsandbytes layer has its weight's tables a second time.
    if _QUANTIZED.match(class_name):
        _add_quantized_state(own, others)
    elif any(_is_int8_parameter(value) for value in own.values()):
        from tensorferry.containers.unpickling.bitsandbytes import add_int8_state

        add_int8_state(own, others)
    elif any(isinstance(value, Tensor) and is_coded(value) for value in parameters):
        # Coded weights are of no use without the scales, wherever the module keeps those.
        own.update((key, others.pop(key)) for key in list(others) if holds_tensors(others[key]))
    for key, value in list(others.items()):
        if isinstance(value, Object) and value.class_name == "torch.ScriptObject":  # packed weights
            del others[key]
            own[key] = value.state[0] if type(value.state) is tuple and len(value.state) == 2 else value


def _is_int8_parameter(value: Any) -> bool:
    return isinstance(value, Annotated) and "SCB" in value.attributes()


def _add_quantized_state(own: dict[Any, Any], others: dict[Any, Any]) -> None:
    """PyTorch's quantized layers keep these as Python values, and save the numbers as tensors."""
    for key, kind, dtype in (("scale", float, "float32"), ("zero_point", int, "int64")):
        value = own.get(key, others.get(key))
        if type(value) is kind:
            own[key] = Tensor.full([], value, dtype)
    if "_packed_params" in others and isinstance(others.get("dtype"), TorchConstant):
        own["dtype"] = others["dtype"]
