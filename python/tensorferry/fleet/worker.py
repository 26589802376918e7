"""Running one job, wherever the executor puts it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensorferry.errors import Error, TargetExistsError
from tensorferry.files.names import is_url
from tensorferry.files.source import LocalFolder
from tensorferry.fleet.manifest import Job, function_of
from tensorferry.report import Report
from tensorferry.writing import Progress

VERSION = 1
_NO_EFFECT_ON_OUTPUT = ("force", "threads", "fsync", "verify", "device")


class Settings(NamedTuple):
    force: bool
    dry_run: bool
    threads: int | None
    progress: Progress | None


class History(NamedTuple):
    """What earlier attempts at a job may have left behind."""

    last_success: dict[str, Any] | None
    unfinished_since: float  # Outputs newer than this come from an attempt that never reported back.


def run(job: Job, history: History, settings: Settings) -> dict[str, Any]:
    try:
        if _is_current(job, history.last_success) and not (settings.force or job.arguments.get("force")):
            return {**(history.last_success or {}), "status": "skipped", "seconds": 0.0}
        # Taken first, so that a source that changes during the job is not recorded as converted.
        early = _stamps([job.source] if job.source else [])
        report = _attempt(job, history, settings)
        return {
            **blank_result(job, "planned" if settings.dry_run else "done"),
            "inputs": {
                **_stamps(report.inputs),
                **{k: v for k, v in early.items() if not _holds_outputs(k, report)},
            },
            "outputs": _stamps(report.outputs),
            "tensors": {
                "written": len(report.written),
                "tied": len(report.tied),
                "dropped": len(report.dropped),
            },
            "warnings": report.warnings,
            "seconds": report.seconds,
        }
    except Exception as error:
        return failure(job, error)


def blank_result(job: Job, status: str) -> dict[str, Any]:
    options = {key: value for key, value in job.arguments.items() if key not in _NO_EFFECT_ON_OUTPUT}
    return {
        "version": VERSION,
        "job": job.key,
        "command": job.command,
        "source": job.source,
        "target": job.target,
        "status": status,
        "options": _digest([job.command, options]),
    }


def failure(job: Job, error: BaseException) -> dict[str, Any]:
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return {**blank_result(job, "failed"), "error": message, "exit_status": getattr(error, "exit_status", 4)}


def _attempt(job: Job, history: History, settings: Settings) -> Report:
    arguments = {
        "threads": settings.threads,
        **job.arguments,
        "dry_run": settings.dry_run,
        "progress": settings.progress,
    }
    try:
        return function_of(job.command)(
            **{**arguments, "force": settings.force or arguments.get("force", False)}
        )
    except TargetExistsError as error:
        if not all(_is_ours(target, history) for target in error.targets):
            raise
    return function_of(job.command)(**{**arguments, "force": True})


def _is_current(job: Job, last: dict[str, Any] | None) -> bool:
    if last is None or last["options"] != blank_result(job, "")["options"]:
        return False
    return all(_stamps(last[side]) == last[side] for side in ("inputs", "outputs"))


def _is_ours(target: str, history: History) -> bool:
    """A job may replace what it wrote itself, and nothing that anyone else wrote or changed."""
    recorded = (history.last_success or {}).get("outputs", {})
    if target in recorded and recorded[target] == _stamps([target])[target]:
        return True
    return all(modified > history.unfinished_since for _, modified, _ in _describe(target).values())


def _holds_outputs(location: str, report: Report) -> bool:
    return any(output.startswith(location.rstrip("/") + "/") for output in report.outputs)


def _stamps(locations: Iterable[str]) -> dict[str, str]:
    return {location: _digest(_describe(location)) for location in locations}


def _describe(location: str) -> dict[str, tuple[int, float, str]]:
    if is_url(location):
        from tensorferry.files.remote import describe_files

        return describe_files(location)
    names = LocalFolder(location).names() if os.path.isdir(location) else [""]
    paths = {name: os.path.join(location, name) if name else location for name in names}
    statuses = {name: os.stat(path) for name, path in paths.items() if os.path.exists(path)}
    return {
        name: (status.st_size, status.st_mtime, str(status.st_mtime_ns)) for name, status in statuses.items()
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
