"""`inspect` and `check`: what a file holds, and whether it is sound."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

from tensorferry import _core
from tensorferry.api import reading
from tensorferry.api.computing import quantization_of
from tensorferry.checkpoint import Checkpoint, check_growth, description
from tensorferry.errors import InputError, about
from tensorferry.files.source import Inputs, PathLike
from tensorferry.formats import registry
from tensorferry.runtime import Progress, using_threads
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, encoding_of, view_of


def inspect(
    source: PathLike,
    *,
    hash: bool = False,
    stats: bool = False,
    network: bool = False,
    from_: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """List every tensor as it is stored. The result is what `inspect --json` prints.

    Args:
        source: A file, folder or URL.
        hash: Add the SHA-256 of each tensor's values.
        stats: Add each tensor's range, mean, deviation, and counts of NaNs and infinities.
        network: Add the layers of its network, with their sizes, and its context (docs/networks.md).
        from_: Read it as this format, whatever it looks like.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes read so far and their total.
    """

    def describe(name: str, tensor: Tensor) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": name, "dtype": tensor.dtype, "shape": list(tensor.shape)}
        if hash:
            entry["sha256"] = tensor.sha256()
        if encoding := encoding_of(tensor):
            entry.update(kind=encoding.kind, **encoding.details())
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
            "ties": description.find_ties(checkpoint),
            "network": checkpoint.network["kind"] if checkpoint.network else None,
            "quantization": quantization_of(checkpoint),
            "metadata": checkpoint.metadata,
            **(_outline(checkpoint) if network else {}),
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

    Args:
        source: Anything that `open` takes.
        from_: Its format. By default that is found from its content.
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
    """

    def examine(name: str, tensor: Tensor) -> dict[str, Any]:
        try:
            values = encoding.checked_values() if (encoding := encoding_of(tensor)) else view_of(tensor)
            return {"name": name, **((values and _statistics(Tensor(values))) or {})}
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
                _core.verify([archive[name] for name in archive])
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
            "globals": sorted(set(checkpoint.provenance.globals)),
            "warnings": checkpoint.warnings,
        }


def _statistics(tensor: Tensor) -> dict[str, Any] | None:
    if tensor.kind != "dense":
        return None
    if dtypes.kind(tensor.dtype) == "opaque":
        _core.verify([view_of(tensor).source])
        return None
    found = _core.statistics(view_of(tensor))
    spread = math.sqrt(found.squared_deviation / max(found.finite, 1))
    moments = {"min": found.min, "max": found.max, "mean": found.mean, "std": spread}
    finite = {key: value if found.finite and math.isfinite(value) else None for key, value in moments.items()}
    return {**finite, "nan": found.nan, "inf": found.infinite}


def _for_each(
    checkpoint: Checkpoint, function: Callable[[str, Tensor], dict[str, Any]], progress: Progress | None
) -> list[dict[str, Any]]:
    check_growth(checkpoint)
    total, done, results = sum(tensor.nbytes for tensor in checkpoint.values()), 0, []
    for name, tensor in checkpoint.items():
        with about(f"tensor {name!r}"):
            results.append(function(name, tensor))
        done += tensor.nbytes
        if progress:
            progress(done, total)
    return results


def _outline(checkpoint: Checkpoint) -> dict[str, Any]:
    """The keys that `--network` adds to the result of `inspect`. Its remarks join the checkpoint's warnings."""
    network = reading.interpreted(checkpoint)
    with about(checkpoint.provenance.inputs.name):
        outlines = (family.outline(network) for family in registry.families() if family.outline)
        if (found := next(filter(None, outlines), None)) is None:
            raise InputError("it describes no network; without --network, inspect lists its tensors")
    for message in network.warnings:
        checkpoint.warn(message)
    left, right = found.context or (None, None)
    return {
        "network": found.kind,
        "layers": [
            row._asdict() | {"inputs": [*row.inputs], "tensors": [*row.tensors]} for row in found.layers
        ],
        "parameters": found.parameters,
        "left_context": left,
        "right_context": right,
        "recurrent": found.is_recurrent,
    }
