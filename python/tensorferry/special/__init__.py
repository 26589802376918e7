"""Tensors that are more, or less, than an array of numbers. Only some formats can hold them."""

from tensorferry.special.quantized import QuantizedTensor
from tensorferry.special.sparse import SparseTensor
from tensorferry.special.valueless import MetaTensor, NonNumericArray

__all__ = ["MetaTensor", "NonNumericArray", "QuantizedTensor", "SparseTensor"]
