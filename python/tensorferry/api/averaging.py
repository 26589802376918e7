"""`average`."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from tensorferry.api import reading
from tensorferry.api.companions import save_model
from tensorferry.api.computing import dequantized
from tensorferry.api.networks import select_part
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.api.target_files import TargetFiles
from tensorferry.checkpoint import Checkpoint, selection
from tensorferry.checkpoint.casting import float_dtype
from tensorferry.errors import UsageError, about
from tensorferry.files.source import PathLike
from tensorferry.formats import registry
from tensorferry.runtime import Progress
from tensorferry.transforms import averaging


def average(
    sources: Sequence[PathLike],
    target: PathLike,
    *,
    weights: Sequence[float] | str | None = None,
    select: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    to: str | None = None,
    from_: str | None = None,
    dtype: object = None,
    allow_overflow: bool = False,
    max_shard_size: int | str | None = None,
    companions: bool | None = None,
    verify: bool = False,
    fsync: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write the mean of several checkpoints of one model, in the structure of the first.

    Floating-point tensors are summed in float64 and rounded once. Integer tensors come from the last source.

    Args:
        sources: The checkpoints, in any formats. They must have tensors of the same names and shapes.
        target: The file or folder to write.
        weights: One for each source, or a text of them with commas. They are divided by their sum.
        select: Average only the part of each source at this dotted path.
        include: Keep only the tensors whose names match one of these globs.
        exclude: Leave out the tensors whose names match one of these globs.
        to: The target's format, if its name does not say.
        from_: The sources' format, if it is not to be found from their content.
        dtype: The dtype of the means. By default each has that of the first source's tensor.
        allow_overflow: Let a mean that is too large for its dtype become infinite.
        max_shard_size: Split the target into files of at most this size, such as "5GB".
        companions: Whether to write the first source's config and tokenizer too; by default, between folders.
        verify: Read the result back and compare it before it is published.
        fsync: Flush the result to the disk before it is published.
        force: Replace a target that exists.
        dry_run: Report what would be written, and write nothing.
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
    """
    locations = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    factors = _checked_weights(weights, len(locations))
    float_type = float_dtype(dtype)
    TargetFiles(os.fspath(target), to, max_shard_size)  # A usage error should not wait for a long read.

    def prepare(location: PathLike) -> Checkpoint:
        # Quantised weights are not rounded to the mean's dtype before they are summed.
        checkpoint = dequantized(
            reading.interpreted(reading.open(location, from_=from_)), float_type and "float32"
        )
        with about(os.fspath(location)):
            checkpoint = select_part(checkpoint, select) if select else checkpoint
            if include or exclude:
                checkpoint = selection.filter_names(checkpoint, include, exclude)
            return selection.make_dense(checkpoint)

    with Output(
        force=force, dry_run=dry_run, verify=verify, fsync=fsync, threads=threads, progress=progress
    ) as output:
        checkpoints = [prepare(location) for location in locations]
        mean = averaging.average(checkpoints, factors, float_type, allow_overflow)
        for family in registry.families_of(mean):
            mean = family.average(mean, checkpoints, factors) if family.average else mean
        output.protect(mean)
        save_model(output, mean, target, to=to, max_shard_size=max_shard_size, companions=companions)
    return output.report


def _checked_weights(weights: Sequence[float] | str | None, count: int) -> list[float]:
    if not count:
        raise UsageError("there are no sources to average")
    if weights is None:
        return [1.0] * count
    try:
        # Some toolkits put colons between them.
        numbers = [
            float(each)
            for each in (weights.replace(":", ",").split(",") if isinstance(weights, str) else weights)
        ]
    except (TypeError, ValueError):
        raise UsageError(f"--weights takes numbers with commas between them, not {weights!r}") from None
    if len(numbers) != count:
        raise UsageError(f"there are {len(numbers)} weights for {count} sources")
    if not (all(map(math.isfinite, numbers)) and 0 < sum(numbers) < math.inf):
        raise UsageError("the weights must be finite, and their sum greater than 0")
    return numbers
