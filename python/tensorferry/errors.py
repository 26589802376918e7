"""The errors that tensorferry raises, one class per exit status."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that tensorferry raises on purpose."""

    exit_status = 3


class UsageError(Error):
    """The arguments are wrong, whatever the files hold."""

    exit_status = 2


class InputError(Error):
    """A source is missing, damaged or unsupported, or the target format cannot hold it."""


class LimitError(InputError):
    """A source asks for more than a safety limit allows."""


class ResourceError(Error):
    """The system refused: permissions, a full disk, a target that exists."""

    exit_status = 4


class TargetExistsError(ResourceError):
    def __init__(self, *targets: str) -> None:
        super().__init__(*targets)
        self.targets = targets

    def __str__(self) -> str:
        return f"{self.targets[0]} exists; pass --force to replace it"


@contextmanager
def system_errors(action: str) -> Iterator[None]:
    """Report an `OSError` as "cannot <action>: <cause>"."""
    try:
        yield
    except OSError as error:
        raise ResourceError(f"cannot {action}: {error.strerror or error}") from error


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of an input error that does not mention it yet."""
    try:
        yield
    except InputError as error:
        if subject in str(error):
            raise
        raise type(error)(f"{subject}: {error}") from error.__cause__


def check_choice(option: str, value: object, choices: Collection[object], *, optional: bool = False) -> None:
    if value not in list(choices) and not (optional and value is None):
        raise UsageError(f"{option} must be one of {', '.join(map(str, choices))}, not {value!r}")


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")


def problem_list(heading: str, problems: Sequence[str], most: int = 50) -> InputError:
    """One error for many problems, so that users can mend them all in one go."""
    lines = [*problems[:most], *([f"... and {len(problems) - most} more"] if len(problems) > most else [])]
    return InputError("\n  ".join([f"{heading}:", *lines]))


def near_miss(name: str, candidates: Iterable[str]) -> str:
    """ " (did you mean 'x'?)" if a candidate is close to `name`, or else nothing."""
    import difflib

    matches = difflib.get_close_matches(name, list(candidates), n=1, cutoff=0.7)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
