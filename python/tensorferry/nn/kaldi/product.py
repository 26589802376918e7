"""The matrix product that takes most of a network's time."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from tensorferry.nn.tracing import is_exporting, is_recording

_FEWEST_MULTIPLICATIONS = 1 << 22


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, but large products in plain CPU inference go to oneDNN.

    PyTorch would use MKL, which runs at half the speed on AMD processors that have AVX-512.
    """
    if x.ndim == 4 and is_exporting():  # It cannot prove that frames times blocks divides by the frames.
        return functional.linear(x.transpose(1, 2), weight, bias).transpose(1, 2)
    if _is_plain_inference(x, weight) and x.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
        return product
    return functional.linear(x, weight, bias)


def _is_plain_inference(x: Tensor, weight: Tensor) -> bool:
    """Whether oneDNN's operator may be used. It has no gradient, and must not end up in an exported graph."""
    return (
        not (torch.is_grad_enabled() or is_recording())
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.shape[-1] == weight.shape[-1]
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
