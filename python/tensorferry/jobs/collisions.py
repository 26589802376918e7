"""Finding the jobs of a manifest that would write a file that another one writes or reads."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from tensorferry.api.target_files import TargetFiles
from tensorferry.containers.shards import INDEX
from tensorferry.errors import UsageError
from tensorferry.files.names import is_url
from tensorferry.formats import registry
from tensorferry.jobs.commands import COMMANDS, options_of
from tensorferry.jobs.job import Job

_SHARD_NUMBER = re.compile(r"-\d{5}-of-\d{5}(?=\.\w+$)")


def find_collisions(jobs: Sequence[tuple[int, Job]], own_outputs: Collection[str]) -> Iterator[str]:
    """A message for each collision. Jobs come with their lines, and `own_outputs` are those of earlier runs."""
    usual_names = {format.file_name for format in registry.built_in}
    real_folder = functools.cache(os.path.realpath)

    def canonical(location: str) -> str:
        """One name for a file, however it is reached. A model, its shards and their index count as one."""
        folder, name = posixpath.split(registry.specifier(location).file.rstrip("/"))
        name = _SHARD_NUMBER.sub("", name.removesuffix(INDEX))
        return posixpath.join(folder if is_url(location) else real_folder(folder), name)

    readers: dict[str, list[int]] = {}
    for number, (_, job) in enumerate(jobs):
        for location in job.paths(COMMANDS[job.command].inputs):
            linked = os.path.realpath(location) if os.path.islink(location.rstrip("/")) else location
            for name in {canonical(location), canonical(linked)}:
                readers.setdefault(name, []).append(number)

    writers: dict[str, int] = {}
    for number, (line, job) in enumerate(jobs):
        for location in [*_files_written(job), job.key]:
            name = canonical(location)
            if writers.setdefault(name, number) != number:
                yield f"line {line}: {location} is also written by line {jobs[writers[name]][0]}"
                break
            # A folder is read through its usual file, or through whatever it holds now.
            changes_folder = posixpath.basename(name) in usual_names or (
                os.path.isfile(location) and location not in own_outputs
            )
            read = [name, *([posixpath.dirname(name)] if changes_folder else [])]
            if others := [other for path in read for other in readers.get(path, ()) if other != number]:
                yield (
                    f"line {line}: {location} is an input of line {jobs[others[0]][0]}, "
                    "and jobs run in no fixed order"
                )
                break


def _files_written(job: Job) -> list[str]:
    command = COMMANDS[job.command]
    files = [path for path in job.paths(command.reads_or_writes) if not os.path.exists(path)]
    if job.target is None:
        return files
    if inside := [*command.files, *job.paths(command.named_files)]:
        return [*files, *(posixpath.join(job.target, name) for name in inside)]
    to = job.arguments.get("to") if "max_shard_size" in options_of(job.command) else None
    try:
        place = TargetFiles(job.target, to, job.arguments.get("max_shard_size"))
    except UsageError:  # A recipe's own rule gives this file its format.
        return [*files, job.target]
    return [*files, *filter(None, (place.file, place.index))]
