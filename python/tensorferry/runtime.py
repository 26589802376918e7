"""What bounds and observes all work: the number of threads, the safety limits and progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorferry import _core
from tensorferry.errors import UsageError

# Called with the bytes done and the total.
Progress = Callable[[int, int], object]

# Below this much data no ratio is suspicious: a file of zeros is harmless while it is small.
ALWAYS_ALLOWED = 256 << 20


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


def check_ratio(limit: str, amount: int, original: int, subject: str) -> None:
    """Refuse `amount` bytes made from `original` bytes if their ratio is over the named limit."""
    if amount > ALWAYS_ALLOWED:
        _core.Limit(limit).check(
            min(amount, 1 << 200) / max(original, 1), f"{subject} ({amount} bytes from {original})"
        )
