"""`--dtype`: casting a checkpoint's floating-point tensors, and reporting what that loses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.selection import convert_each
from tensorferry.errors import check_choice
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, cast_counting


def float_dtype(option: object) -> str | None:
    """The name of the dtype that --dtype asks for, if it was given."""
    dtype = None if option is None else dtypes.named(option)
    check_choice("--dtype", dtype, dtypes.FLOATS, optional=True)
    return dtype


def cast_floats(checkpoint: Checkpoint, dtype: str | None, allow_overflow: bool = False) -> Checkpoint:
    """Cast the floating-point tensors. Integers are counters and indices, and are left alone."""
    if dtype is None:
        return checkpoint
    tally = _core.CastTally(allow_overflow)

    def cast(tensor: Tensor) -> Tensor:
        return cast_counting(tensor, dtype, tally) if dtypes.kind(tensor.dtype) == "float" else tensor

    result = convert_each(checkpoint, f"cast to {dtype}", cast)
    result.provenance.casts[tally] = dtype
    result.companions = checkpoint.companions.with_dtype(dtype)
    return result


@contextmanager
def reporting_losses(checkpoints: Iterable[Checkpoint], warn: Callable[[str], None]) -> Iterator[None]:
    """Warn of the values that casts lose within the block, which should read each tensor once."""
    casts = {tally: dtype for each in checkpoints for tally, dtype in each.provenance.casts.items()}
    before = {tally: (tally.overflowed, tally.zeroed) for tally in casts}
    yield
    for tally, dtype in casts.items():
        if overflowed := tally.overflowed - before[tally][0]:
            warn(f"the cast to {dtype} made finite values infinite: {overflowed}")
        if zeroed := tally.zeroed - before[tally][1]:
            warn(f"the cast to {dtype} made tiny values zero: {zeroed}")
