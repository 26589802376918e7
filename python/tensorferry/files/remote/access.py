"""Reaching a remote file system: finding it, trying again, and saying what went wrong."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from tensorferry.errors import Error, ResourceError, UsageError

Result = TypeVar("Result")

PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)  # in seconds, before each further attempt
_LONGEST_PAUSE = 60.0


class AccessError(ResourceError):
    """The server does not allow it."""


class TransientError(Exception):
    """A failure that another attempt may not have. `pause` is how long the server asks us to wait."""

    def __init__(self, reason: str, pause: float = 0.0) -> None:
        super().__init__(reason)
        self.pause = pause


def resolve(url: str) -> tuple[Any, str]:
    """The file system for a URL, and the path in it. It remembers no listings, which would go stale."""
    try:
        import fsspec
    except ImportError:
        raise UsageError(f"{url} is a URL: install the [remote] extra to use it") from None

    def connect() -> tuple[Any, str]:
        try:
            kind = fsspec.get_filesystem_class(url.partition(":")[0])
            # Other back ends, such as SFTP, hand an option that they do not know to their client.
            options = {"use_listings_cache": False} if kind.async_impl else {}
            filesystem, path = fsspec.core.url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot use {url}: {error}") from error
        filesystem.invalidate_cache(path)
        return filesystem, path

    return attempt(f"reach {url}", connect)


def attempt(action: str, function: Callable[[], Result]) -> Result:
    """Call `function` until it succeeds or fails for good, which is reported as "cannot <action>"."""
    pauses = iter(PAUSES)
    while True:
        try:
            return function()
        except Error:
            raise
        except Exception as error:  # Each back end has exceptions of its own, with no common base.
            # The clients of object stores have tried again themselves before they raise anything else.
            is_transient = isinstance(error, TransientError | ConnectionError | TimeoutError)
            if not is_transient or (pause := next(pauses, None)) is None:
                kind = AccessError if isinstance(error, PermissionError) else ResourceError
                raise kind(f"cannot {action}: {str(error) or type(error).__name__}") from error
            time.sleep(min(max(pause, getattr(error, "pause", 0.0)), _LONGEST_PAUSE))
