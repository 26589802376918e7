"""An FSMN: two affine layers, a stack of memory blocks, and one or two heads of two affine layers."""

from __future__ import annotations

from typing import NamedTuple

from tensorferry.tensors.tensor import Tensor

FIRST_WEIGHT = "in_linear1.linear.weight"
MEAN, INVERSE_DEVIATION = NORMALISATION = ("global_cmvn.mean", "global_cmvn.istd")
CTC_LAYERS = ("ctc.ctc_lo", "ctc2.ctc_lo")


class Sizes(NamedTuple):
    """A model's sizes, named as in FunASR's `encoder_conf`."""

    input_dim: int
    input_affine_dim: int
    fsmn_layers: int
    linear_dim: int
    proj_dim: int
    lorder: int
    rorder: int
    output_affine_dim: int
    output_dim: int
    output_dim2: int | None = None

    @property
    def heads(self) -> list[int]:
        """The output size of each."""
        return [size for size in (self.output_dim, self.output_dim2) if size is not None]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The encoder's tensors, in the order of FunASR's state dict."""
        shapes = affine_shapes("in_linear1.linear", self.input_affine_dim, self.input_dim)
        shapes |= affine_shapes("in_linear2.linear", self.linear_dim, self.input_affine_dim)
        for n in range(self.fsmn_layers):
            shapes[f"fsmn.{n}.linear.linear.weight"] = (self.proj_dim, self.linear_dim)
            shapes[f"fsmn.{n}.fsmn_block.conv_left.weight"] = (self.proj_dim, 1, self.lorder, 1)
            if self.rorder:
                shapes[f"fsmn.{n}.fsmn_block.conv_right.weight"] = (self.proj_dim, 1, self.rorder, 1)
            shapes |= affine_shapes(f"fsmn.{n}.affine.linear", self.linear_dim, self.proj_dim)
        for head in range(len(self.heads)):
            shapes |= affine_shapes(f"{head_layers(head)[0]}.linear", self.output_affine_dim, self.linear_dim)
        for head, size in enumerate(self.heads):
            shapes |= affine_shapes(f"{head_layers(head)[1]}.linear", size, self.output_affine_dim)
        return shapes


class Fsmn(NamedTuple):
    """A model. `tensors` has the names of `Sizes.shapes`, and may have `NORMALISATION` and `CTC_LAYERS` too."""

    sizes: Sizes
    tensors: dict[str, Tensor]
    sources: dict[str, str]  # each tensor's name in the file that it came from
    is_wekws: bool = False
    strides: tuple[int, int] | None = None  # left and right; None while unknown
    softmax: bool | None = None


def head_layers(head: int) -> tuple[str, str]:
    return ("out_linear1_2", "out_linear2_2") if head else ("out_linear1", "out_linear2")


def affine_shapes(layer: str, outputs: int, inputs: int) -> dict[str, tuple[int, ...]]:
    return {f"{layer}.weight": (outputs, inputs), f"{layer}.bias": (outputs,)}


def is_in_encoder(name: str) -> bool:
    return name not in NORMALISATION and not name.startswith(CTC_LAYERS)
