"""`match`: drafting a name map from two checkpoints."""

from __future__ import annotations

import os

from tensorferry import _core
from tensorferry.api import reading
from tensorferry.api.comparison import diff
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint, check_growth
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Inputs, PathLike, Source
from tensorferry.files.text import read_yaml
from tensorferry.maps import Map, schema
from tensorferry.maps.matching import find_links
from tensorferry.maps.matching.by_value import BY_NAMES
from tensorferry.maps.matching.drafting import draft
from tensorferry.maps.matching.links import Matching
from tensorferry.runtime import Progress


class MatchReport(Report):
    """A `Report` with what `match` found. The names in its attributes are tensors' names.

    Attributes:
        map: The text of the draft.
        method: "values" if the two hold the same model, or else "shapes".
        proved: Whether `diff` found that the map gives each tensor of B that is not left over.
        pairs: For each link, its `sources`, `targets` and `evidence`.
        questions: The tensors of A at which the map stops, each with what it asks.
        left_in_a: Those of A that the map drops.
        left_in_b: Those of B that the map does not give.
    """

    def __init__(self, matching: Matching, text: str, dry_run: bool) -> None:
        super().__init__(dry_run=dry_run)
        links = matching.links
        self.map = text
        self.method = "values" if matching.same_model else "shapes"
        self.proved = False
        self.pairs = [
            {"sources": list(link.sources), "targets": list(link.targets), "evidence": link.evidence}
            for link in links
            if link.action == "convert"
        ]
        self.questions = {name: link.text for link in links if link.action == "ask" for name in link.sources}
        self.left_in_a = [name for link in links if link.action == "drop" for name in link.sources]
        self.left_in_b = [name for link in links if link.action == "drop" for name in link.targets]


def match(
    a: PathLike,
    b: PathLike,
    target: PathLike,
    *,
    raw: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> MatchReport:
    """Draft a map that turns the tensors of one checkpoint into those of another.

    Args:
        a: The checkpoint to convert.
        b: The same model as it should come out, or a freshly initialised model of the wanted architecture.
        target: The YAML file to write.
        raw: Take both as they are stored, as `convert` does with this option.
        force: Replace the target if it exists.
        dry_run: Find and report everything, but write nothing.
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
    """
    with Output(force=force, dry_run=dry_run, threads=threads) as output:
        first, second = (_open(location, raw) for location in (a, b))
        output.protect(first, second)
        matching = find_links(first, second, progress)
        names = (os.path.basename(os.fspath(location).rstrip("/")) for location in (a, b))
        report = output.report = MatchReport(matching, draft(matching, " to ".join(names)), dry_run)
        report.source_format, report.target_format = first.format, second.format
        if not report.pairs and not report.questions:
            raise InputError(
                f"no tensor of {os.fspath(a)} has the values or the shape of one in {os.fspath(b)}"
            )
        if matching.same_model and not report.questions:
            report.proved = _prove(report, first, second, matching.tolerance)
        _warn(report)
        output.write(report.map, target)
    return report


def _open(location: PathLike, raw: bool) -> Checkpoint:
    checkpoint = reading.open(location)
    checkpoint = checkpoint if raw else reading.interpreted(checkpoint)
    check_growth(checkpoint)
    return checkpoint


def _prove(report: MatchReport, a: Checkpoint, b: Checkpoint, tolerance: tuple[float, float]) -> bool:
    """Read the draft back as any map would be, and compare what it gives with B."""
    document = read_yaml(Source("the draft", _core.Span.copy(report.map.encode()), Inputs()))
    rules = Map("that was drafted", "", schema.parse(document, "the draft"))
    found = diff(a, b, map=rules, raw=True, atol=tolerance[0], rtol=tolerance[1])
    return not (found["missing"] or found["different"]) and set(found["extra"]) == set(report.left_in_b)


def _warn(report: MatchReport) -> None:
    guessed = [pair["sources"][0] for pair in report.pairs if pair["evidence"] == BY_NAMES]
    remarks = {
        "the map asks about these tensors, and stops until it is edited": list(report.questions),
        "these tensors have the same values as others, and were paired by their names": guessed,
        "left over in A, and dropped by the map": report.left_in_a,
        "left over in B, and not given by the map": report.left_in_b,
    }
    for remark, names in remarks.items():
        if names:
            report.warn(f"{remark}: {listing(names)}")
    if report.method == "shapes":
        report.warn("A and B have different values, so shapes, names and order are all that the map rests on")
    elif not (report.proved or report.questions):
        report.warn("the map does not give B exactly; `diff A B --map` shows where")
