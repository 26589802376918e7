"""`diff`, and the comparison behind `--verify`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensorferry import _core, dtypes, formats, reading
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, ResourceError, UsageError, about, listing
from tensorferry.files.source import PathLike
from tensorferry.special import NonNumericArray
from tensorferry.tensor import Tensor, bytes_of
from tensorferry.threads import using_threads
from tensorferry.writing import Progress

if TYPE_CHECKING:
    from tensorferry.maps import Map


def diff(
    a: PathLike | Checkpoint,
    b: PathLike | Checkpoint,
    *,
    map: PathLike | Map | None = None,
    reverse: bool = False,
    layers: Mapping[str, str] | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    raw: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Compare the tensors of A, through `map` if given, with those of B. The result is what `diff --json` prints.

    Without a tolerance, dtypes and bits must be equal. With one, values of any two dtypes must
    satisfy |a - b| <= atol + rtol * |b|.
    """
    if not (atol >= 0 and rtol >= 0):
        raise UsageError("--atol and --rtol cannot be negative")
    if (reverse or layers) and map is None:
        raise UsageError("--reverse and --layer go with --map")
    with using_threads(threads):
        first, second = (side if isinstance(side, Checkpoint) else reading.open(side) for side in (a, b))
        if not raw:
            first, second = reading.interpreted(first), reading.interpreted(second)
        if map is not None:
            from tensorferry import maps

            first = maps.chosen(map, reverse).apply(first, layers=layers)
        first._check_growth()
        second._check_growth()
        common = [name for name in first if name in second]
        total, done, different = sum(first[name].nbytes for name in common), 0, []
        for name in common:
            with about(f"tensor {name!r}"):
                if difference := _difference(first[name], second[name], atol, rtol):
                    different.append({"name": name, **difference})
            done += first[name].nbytes
            if progress:
                progress(done, total)
    missing, extra = (
        [name for name in first if name not in second],
        [name for name in second if name not in first],
    )
    equal = not (missing or extra or different)
    return {
        "equal": equal,
        "compared": len(common),
        "missing": missing,
        "extra": extra,
        "different": different,
    }


def verify_written(checkpoint: Checkpoint, staged: str, format_name: str, target: str) -> None:
    """Read a staged file back, and fail unless it has the checkpoint's tensors."""
    try:
        written = reading.open(staged, from_=format_name)
        # A format that stores tensors under names or dtypes of its own has a hook that undoes this.
        as_read_back = formats.hook(format_name, "as_read_back")
        found = as_read_back(written, checkpoint) if as_read_back else written
        if len(found) == len(checkpoint) == 1:
            found = dict(zip(checkpoint, found.values(), strict=True))
        wrong = [
            name for name in checkpoint if name not in found or not _survived(checkpoint[name], found[name])
        ]
        wrong += [name for name in found if name not in checkpoint]
    except InputError as error:
        raise ResourceError(
            f"--verify could not read {target} back, so it was not published: {error}"
        ) from error
    if wrong:
        raise ResourceError(
            f"--verify found that {target} differs from its source, so it was not published: {listing(wrong)}"
        )


def _survived(original: Tensor, written: Tensor) -> bool:
    """A format may widen a dtype, as Kaldi does with half precision; the values must still be equal."""
    if original.size == written.size == 0:  # Text has one spelling for every empty array.
        return True
    if (original.dtype, written.dtype, written.kind) == ("float64", "float32", "dense"):
        written = Tensor(written._view.reparsed_as_doubles())
    difference = _difference(original, written, 0, 0)
    return difference is None or (difference["kind"] == "dtype" and difference.get("count") == 0)


def _difference(a: Tensor, b: Tensor, atol: float, rtol: float) -> dict[str, Any] | None:
    sides = {"dtypes": [a.dtype, b.dtype], "shapes": [list(a.shape), list(b.shape)]}
    if a.shape != b.shape:
        return {"kind": "shape", **sides}
    x, y = (_comparable(tensor) for tensor in (a, b))
    if x is None or y is None:
        return None if x is y and a.dtype == b.dtype else {"kind": "dtype", **sides}
    if _family(a) != _family(b):
        return {"kind": "dtype", **sides}
    found = _core.compare(x, y, atol, rtol)
    dtype_matters = x.dtype != y.dtype and not (atol or rtol)
    if not found.count and not dtype_matters:
        return None
    sizes = {"max_abs": found.max_absolute, "max_rel": found.max_relative}
    return {
        "kind": "dtype" if dtype_matters else "values",
        **sides,
        "count": found.count,
        "elements": x.count,
        "first": found.first if found.count else None,
        **{key: size if math.isfinite(size) else None for key, size in sizes.items()},
    }


def _comparable(tensor: Tensor) -> _core.View | None:
    if isinstance(tensor, NonNumericArray):
        return bytes_of(tensor.data)
    return None if tensor.kind == "meta" else tensor.dense()._view


def _family(tensor: Tensor) -> str:
    """Values can be compared within a family: all real types, all complex types, or one type of anything else."""
    kind = "float" if tensor.kind == "quantized" else dtypes.kind(tensor.dtype)
    return tensor.dtype if kind == "opaque" else kind if kind == "complex" else "real"
