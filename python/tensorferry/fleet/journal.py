"""The results file. It is appended to as jobs end, so a batch that is killed loses nothing it knew."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

from tensorferry.errors import InputError, system_errors
from tensorferry.files.text import read_text
from tensorferry.fleet.manifest import Job
from tensorferry.fleet.worker import VERSION, History, blank_result
from tensorferry.writing import Output

_CLOCK_TICK = 0.02  # File times are this coarse; after it, any output is strictly newer than the start.
_SUCCESS = ("done", "skipped")


class Journal:
    """While a batch runs, the last line about a job counts. At its end the file has one line per job."""

    def __init__(self, path: str, jobs: Sequence[Job], *, dry_run: bool) -> None:
        self._path = path
        self._jobs = jobs
        self._dry_run = dry_run
        self._latest = {line["job"]: line for line in self._read()}
        self._history: dict[str, History] = {}

    def history(self, job: Job) -> History:
        return self._history[job.key]

    def record(self, result: dict[str, Any]) -> None:
        # A failure keeps the last success beside it, so that the job still knows its own outputs.
        earlier = self._history[result["job"]].last_success
        self._latest[result["job"]] = (
            {**result, "earlier": earlier} if earlier and result["status"] == "failed" else result
        )
        self._append([self._latest[result["job"]]])

    def results(self) -> list[dict[str, Any]]:
        return [self._latest[job.key] for job in self._jobs]

    def __enter__(self) -> Journal:
        self._append([])
        # The file system's clock, not ours, is what outputs' times are compared with.
        now = math.inf if self._dry_run else os.stat(self._path).st_mtime
        for job in self._jobs:
            last = self._latest.get(job.key, {})
            success = last if last.get("status") in _SUCCESS else last.get("earlier")
            since = last["since"] if last.get("status") == "pending" else now
            self._history[job.key] = History(success, since)
            self._latest[job.key] = {**blank_result(job, "pending"), "since": since, "earlier": success}
        self._append(self.results())
        time.sleep(_CLOCK_TICK)
        return self

    def __exit__(self, *exception: object) -> None:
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


def _lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)
