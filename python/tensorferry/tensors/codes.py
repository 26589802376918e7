"""The two lazy steps that quantisation schemes are made of: unpacking small integers, and scaling them."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors.tensor import Tensor, view_of

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def unpack(packed: Tensor, count: int, bits: int, *, high_first: bool = False, addend: int = 0) -> Tensor:
    """The first `count` unsigned integers of `bits` bits along the last axis, as uint8.

    They start at the lowest bit of each word, or with `high_first` at the high nibble of each byte.
    `addend` is added to each 32-bit word first, and may carry from one integer into the next.
    """
    if not packed.ndim or not 0 <= count <= packed.shape[-1] * 64:
        raise InputError(f"packed codes of shape {list(packed.shape)} cannot hold rows of {count}")
    rows = packed.reshape(math.prod(packed.shape[:-1]), packed.shape[-1])
    codes = _core.unpack_codes(view_of(rows), count, bits, high_first, addend)
    return Tensor(codes).reshape(*packed.shape[:-1], count)


def scale(
    codes: Tensor,
    scales: Tensor,
    block: Sequence[int],
    *,
    levels: Tensor | None = None,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    divisor: float = 1.0,
) -> Tensor:
    """(level - zero) * (scale / divisor) for each one-byte code, in float32.

    Args:
        codes: A matrix, or a stack of matrices.
        scales: One for each block. Blocks at the edges may be partial.
        block: The rows and columns of a block.
        levels: What each code stands for. By default it is the number that the code's dtype makes of it.
        zeros: The zero points, shaped like the scales.
        groups: For each column of codes, its column of scales, in place of the block's width.
        divisor: What every scale is divided by first.
    """
    levels = _own_levels(codes.dtype) if levels is None else levels
    return Tensor(
        _core.scale_codes(
            view_of(codes),
            view_of(levels.cast("float32")),
            view_of(scales.cast("float32")),
            block[0],
            block[1],
            None if zeros is None else view_of(zeros.cast("float32")),
            None if groups is None else view_of(groups.cast("int32")),
            divisor,
        )
    )


def levels_from(values: Sequence[float]) -> Tensor:
    """A table for `scale`, in which code i stands for `values[i]`."""
    data = struct.pack(f"<{len(values)}f", *values)
    return Tensor(_core.View(_core.Span.copy(data), "float32", [len(values)]))


def scale_fp4(packed: Tensor, scales: Tensor, group_size: int, divisor: float = 1.0) -> Tensor:
    """The values of E2M1 codes, two in a byte with the low nibble first, with a scale for each group of a row."""
    codes = unpack(packed, 2 * packed.shape[-1] if packed.ndim else 0, 4)
    levels = levels_from([*_E2M1, *(-value for value in _E2M1)])
    return scale(codes, as_scales(scales), (1, group_size), levels=levels, divisor=divisor)


def as_scales(stored: Tensor) -> Tensor:
    """Scales as numbers. Those stored as uint8 are the exponents of powers of two."""
    return stored.view("float8_e8m0fnu") if stored.dtype == "uint8" else stored


@functools.cache
def _own_levels(dtype: str) -> Tensor:
    every_code = Tensor(_core.View(_core.Span.copy(bytes(range(256))), "uint8", [256])).view(dtype)
    return levels_from(struct.unpack("<256f", every_code.cast("float32").tobytes()))
