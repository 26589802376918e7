from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorferry import _core
from tensorferry.errors import UsageError


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Set how many threads the core may use for work that this thread starts. None changes nothing."""
    if count is None:
        yield
        return
    if not isinstance(count, int) or count < 1:
        raise UsageError(f"threads must be a whole number from 1 up, not {count!r}")
    previous = _core.set_thread_count(min(count, 1024))
    try:
        yield
    finally:
        _core.set_thread_count(previous)
