"""A report's entries for a checkpoint, made only if someone asks for them: there may be 100,000."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tensorferry.api.report import Entry, Report, Saved, list_entries
from tensorferry.checkpoint.history import Origin
from tensorferry.tensors.many import dtypes_and_shapes


def add_entries(report: Report, saved: Saved) -> None:
    """Account for a checkpoint in a report, which keeps neither its tensors nor their files."""
    checkpoint = saved.checkpoint
    if saved.ties or report.written_count or report.dropped:
        report.tensors += list_entries([saved])
        return
    report.tensors = [Entry(name, "dropped", (name,), reason=why) for name, why in saved.dropped.items()]
    written = partial(_written, list(checkpoint), dtypes_and_shapes(checkpoint), dict(checkpoint.origins))
    report.list_on_demand(len(checkpoint), written)


def _written(
    names: list[str], layouts: list[tuple[str, tuple[int, ...]]], origins: dict[str, Origin]
) -> Iterator[Entry]:
    for name, (dtype, shape) in zip(names, layouts, strict=True):
        sources, operations = origins.get(name) or ((name,), "")
        yield Entry(name, "written", sources, dtype, shape, operations)
