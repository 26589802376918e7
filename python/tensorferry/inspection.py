"""`inspect` and `check`: what a file holds, and whether it is sound."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

from tensorferry import _core, document, dtypes, reading
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about
from tensorferry.files.source import Inputs, PathLike
from tensorferry.special import QuantizedTensor, SparseTensor
from tensorferry.tensor import Tensor
from tensorferry.threads import using_threads
from tensorferry.writing import Progress


def inspect(
    source: PathLike,
    *,
    hash: bool = False,
    stats: bool = False,
    from_: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """List every tensor as it is stored. The result is what `inspect --json` prints."""

    def describe(name: str, tensor: Tensor) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": name, "dtype": tensor.dtype, "shape": list(tensor.shape)}
        if hash:
            entry["sha256"] = tensor.sha256()
        if tensor.kind != "dense":
            entry["kind"] = tensor.kind
        if isinstance(tensor, QuantizedTensor) and tensor.axis is None:
            entry.update(scale=tensor.scales[0], zero_point=tensor.zero_points[0])
        elif isinstance(tensor, QuantizedTensor):
            entry.update(scale=tensor.scales, zero_point=tensor.zero_points, axis=tensor.axis)
        if stats:
            entry["stats"] = _statistics(tensor.dense())
        return entry

    with using_threads(threads), reading.open(source, from_=from_) as checkpoint:
        return {
            "format": checkpoint.format,
            "tensors": _for_each(checkpoint, describe, progress)
            if hash or stats
            else [describe(*item) for item in checkpoint.items()],
            "elements": sum(tensor.size for tensor in checkpoint.values()),
            "bytes": sum(tensor.nbytes for tensor in checkpoint.values()),
            "ties": document.find_ties(checkpoint),
            "network": checkpoint.network["kind"] if checkpoint.network else None,
            "metadata": checkpoint.metadata,
            "warnings": checkpoint.warnings,
        }


def check(
    source: PathLike,
    *,
    from_: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Read every value and stored CRC. The result is what `check --json` prints.

    Damaged tensors are listed under "errors", and make "ok" false. NaNs, infinities and foreign globals are
    findings, not faults. A file whose structure cannot be read at all raises `InputError`.
    """

    def examine(name: str, tensor: Tensor) -> dict[str, Any]:
        try:
            values = tensor.parts[-1] if isinstance(tensor, SparseTensor) else tensor.dense()
            return {"name": name, **(_statistics(values) or {})}
        except InputError as error:
            return {"name": name, "error": str(error)}

    inputs = Inputs(os.fspath(source))
    archives = inputs.archives = []
    with using_threads(threads), reading.open(reading.locate(source, inputs), from_=from_) as checkpoint:
        results = _for_each(checkpoint, examine, progress)
        errors = [
            {"name": result["name"], "error": result["error"]} for result in results if "error" in result
        ]
        try:
            for archive in archives if not errors else ():
                _core.verify(list(archive.values()))
        except InputError as error:
            errors.append({"name": None, "error": str(error)})
        return {
            "ok": not errors,
            "format": checkpoint.format,
            "tensors": len(checkpoint),
            "errors": errors,
            "checksums": sum(archive.crc(name) != 0 for archive in archives for name in archive),
            "nan": sum(result.get("nan", 0) for result in results),
            "inf": sum(result.get("inf", 0) for result in results),
            "non_finite": [
                {key: result[key] for key in ("name", "nan", "inf")}
                for result in results
                if result.get("nan") or result.get("inf")
            ],
            "globals": sorted(set(checkpoint._globals)),
            "warnings": checkpoint.warnings,
        }


def _statistics(tensor: Tensor) -> dict[str, Any] | None:
    if tensor.kind != "dense":
        return None
    if dtypes.kind(tensor.dtype) == "opaque":
        _core.verify([tensor._view.source])
        return None
    found = _core.statistics(tensor._view)
    spread = math.sqrt(found.squared_deviation / max(found.finite, 1))
    moments = {"min": found.min, "max": found.max, "mean": found.mean, "std": spread}
    finite = {key: value if found.finite and math.isfinite(value) else None for key, value in moments.items()}
    return {**finite, "nan": found.nan, "inf": found.infinite}


def _for_each(
    checkpoint: Checkpoint, function: Callable[[str, Tensor], dict[str, Any]], progress: Progress | None
) -> list[dict[str, Any]]:
    checkpoint._check_growth()
    total, done, results = sum(tensor.nbytes for tensor in checkpoint.values()), 0, []
    for name, tensor in checkpoint.items():
        with about(f"tensor {name!r}"):
            results.append(function(name, tensor))
        done += tensor.nbytes
        if progress:
            progress(done, total)
    return results
