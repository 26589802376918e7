"""The limits that compare an amount of data with the size of what it came from."""

from tensorferry._core import Limit

# Below this much data no ratio is suspicious: a file of zeros is harmless while it is small.
ALWAYS_ALLOWED = 256 << 20


def check_ratio(limit: str, amount: int, original: int, subject: str) -> None:
    if amount > ALWAYS_ALLOWED:
        Limit(limit).check(
            min(amount, 1 << 200) / max(original, 1), f"{subject} ({amount} bytes from {original})"
        )
