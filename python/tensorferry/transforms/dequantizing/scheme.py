"""What a quantisation scheme provides, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from tensorferry.errors import InputError
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor

FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
# A uint8 scale is the exponent of a power of two.
SCALE_DTYPES = (*dtypes.FLOATS, "float8_e4m3fn", "float8_e8m0fnu", "uint8")

Config = Mapping[str, Any]


class Decoded(NamedTuple):
    """A dequantised weight.

    Attributes:
        values: In float32, not yet rounded.
        dtype: What the scheme's own library rounds them to; None for the dtype of the rest of the model.
        variant: What `inspect` and the report call this kind of storage.
        ending: What follows the stem in its name.
    """

    values: Tensor
    dtype: str | None
    variant: str
    ending: str = "weight"


class Stored:
    """The tensors of one quantised weight, whose names begin with one stem. It notes which of them are used."""

    def __init__(self, tensors: Mapping[str, Tensor], stem: str) -> None:
        self._tensors = tensors
        self.stem = stem
        self.used: list[str] = []

    def __contains__(self, ending: str) -> bool:
        return self.stem + ending in self._tensors

    def of_module(self) -> Stored:
        """For a stem that ends in `weight`: the same tensors and their neighbours, by the module's name."""
        module = Stored(self._tensors, self.stem.removesuffix("weight"))
        module.used = self.used
        return module

    def take(self, ending: str, allowed: Collection[str] = (), rank: int | None = None) -> Tensor:
        """The tensor with this ending, which must have one of the `allowed` dtypes and this `rank`."""
        name = self.stem + ending
        if name not in self._tensors:
            raise InputError(
                f"{name!r} is missing; if the model is in shards, give the folder with all of them"
            )
        tensor = self._tensors[name]
        if allowed and tensor.dtype not in allowed:
            raise InputError(f"{name!r} is {tensor.dtype}, where {' or '.join(allowed)} is due")
        if rank is not None and tensor.ndim != rank:
            raise InputError(f"{name!r} has shape {list(tensor.shape)}, where {rank} axes are due")
        self.used.append(name)
        return tensor


class Scheme(NamedTuple):
    """A way to store quantised weights.

    Attributes:
        method: Its `quant_method` in a model's config.
        stem_of: Given all tensors, one name, and whether the config names this scheme: the stem of a
            quantised weight, if that name shows one.
        decode: Given a weight's tensors and the quantisation config, which is empty if there is none.
        check: Refuses a config whose settings change the model in a way that `decode` does not undo.
        makes_linear: Whether its library turns GPT-2's Conv1D layers, which are [in, out], into linear ones.
    """

    method: str
    stem_of: Callable[[Mapping[str, Tensor], str, bool], str | None]
    decode: Callable[[Stored, Config], Decoded]
    check: Callable[[Config], object] = lambda config: None
    makes_linear: bool = False


def stem_before(name: str, ending: str) -> str | None:
    """What precedes `ending`, if that is the whole last part of a dotted name."""
    return name.removesuffix(ending) if name.rpartition(".")[2] == ending else None


def whole_number(config: Config, key: str) -> int:
    """A setting that the config must have."""
    value = config.get(key)
    if type(value) is not int or not 1 <= value < 2**31:
        raise InputError(f"the quantisation config's {key} is {value!r}, where a whole number is due")
    return value


def block_size(config: Config, key: str) -> tuple[int, int]:
    """A setting that gives the rows and columns of a block."""
    value = config.get(key)
    if not isinstance(value, list) or len(value) != 2:
        raise InputError(f"the quantisation config's {key} is {value!r}, where two sizes are due")
    return whole_number({key: value[0]}, key), whole_number({key: value[1]}, key)


def whole_matrix(codes: Tensor) -> tuple[int, int]:
    """The block that covers a matrix of codes."""
    if codes.ndim < 2:
        raise InputError(f"the codes have shape {list(codes.shape)}, which is no matrix")
    return max(codes.shape[-2], 1), max(codes.shape[-1], 1)


def needs_config(what: str) -> InputError:
    return InputError(f"the tensors do not tell {what}; put the model's config.json beside them")
