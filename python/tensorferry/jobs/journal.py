"""The results file. It is appended to as jobs end, so a batch that is killed loses nothing it knew."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensorferry.api.output import Output
from tensorferry.errors import InputError, hide_passwords, system_errors
from tensorferry.files.text import read_text
from tensorferry.jobs.commands import COMMANDS
from tensorferry.jobs.job import Job
from tensorferry.jobs.worker import VERSION, History, blank_result

_CLOCK_TICK = 0.02  # File times are this coarse; after it, any output is strictly newer than the start.
_SUCCESS = ("done", "skipped")


class Journal:
    """While a batch runs, the last line about a job counts. At its end the file has one line per job."""

    def __init__(self, path: str, *, dry_run: bool) -> None:
        self._path = path
        self._jobs: Sequence[Job] = ()
        self._dry_run = dry_run
        self._latest: dict[str, dict[str, Any]] = {}
        self._earlier = {hide_passwords(line["job"]): line for line in self._read()}
        self._history: dict[str, History] = {}

    def earlier_outputs(self) -> set[str]:
        """The files that the jobs of earlier runs wrote."""
        return {path for line in self._earlier.values() for path in (_success(line) or {}).get("outputs", ())}

    def history(self, job: Job) -> History:
        """What earlier runs know about a job."""
        return self._history[job.key]

    def record(self, result: dict[str, Any]) -> None:
        """Append a job's result."""
        # A failure keeps the last success beside it, so that the job still knows its own outputs.
        earlier = self._history[result["job"]].last_success
        self._latest[result["job"]] = (
            {**result, "earlier": earlier} if earlier and result["status"] == "failed" else result
        )
        self._append([self._latest[result["job"]]])

    def results(self) -> list[dict[str, Any]]:
        """The latest line about each job, in the manifest's order."""
        return [self._latest[job.key] for job in self._jobs]

    @contextmanager
    def running(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Mark the jobs as pending, and at the end rewrite the file with one line for each."""
        self._jobs = jobs
        self._append([])
        # The file system's clock, not ours, is what outputs' times are compared with.
        now = math.inf if self._dry_run else os.stat(self._path).st_mtime
        for job in self._jobs:
            last = _with_passwords(self._earlier.get(hide_passwords(job.key), {}), job)
            success = _success(last)
            since = last.get("since", now)
            self._history[job.key] = History(success, since)
            self._latest[job.key] = {**blank_result(job, "pending"), "since": since, "earlier": success}
        self._append(self.results())
        time.sleep(_CLOCK_TICK)
        try:
            yield
        finally:
            if not self._dry_run:
                with Output(force=True) as output:
                    output.write(_lines(self.results()), self._path)

    def _append(self, records: Iterable[dict[str, Any]]) -> None:
        if self._dry_run:
            return
        with system_errors(f"write {self._path}"):
            os.makedirs(os.path.dirname(self._path) or ".", exist_ok=True)
            with open(self._path, "a", encoding="utf-8") as file:
                file.write(_lines(records) or "\n")  # A killed run may have left half a line.

    def _read(self) -> list[dict[str, Any]]:
        records = []
        for number, line in enumerate(
            read_text(self._path).split("\n") if os.path.exists(self._path) else (), 1
        ):
            try:
                record = json.loads(line)
            except ValueError:
                if '{"version"'.startswith(line.strip()[:10]):
                    continue
                record = None
            if not isinstance(record, dict) or record.get("version") != VERSION or "job" not in record:
                raise InputError(
                    f"{self._path}, line {number}: this is not a batch result of version {VERSION}; "
                    "choose another file with --results"
                )
            records.append(record)
        return records


def _success(line: dict[str, Any]) -> dict[str, Any] | None:
    """The last successful result that a line holds: itself, or the one kept beside it."""
    return line if line.get("status") in _SUCCESS else line.get("earlier")


def _with_passwords(line: dict[str, Any], job: Job) -> dict[str, Any]:
    """A stored line with the passwords of the job's URLs, which the file does not keep."""
    text = json.dumps(line)
    for location in job.paths(COMMANDS[job.command].paths):
        server = json.dumps("/".join(location.split("/")[:3]))[1:-1]
        text = text.replace(hide_passwords(server), server)
    return dict(json.loads(text))


def _lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(hide_passwords(json.dumps(record)) + "\n" for record in records)
