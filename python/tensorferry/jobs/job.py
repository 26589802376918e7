"""One job of a batch, and the checks on the options that a manifest gives it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tensorferry.errors import InputError, ResourceError, UsageError, near_miss
from tensorferry.jobs.commands import ALIASES, COMMANDS, LIST_OPTIONS, PAIR_OPTIONS, TEXT_OPTIONS, options_of


class Job(NamedTuple):
    """`arguments` are keywords of the command's function. Its paths are absolute, so any machine can run it."""

    command: str
    arguments: dict[str, Any]

    @property
    def source(self) -> str | None:
        return next(iter(self.paths(COMMANDS[self.command].source)), None)

    @property
    def target(self) -> str | None:
        return next(iter(self.paths(COMMANDS[self.command].target)), None)

    @property
    def key(self) -> str:
        """What identifies the job in a later run."""
        if names := self.paths(COMMANDS[self.command].named_files):
            return f"{self.target}/{names[0]}"
        return self.target or f"{self.command} {self.source}"

    def paths(self, options: Iterable[str]) -> list[str]:
        """Every path that the job has under these options."""
        return [path for option in options for path in as_list(self.arguments.get(option, []))]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def make_job(entry: Any, defaults: dict[Any, Any]) -> Job:
    """The job that an entry of a manifest describes, with its paths as they were written."""
    if not isinstance(entry, dict):
        raise InputError("a job is a mapping, with at least a source and a target")
    named = {_keyword(key): value for key, value in (*defaults.items(), *entry.items())}
    command = named.get("command", "convert")
    if not isinstance(command, str) or command not in COMMANDS:
        raise InputError(f"unknown command {command!r}; the commands are {', '.join(COMMANDS)}")
    options = options_of(command)
    # A default that only other commands have does not apply; one that no command has is a mistake.
    given = {
        key: value
        for key, value in _arguments(command, defaults).items()
        if key in options or not any(key.removeprefix("no_") in options_of(other) for other in COMMANDS)
    }
    given.update(_arguments(command, entry))
    for key in given:
        if key not in options:
            raise InputError(f"{command} has no option {key!r}{near_miss(key, options)}")
    arguments = {key: _checked(command, key, value) for key, value in given.items() if value is not None}
    for name, option in options.items():
        if option.default is option.empty and name not in arguments:
            raise InputError(f"{command} needs a {name}")
    return Job(command, arguments)


def usage_error(job: Job) -> UsageError | None:
    """What the command itself has against the job's options, found by a dry run with no input to read."""
    command = COMMANDS[job.command]
    arguments = {**job.arguments, "dry_run": True}
    if str(arguments.get("device")).startswith("cuda"):
        del arguments["device"]  # The GPU may be on another machine.
    for option in arguments.keys() & {*command.source, *command.also_reads, command.root}:
        absent = [os.path.join(os.devnull, os.path.basename(path)) for path in job.paths([option])]
        arguments[option] = absent if isinstance(arguments[option], list) else absent[0]
    try:
        with suppress(InputError, ResourceError):
            command.load()(**arguments)
    except UsageError as error:
        return error
    return None


def _keyword(key: object) -> str:
    """Keys may be spelled as flags are."""
    name = str(key).lstrip("-").replace("-", "_")
    return ALIASES.get(name, name)


def _arguments(command: str, mapping: dict[Any, Any]) -> dict[str, Any]:
    """A mapping's options under the keywords of the command's function."""
    declared, options = COMMANDS[command], options_of(command)
    usual = {"source": declared.source[0], "target": declared.target[0], "output": declared.target[0]}
    spellings = getattr(mapping, "spellings", {})
    arguments: dict[str, Any] = {}
    for key, value in mapping.items():
        name = _keyword(key)
        if name not in options and name.removeprefix("no_") in options and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        name = name if name in options else usual.get(name, name)
        if name in arguments:
            raise InputError(f"{name} is given twice")
        if name in TEXT_OPTIONS | LIST_OPTIONS and type(value) in (int, float):
            value = spellings.get(key, str(value))  # `select: 1.10` is not `select: 1.1`
        arguments[name] = value
    arguments.pop("command", None)
    return arguments


def _checked(command: str, name: str, value: Any) -> Any:
    """The value as the function takes it, or an error if it is of the wrong kind."""
    declared, kind = COMMANDS[command], options_of(command)[name].annotation.removesuffix(" | None")
    texts = all(isinstance(item, str) for item in as_list(value))
    if name in declared.paths:
        takes_several = "Sequence" in kind or name in declared.maps
        if not texts or {"", "-"} & {*as_list(value)} or (isinstance(value, list) and not takes_several):
            raise InputError(f"{name} must be a path or a URL, not {value!r}")
    elif kind == "bool" and not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    elif kind in ("int", "float") and type(value) is not int:
        try:  # To YAML, 1e-12 is text.
            return int(str(value)) if kind == "int" else float(str(value))
        except ValueError:
            wanted = "a whole number" if kind == "int" else "a number"
            raise InputError(f"{name} must be {wanted}, not {value!r}") from None
    elif name in TEXT_OPTIONS and not isinstance(value, str):
        raise InputError(f"{name} must be text, not {value!r}")
    elif name in LIST_OPTIONS and not texts:
        raise InputError(f"{name} must be text or a list of texts, not {value!r}; put numbers in quotes")
    elif name in PAIR_OPTIONS and not isinstance(value, dict):
        if not (texts and all("=" in item for item in as_list(value))):
            raise InputError(f"{name} must be a mapping, or a list of NAME=VALUE, not {value!r}")
        return dict(item.rsplit("=", 1) for item in as_list(value))
    elif name not in PAIR_OPTIONS and isinstance(value, dict):
        raise InputError(f"{name} cannot be a mapping")
    return dict(value) if isinstance(value, dict) else value
