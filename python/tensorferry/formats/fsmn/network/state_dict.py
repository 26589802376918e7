"""An FSMN under FunASR's or WeKWS's names. Its description (docs/networks.md) has the strides and the softmax."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.checkpoint.json_value import JsonValue
from tensorferry.errors import InputError, listing
from tensorferry.formats.fsmn.network.model import (
    CTC_LAYERS,
    FIRST_WEIGHT,
    NORMALISATION,
    Fsmn,
    Sizes,
    affine_shapes,
    is_in_encoder,
)
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor

KIND = "fsmn"

_WRAPPERS = ("state_dict.", "model.", "model_state_dict.")
_WEKWS_PLACES = {"linear": 0, "fsmn_block": 1, "affine": 2}


class Naming(NamedTuple):
    """How a state dict spells the names of `Sizes.shapes`."""

    wrapper: str  # such as "state_dict.module."
    encoder: str  # "encoder.", "backbone." or nothing
    is_wekws: bool

    @staticmethod
    def usual(is_wekws: bool) -> Naming:
        return Naming("", "backbone." if is_wekws else "encoder.", is_wekws)

    @staticmethod
    def find(names: Collection[str]) -> Naming | None:
        prefixes = [name.removesuffix(FIRST_WEIGHT) for name in names if name.endswith(FIRST_WEIGHT)]
        if not prefixes:
            return None
        prefix = min(prefixes, key=lambda found: not found.startswith(_WRAPPERS))
        wrapper = re.sub(r"\b(encoder|backbone)\.$", "", prefix)
        return Naming(wrapper, prefix.removeprefix(wrapper), f"{prefix}fsmn.0.0.linear.weight" in names)

    def stored(self, name: str) -> str:
        """The name in the file for one of the model's names."""
        if self.is_wekws and name.startswith("fsmn."):
            _, block, layer, rest = name.split(".", 3)
            name = f"fsmn.{block}.{_WEKWS_PLACES[layer]}.{rest}"
        return self.wrapper + (self.encoder if is_in_encoder(name) else "") + name


def read(checkpoint: Checkpoint) -> Fsmn:
    """The model in a state dict. Tensors beside that, such as an optimizer's, are passed over."""
    naming = Naming.find(checkpoint)
    if naming is None:
        raise InputError(
            f"it is not an FSMN in Kaldi's form, nor in PyTorch's: no name ends in {FIRST_WEIGHT!r}"
        )
    inside = {name: tensor for name, tensor in checkpoint.items() if name.startswith(naming.wrapper)}
    sizes = _sizes(inside, naming)
    shapes = {**_normalisation(inside, naming, sizes), **sizes.shapes(), **_ctc(inside, naming, sizes)}
    sources = {name: naming.stored(name) for name in shapes}
    check_weights(inside, {sources[name]: shape for name, shape in shapes.items()}, "an FSMN")
    if odd := [name for name, t in inside.items() if dtypes.kind(t.dtype) != "float" or not t.size]:
        raise InputError(f"an FSMN's tensors hold floating-point numbers, unlike {listing(odd)}")
    model = Fsmn(sizes, {name: inside[source] for name, source in sources.items()}, sources, naming.is_wekws)
    if checkpoint.network and checkpoint.network["kind"] == KIND:
        described = JsonValue(checkpoint.network)
        left, right = described["strides"].items(2)
        # A right stride that is not used may be anything.
        strides = left.integer(1), right.integer(1 if sizes.rorder else -(1 << 31))
        return model._replace(strides=strides, softmax=described["softmax"].optional(JsonValue.boolean))
    return model


def describe(model: Fsmn) -> dict[str, Any]:
    return {"kind": KIND, "strides": list(model.strides or (1, 1)), "softmax": model.softmax}


def _sizes(tensors: Mapping[str, Tensor], naming: Naming) -> Sizes:
    def size(name: str, axis: int) -> int:
        """0 where the tensor is missing or misshapen, which the check of every shape then reports."""
        tensor = tensors.get(naming.stored(name))
        return tensor.shape[axis] if tensor is not None and axis < tensor.ndim else 0

    block = re.compile(re.escape(naming.wrapper + naming.encoder) + r"fsmn\.([0-9]+)\.")
    return Sizes(
        input_dim=size(FIRST_WEIGHT, 1),
        input_affine_dim=size(FIRST_WEIGHT, 0),
        fsmn_layers=max(len({match[1] for name in tensors if (match := block.match(name))}), 1),
        linear_dim=size("in_linear2.linear.weight", 0),
        proj_dim=size("fsmn.0.linear.linear.weight", 0),
        lorder=size("fsmn.0.fsmn_block.conv_left.weight", 2),
        rorder=size("fsmn.0.fsmn_block.conv_right.weight", 2),
        output_affine_dim=size("out_linear1.linear.weight", 0),
        output_dim=size("out_linear2.linear.weight", 0),
        output_dim2=size("out_linear2_2.linear.weight", 0) or None,
    )


def _normalisation(names: Collection[str], naming: Naming, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    is_present = any(naming.stored(name) in names for name in NORMALISATION)
    return dict.fromkeys(NORMALISATION if is_present else (), (sizes.input_dim,))


def _ctc(tensors: Mapping[str, Tensor], naming: Naming, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, inputs in zip(CTC_LAYERS, sizes.heads, strict=False):
        if (weight := tensors.get(naming.stored(f"{layer}.weight"))) is not None and weight.ndim:
            shapes |= affine_shapes(layer, weight.shape[0], inputs)
    return shapes
