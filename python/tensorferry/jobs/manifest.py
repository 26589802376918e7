"""Reading a batch manifest into jobs, with every mistake in it reported before anything runs."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any

from tensorferry.errors import InputError, UsageError, problem_list
from tensorferry.files.names import is_url, is_web_url, split_compression
from tensorferry.files.source import Source
from tensorferry.files.text import content_lines, parse_json, read_yaml
from tensorferry.formats import registry
from tensorferry.jobs.collisions import find_collisions
from tensorferry.jobs.commands import COMMANDS
from tensorferry.jobs.job import Job, as_list, make_job, usage_error

VERSION = 1
_PLACEHOLDER = re.compile(r"\{(name|stem|dir|parent)\}")


def read_manifest(location: str, own_outputs: Collection[str]) -> list[Job]:
    """The jobs of a manifest, in order. `own_outputs` are the files that its earlier runs wrote."""
    source = Source.open(location)
    folder = posixpath.dirname(location) if is_url(location) else os.path.dirname(os.path.abspath(location))
    defaults, entries = _entries(source)
    jobs: list[tuple[int, Job]] = []
    problems = []
    for line, entry in entries:
        try:
            expanded = list(_expand(make_job(entry, defaults), folder))
            # What is wrong only for some matches of a glob fails those jobs alone.
            if (error := usage_error(expanded[0])) and all(map(usage_error, expanded[1:])):
                raise error
        except (InputError, UsageError) as error:
            problems.append(f"line {line}: {error}")
            continue
        # A glob such as *.pt, with the target {stem}.half.pt, finds its own results on a rerun.
        results = {job.target for job in expanded if job.target in own_outputs and job.target != job.source}
        jobs += [(line, job) for job in expanded if job.source not in results]
    problems += find_collisions(jobs, own_outputs)
    if problems or not jobs:
        raise problem_list(f"{source.location}: the manifest cannot be run", problems or ["it has no jobs"])
    return [job for _, job in jobs]


def _is_json_lines(source: Source, first: str) -> bool:
    if source.name.endswith(".jsonl") and first.startswith('{"'):
        return True
    return re.fullmatch(r'\{\s*".*\}', first) is not None and '"jobs"' not in first


def _entries(source: Source) -> tuple[dict[Any, Any], list[tuple[int, Any]]]:
    """The defaults, and each entry with its line."""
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
    return defaults, entries


def _expand(job: Job, folder: str) -> Iterator[Job]:
    """A job for each match of the source, with placeholders filled in and paths made absolute."""
    command, arguments = COMMANDS[job.command], dict(job.arguments)
    base = folder
    if command.root:
        base = arguments[command.root] = _absolute(arguments.get(command.root, "."), folder)
    source = command.source[0]
    matches = [match for pattern in job.paths([source]) for match in _matches(pattern, base)]
    for match, relative in matches if matches and not command.combines else [("", "")]:
        name = posixpath.basename(match.rstrip("/"))
        fields = {
            "name": name,
            "stem": posixpath.splitext(split_compression(name)[0].removesuffix(".tar"))[0],
            "dir": posixpath.dirname(relative) or ".",
            "parent": posixpath.basename(posixpath.dirname(match)),
        }
        resolved = {
            option: _resolve(arguments[option], fields, base, is_map=option in command.maps)
            for option in arguments.keys() & command.paths
        }
        if matches:
            resolved[source] = [found for found, _ in matches] if command.combines else match
        yield Job(job.command, {**arguments, **resolved})


def _resolve(value: str | list[str], fields: dict[str, str], folder: str, is_map: bool) -> str | list[str]:
    """An option's path or paths, filled in and absolute. A built-in map's name stays as it is."""
    paths = []
    for template in as_list(value):
        path = _PLACEHOLDER.sub(lambda found: fields[found[1]], template)
        is_built_in = is_map and "." not in path and not os.path.exists(os.path.join(folder, path))
        paths.append(path if is_built_in else _absolute(path, folder))
    return paths if isinstance(value, list) else paths[0]


def _absolute(path: str, folder: str) -> str:
    if (specifier := registry.specifier(path)).prefix:
        return specifier.spelled_with(_absolute(file, folder) for file in specifier.files)
    joined = path if is_url(path) else posixpath.join(folder, os.path.expanduser(path))
    if is_url(joined):
        return joined.replace("/./", "/")
    return os.path.normpath(joined) + ("/" if joined.endswith("/") else "")


def _matches(pattern: str, folder: str) -> list[tuple[str, str]]:
    """Each match, and its path below the part of the pattern that has no wildcard."""
    if (specifier := registry.specifier(pattern)).prefix:
        return [(specifier.spelled_with([match]), name) for match, name in _matches(specifier.file, folder)]
    whole = _absolute(pattern, folder)
    is_web_query = is_web_url(whole) and "?" in whole
    if not glob.has_magic(pattern) or is_web_query or os.path.exists(whole):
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
