"""`diff`, and the comparison behind `--verify`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.api import reading
from tensorferry.api.computing import dequantized, quantization_of
from tensorferry.checkpoint import Checkpoint, check_growth
from tensorferry.errors import InputError, ResourceError, UsageError, about, listing
from tensorferry.files.source import PathLike
from tensorferry.formats import registry
from tensorferry.plugin.registry import writer_of
from tensorferry.runtime import Progress, using_threads
from tensorferry.tensors import dtypes, many
from tensorferry.tensors.encodings.sparse import Sparse
from tensorferry.tensors.encodings.valueless import NonNumeric
from tensorferry.tensors.tensor import Tensor, bytes_of, encoding_of, view_of

if TYPE_CHECKING:
    from tensorferry.maps import MapOption


def diff(
    a: PathLike | Checkpoint,
    b: PathLike | Checkpoint,
    *,
    map: MapOption | None = None,
    reverse: bool = False,
    layers: Mapping[str, str] | None = None,
    set: Mapping[str, int] | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    raw: bool = False,
    dequantize: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Compare the tensors of A, through `map` if given, with those of B. The result is what `diff --json` prints.

    Without a tolerance, dtypes and bits must be equal. With one, values of any two dtypes must
    satisfy |a - b| <= atol + rtol * |b|. A quantised model is compared by value with one that is not
    quantised in the same way, and with `dequantize` in any case.

    Args:
        a: A source or a `Checkpoint`.
        b: The one to compare it with.
        map: Name maps to apply to A first, as in `convert`.
        reverse: Apply their inverse.
        layers: Layer kinds by glob, for maps that ask.
        set: Sizes by name, for maps that calculate.
        atol: The absolute difference to allow.
        rtol: The difference to allow relative to B.
        raw: Compare the tensors as they are stored.
        dequantize: Compare quantised models by value even if both have one scheme.
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
    """
    if not (atol >= 0 and rtol >= 0):
        raise UsageError("--atol and --rtol cannot be negative")
    if (reverse or layers or set) and not map:
        raise UsageError("--reverse, --layer and --set go with --map")
    with using_threads(threads):
        first, second = (side if isinstance(side, Checkpoint) else reading.open(side) for side in (a, b))
        if not raw:
            first, second = reading.interpreted(first), reading.interpreted(second)
        if dequantize or (not raw and quantization_of(first) != quantization_of(second)):
            first, second = _by_value(first, second, required=dequantize)
        if map is not None:
            from tensorferry.maps import Chain

            first = Chain(map, reverse, layers, set).apply(first)
        check_growth(first)
        check_growth(second)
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


def _by_value(first: Checkpoint, second: Checkpoint, *, required: bool) -> tuple[Checkpoint, Checkpoint]:
    """Both models with ordinary weights. A copy of a quantised model that lacks its config is left as it is."""
    if (
        not required
        and first.keys() == second.keys()
        and all(first[n].dtype == second[n].dtype for n in first)
    ):
        return first, second
    return dequantized(first), dequantized(second)


def verify_written(checkpoint: Checkpoint, staged: str, format_name: str, target: str) -> None:
    """Read a staged file back, and fail unless it has the checkpoint's tensors."""
    try:
        written = reading.open(staged, from_=format_name)
        read_back = writer_of(registry.named(format_name)).read_back
        found = read_back(written, checkpoint) if read_back else written
        if len(found) == len(checkpoint) == 1:
            found = dict(zip(checkpoint, found.values(), strict=True))
        wrong = _find_changed(checkpoint, found)
    except InputError as error:
        raise ResourceError(
            f"--verify could not read {target} back, so it was not published: {error}"
        ) from error
    if wrong:
        raise ResourceError(
            f"--verify found that {target} differs from its source, so it was not published: {listing(wrong)}"
        )


def _find_changed(checkpoint: Checkpoint, found: Mapping[str, Tensor]) -> list[str]:
    """The names that only one side has, or else those whose values differ."""
    names = list(checkpoint)
    is_in_order = names == list(found)
    if not is_in_order and (strays := set(names).symmetric_difference(found)):
        return sorted(strays)
    originals = list(checkpoint.values())
    copies = list(found.values() if is_in_order else map(found.__getitem__, names))
    doubtful = many.perhaps_different(originals, copies)
    return [names[index] for index in doubtful if not _survived(originals[index], copies[index])]


def _survived(original: Tensor, written: Tensor) -> bool:
    """A format may widen a dtype that it lacks; the values must still be equal."""
    if original.size == written.size == 0:  # Text has one spelling for every empty array.
        return True
    if (original.dtype, written.dtype, written.kind) == ("float64", "float32", "dense"):
        written = Tensor(view_of(written).reparsed_as_doubles())
    difference = _difference(original, written, 0, 0)
    return difference is None or (difference["kind"] == "dtype" and difference.get("count") == 0)


def _difference(a: Tensor, b: Tensor, atol: float, rtol: float) -> dict[str, Any] | None:
    sides = {"dtypes": [a.dtype, b.dtype], "shapes": [list(a.shape), list(b.shape)]}
    if a.shape != b.shape:
        return {"kind": "shape", **sides}
    x: _core.View | None
    y: _core.View | None
    first, second, positions = encoding_of(a), encoding_of(b), None
    if isinstance(first, Sparse) and isinstance(second, Sparse):
        x, y, positions = first.side_by_side(second)
    else:
        x, y = _comparable(a), _comparable(b)
    if x is None or y is None:
        return None if x is y and a.dtype == b.dtype else {"kind": "dtype", **sides}
    if _family(a) != _family(b):
        return {"kind": "dtype", **sides}
    found = _core.compare(x, y, atol, rtol)
    dtype_matters = x.dtype != y.dtype and not (atol or rtol)
    if not found.count and not dtype_matters:
        return None
    place = found.first if positions is None or not found.count else int(positions[found.first])
    sizes = {"max_abs": found.max_absolute, "max_rel": found.max_relative}
    return {
        "kind": "dtype" if dtype_matters else "values",
        **sides,
        "count": found.count,
        "elements": x.count if positions is None else a.size,
        "first": place if found.count else None,
        **{key: size if math.isfinite(size) else None for key, size in sizes.items()},
    }


def _comparable(tensor: Tensor) -> _core.View | None:
    encoding = encoding_of(tensor)
    if isinstance(encoding, NonNumeric):
        return bytes_of(encoding.data)
    return encoding.decode() if encoding else view_of(tensor)


def _family(tensor: Tensor) -> str:
    """Values can be compared within a family: all real types, all complex types, or one type of anything else."""
    kind = "float" if tensor.kind == "quantized" else dtypes.kind(tensor.dtype)
    return tensor.dtype if kind == "opaque" else kind if kind == "complex" else "real"
