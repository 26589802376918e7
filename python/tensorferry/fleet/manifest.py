"""Reading a batch manifest into jobs, with every mistake in it reported before anything runs."""

from __future__ import annotations

import glob
import inspect
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorferry import recipes
from tensorferry.conversion import convert
from tensorferry.errors import InputError, near_miss, problem_list
from tensorferry.files.names import is_url, split_compression
from tensorferry.files.source import Source
from tensorferry.files.text import content_lines, parse_json, read_yaml
from tensorferry.report import Report

VERSION = 1
COMMANDS = ("convert", *recipes.__all__)
_ALIASES = {"src": "source", "dst": "target", "from": "from_", "recipe": "command", "layer": "layers"}
_SET_BY_BATCH = ("dry_run", "progress")
_PLACEHOLDER = re.compile(r"\{(name|stem|dir|parent)\}")


class Job(NamedTuple):
    """`arguments` are keywords of the command's function. Its paths are absolute, so any machine can run it."""

    command: str
    arguments: dict[str, Any]

    @property
    def source(self) -> str | None:
        return self._first_of("source", "data_dir", "network_file", "init_pretraining_params")

    @property
    def target(self) -> str | None:
        return self._first_of("target", "exp_dir", "output_dir", "model_dir")

    @property
    def key(self) -> str:
        """What makes it the same job in a later run."""
        if "model_name" in self.arguments:
            return f"{self.target}/{self.arguments['model_name']}"
        return self.target or f"{self.command} {self.source}"

    def _first_of(self, *names: str) -> str | None:
        """The scripts that recipes replace have their own words for a source and a target."""
        return next((self.arguments[name] for name in names if name in self.arguments), None)


def function_of(command: str) -> Callable[..., Report]:
    function: Callable[..., Report] = convert if command == "convert" else getattr(recipes, command)
    return function


def path_arguments(command: str) -> list[str]:
    parameters = inspect.signature(function_of(command)).parameters
    return [name for name, parameter in parameters.items() if "PathLike" in str(parameter.annotation)]


def read_manifest(location: str) -> list[Job]:
    source = Source.open(location)
    folder = posixpath.dirname(location) if is_url(location) else os.path.dirname(os.path.abspath(location))
    jobs: dict[str, tuple[Job, int]] = {}
    problems = []
    for line, entry in _entries(source):
        try:
            for job in _expand(_job(entry), folder):
                if job.key in jobs:
                    raise InputError(f"{job.key} is also written by line {jobs[job.key][1]}")
                jobs[job.key] = job, line
        except InputError as error:
            problems.append(f"line {line}: {error}")
    if problems or not jobs:
        raise problem_list(f"{source.location}: the manifest cannot be run", problems or ["it has no jobs"])
    return [job for job, _ in jobs.values()]


def _is_json_lines(source: Source, first: str) -> bool:
    if source.name.endswith(".jsonl") and first.startswith('{"'):
        return True
    return re.fullmatch(r'\{\s*".*\}', first) is not None and '"jobs"' not in first


def _entries(source: Source) -> Iterator[tuple[int, Any]]:
    """Each job with its line, and with the defaults filled in."""
    lines = list(content_lines(source))
    if lines and _is_json_lines(source, lines[0][1].strip()):
        header: dict[Any, Any] = {}
        entries = [(number, parse_json(line, source.location, number)) for number, line in lines]
    else:
        content = read_yaml(source)
        header = dict(content) if isinstance(content, dict) else {"jobs": content}
        listed = header.pop("jobs", None)
        if not isinstance(listed, list):
            raise InputError(f"{source.location}: a manifest is a list of jobs, alone or under 'jobs'")
        entries = [(getattr(entry, "line", 1), entry) for entry in listed]
    first = entries[0][1] if entries else None
    if not header and isinstance(first, dict) and first.keys() <= {"version", "defaults"}:
        header = entries.pop(0)[1]
    defaults = header.get("defaults") or {}
    if header.get("version", VERSION) not in (VERSION, str(VERSION)):
        raise InputError(
            f"{source.location}: it has version {header['version']!r}, and this release reads {VERSION}"
        )
    if header.keys() - {"version", "defaults"} or not isinstance(defaults, dict):
        raise InputError(
            f"{source.location}: beside 'jobs' there may only be 'version' and a mapping of 'defaults'"
        )
    for line, entry in entries:
        yield line, (_normalised(defaults), _normalised(entry)) if isinstance(entry, dict) else None


def _normalised(entry: dict[Any, Any]) -> dict[str, Any]:
    """Keys may be spelled as flags are."""
    keys = (str(key).lstrip("-").replace("-", "_") for key in entry)
    return {_ALIASES.get(key, key): value for key, value in zip(keys, entry.values(), strict=True)}


def _job(entry: tuple[dict[str, Any], dict[str, Any]] | None) -> Job:
    if entry is None:
        raise InputError("a job is a mapping, with at least a source and a target")
    defaults, own = entry
    command = own.get("command", defaults.get("command", "convert"))
    if command not in COMMANDS:
        raise InputError(f"unknown command {command!r}; the commands are {', '.join(COMMANDS)}")
    parameters = {
        n: p for n, p in inspect.signature(function_of(command)).parameters.items() if n not in _SET_BY_BATCH
    }
    given = {
        **{key: value for key, value in defaults.items() if key in parameters or not _is_option(key)},
        **own,
    }
    arguments = {key: value for key, value in given.items() if key != "command" and value is not None}
    for key, value in arguments.items():
        if key not in parameters:
            raise InputError(f"{command} has no option {key!r}{near_miss(key, parameters)}")
        if isinstance(parameters[key].default, bool) and not isinstance(value, bool):
            raise InputError(f"{key} must be true or false, not {value!r}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise InputError(f"{command} needs a {name}")
    for name in arguments.keys() & path_arguments(command):
        if not isinstance(arguments[name], str) or arguments[name] == "-":
            raise InputError(f"{name} must be a path or a URL, not {arguments[name]!r}")
    return Job(command, arguments)


def _is_option(key: str) -> bool:
    """A default that only other commands have does not apply; one that no command has is a mistake."""
    return key == "command" or any(
        key in inspect.signature(function_of(name)).parameters for name in COMMANDS
    )


def _expand(job: Job, folder: str) -> Iterator[Job]:
    """A job for each match of the source, with placeholders filled in and paths made absolute."""
    pattern = job.arguments.get("source")
    for match, relative in _matches(pattern, folder) if pattern else [("", "")]:
        name = posixpath.basename(match.rstrip("/"))
        fields = {
            "name": name,
            "stem": posixpath.splitext(split_compression(name)[0].removesuffix(".tar"))[0],
            "dir": posixpath.dirname(relative) or ".",
            "parent": posixpath.basename(posixpath.dirname(match)),
        }
        arguments, base = dict(job.arguments), folder
        if "root" in path_arguments(job.command):  # Such a command's other paths start there.
            base = _absolute(arguments.setdefault("root", "."), folder)
        for key in arguments.keys() & path_arguments(job.command):
            value = _filled(arguments[key], fields)
            is_built_in_map = (
                key == "map" and not os.path.exists(os.path.join(folder, value)) and "." not in value
            )
            if not is_built_in_map:
                arguments[key] = (
                    match if key == "source" else _absolute(value, folder if key == "root" else base)
                )
        yield Job(job.command, arguments)


def _filled(template: str, fields: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: fields[found[1]], template)


def _absolute(path: str, folder: str) -> str:
    joined = path if is_url(path) else posixpath.join(folder, os.path.expanduser(path))
    if is_url(joined):
        return joined.replace("/./", "/")
    return os.path.normpath(joined) + ("/" if joined.endswith("/") else "")


def _matches(pattern: str, folder: str) -> list[tuple[str, str]]:
    """Each match, and its path below the part of the pattern that has no wildcard."""
    whole = _absolute(pattern, folder)
    if not glob.has_magic(pattern) or os.path.exists(whole):
        return [(whole, "")]
    fixed = re.split(r"[*?\[]", pattern)[0]
    base = _absolute(fixed[: fixed.rfind("/") + 1], folder).rstrip("/")
    rest = whole[len(base) + 1 :]
    if is_url(whole):
        from tensorferry.files.remote import find_matches

        found = find_matches(base, rest)
    else:
        found = glob.glob(rest, root_dir=base or "/", recursive=True)
    # With no match the job stays, and fails as any job with a missing source does.
    return [(f"{base}/{name}", name) for name in sorted(found)] or [(whole, "")]
