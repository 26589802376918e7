"""The registry of layers that users add, and the error for a layer that nobody has added."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorferry.errors import InputError, check_choice

if TYPE_CHECKING:
    import torch

_FAMILIES = ("nnet1", "nnet2", "nnet3", "torch7")


class Layer(NamedTuple):
    """One layer of a file: its type, its place, its plain attributes and its tensors by their short names."""

    type: str
    name: str
    attributes: Mapping[str, Any]
    tensors: Mapping[str, torch.Tensor]


Builder = Callable[[Layer], "torch.nn.Module"]
_registered: dict[tuple[str, str], Builder] = {}


def register_layer(family: str, type: str) -> Callable[[Builder], Builder]:
    """Decorate a function or class that makes a module from a `Layer`. It takes precedence over a built-in one.

    The module should hold the layer's tensors under the same names, so that its state dict fits the file.

    Args:
        family: "nnet1", "nnet2", "nnet3" or "torch7".
        type: The layer's type as the file spells it, such as "SwishComponent" or "nn.Swish".
    """
    check_choice("the family", family, _FAMILIES)

    def register(builder: Builder) -> Builder:
        _registered[family, type.strip("<>")] = builder
        return builder

    return register


def registered(family: str, type: str) -> Builder | None:
    return _registered.get((family, type))


def unsupported(
    family: str, type: str, place: str, reason: str = "has no PyTorch counterpart here"
) -> InputError:
    return InputError(
        f"layer {place!r}, of type {type}, {reason}; its weights still convert, and "
        f"tensorferry.nn.register_layer({family!r}, {type!r}) adds a forward pass"
    )
