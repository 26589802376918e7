"""Running one job, wherever the executor puts it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensorferry.api.report import Report
from tensorferry.errors import Error, TargetExistsError
from tensorferry.files.delivery import replacing_only
from tensorferry.files.folder import LocalFolder
from tensorferry.files.names import is_url
from tensorferry.formats import registry
from tensorferry.jobs.commands import COMMANDS
from tensorferry.jobs.job import Job
from tensorferry.runtime import Progress

VERSION = 1
_NO_EFFECT_ON_OUTPUT = ("force", "threads", "fsync", "verify", "device")
_COARSEST_CLOCK = 1.0  # seconds; object stores round their times down


class Settings(NamedTuple):
    """The options of the batch that apply to every job."""

    force: bool
    dry_run: bool
    threads: int | None
    progress: Progress | None


class History(NamedTuple):
    """What earlier attempts at a job may have left behind."""

    last_success: dict[str, Any] | None
    unfinished_since: float  # Outputs newer than this may come from an attempt that never reported back.


def run(job: Job, history: History, settings: Settings) -> dict[str, Any]:
    """Run a job unless its outputs are up to date, and return its line for the results file."""
    try:
        if _is_current(job, history.last_success) and not (settings.force or job.arguments.get("force")):
            return {**(history.last_success or {}), "status": "skipped", "seconds": 0.0}
        # Taken first, so that a source that changes during the job is not recorded as converted.
        early = _stamps(job.paths(COMMANDS[job.command].source))
        report = _attempt(job, history, settings)
        return {
            **blank_result(job, "planned" if settings.dry_run else "done"),
            "inputs": {
                **_stamps(report.inputs),
                **{k: v for k, v in early.items() if not _holds_outputs(k, report)},
            },
            "outputs": _stamps(report.outputs),
            "tensors": {
                "written": report.written_count,
                "tied": len(report.tied),
                "dropped": len(report.dropped),
            },
            "warnings": report.warnings,
            "seconds": report.seconds,
        }
    except Exception as error:
        return failure(job, error)


def blank_result(job: Job, status: str) -> dict[str, Any]:
    """The keys that every result has."""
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
    """The result of a job that raised an error."""
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return {**blank_result(job, "failed"), "error": message, "exit_status": getattr(error, "exit_status", 4)}


def _attempt(job: Job, history: History, settings: Settings) -> Report:
    """Call the command. Without --force it may replace the job's own earlier outputs, and nothing else."""
    arguments = {
        "threads": settings.threads,
        **job.arguments,
        "dry_run": settings.dry_run,
        "progress": settings.progress,
    }
    try:
        return COMMANDS[job.command].load()(
            **{**arguments, "force": settings.force or arguments.get("force", False)}
        )
    except TargetExistsError as error:
        recorded = (history.last_success or {}).get("outputs", {})
        own = {path for path, stamp in _stamps(error.targets).items() if recorded.get(path) == stamp}
        if not all(path in own or _is_newer(path, history.unfinished_since) for path in error.targets):
            raise
    # An attempt that never reported back may have written the newer files. Equal input gives equal
    # bytes, so they are its own exactly if this attempt comes to the same.
    with replacing_only(own):
        return COMMANDS[job.command].load()(**{**arguments, "force": True})


def _is_current(job: Job, last: dict[str, Any] | None) -> bool:
    """Whether the options, inputs and outputs are as they were after the job's last success."""
    if last is None or last["options"] != blank_result(job, "")["options"]:
        return False
    return all(_stamps(last[side]) == last[side] for side in ("inputs", "outputs"))


def _is_newer(location: str, time: float) -> bool:
    since = time - _COARSEST_CLOCK if is_url(location) else time
    return all(modified > since for _, modified, _ in _describe(location).values())


def _holds_outputs(location: str, report: Report) -> bool:
    return any(output.startswith(location.rstrip("/") + "/") for output in report.outputs)


def _stamps(locations: Iterable[str]) -> dict[str, str]:
    """For each location, a digest that changes when its files do."""
    return {location: _digest(_describe(location)) for location in locations}


def _describe(location: str) -> Mapping[str, tuple[int, float, str]]:
    """The size, modification time and version tag of a file, or of each file below a folder."""
    location = registry.specifier(location).file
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
