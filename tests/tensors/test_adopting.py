"""What a program passes to `save` is stored with its right values, or refused."""

import enum
from itertools import product

import numpy as np
import pytest
import torch

import tensorferry as tf

# PyTorch warns about its own quantized and nested tensors.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize(
    ("dtype", "scheme"),
    [*product([torch.int8, torch.uint8, torch.int32], ["tensor", "channel"]), (torch.uint8, "float channel")],
)
def test_quantized_values_are_pytorchs_to_the_bit(dtype, scheme):
    torch.manual_seed(0)
    codes, scales = torch.randint(-(2**30), 2**30, (8, 500)).to(dtype), torch.rand(8, dtype=torch.float64)
    if scheme == "tensor":
        quantized = torch._make_per_tensor_quantized_tensor(codes, scales[0].item(), 3)
    elif scheme == "channel":
        quantized = torch._make_per_channel_quantized_tensor(codes, scales, torch.arange(8), 0)
    else:
        quantized = torch._make_per_channel_quantized_tensor(codes, scales.float(), torch.rand(8) * 9, 0)
    assert torch.equal(tf.Tensor.from_array(quantized).dense().torch(), quantized.dequantize())


class Wrapper(torch.Tensor):
    """Has no memory of its own, like a DTensor or one of torchao's."""

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return torch.Tensor._make_wrapper_subclass(cls, [4])


class ForeignArray:
    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


def freed():
    tensor = torch.ones(1000)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, [4]), "Wrapper has no values of its own"),
        (freed, "no values of its own"),
        (lambda: torch.quantize_per_tensor(torch.ones(2, 4), 0.1, 0, torch.quint4x2), "quint4x2"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "unbind"),
        (ForeignArray, "numpy.asarray"),
    ],
)
def test_values_that_are_out_of_reach_are_refused(make, cause, tmp_path):
    with pytest.raises(tf.Error, match=f"'w'.*{cause}"):
        tf.save({"w": make()}, tmp_path / "a.pt")


def test_an_enum_of_strings_is_saved_by_its_value():
    mode = enum.Enum("Mode", {"FAST": "fast"}, type=str).FAST
    assert tf.Checkpoint({"mode": mode}).tree == {"mode": "fast"}
