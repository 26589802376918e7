"""The errors that tensorferry raises, one class per exit status."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that tensorferry raises on purpose."""

    exit_status = 3

    def __str__(self) -> str:
        return hide_passwords(super().__str__())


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
        return hide_passwords(f"{self.targets[0]} exists; pass --force to replace it")


def hide_passwords(text: str) -> str:
    """The text with *** for the password of each URL in it."""
    if "://" not in text:
        return text
    return re.sub(r'(://[^/:\s"]{0,99}):(?!\d+/)[^\s"]{1,999}?@(?![^/\s"]{0,99}@)', r"\1:***@", text)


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
        if hide_passwords(subject) in str(error):
            raise
        raise type(error)(f"{subject}: {error}") from error.__cause__


@contextmanager
def malformed_structure() -> Iterator[None]:
    """A last resort around readers: a file can put any value where its format expects a certain one.

    TENSORFERRY_TRACEBACK=1 lets the original error through, so that it can be given a real message.
    """
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        struct.error,
    ) as error:
        if os.environ.get("TENSORFERRY_TRACEBACK") == "1":
            raise
        detail = f"{type(error).__name__}: {str(error).splitlines()[0][:200] if str(error) else ''}"
        raise InputError(f"its structure is damaged or not what its format requires ({detail})") from error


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
    """A hint for a message that names the candidate closest to `name`, or "" if none is close."""
    import difflib

    matches = difflib.get_close_matches(name, list(candidates), n=1, cutoff=0.7)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
