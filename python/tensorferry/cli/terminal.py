"""Messages, tables and progress bars. Text from files is always shown as text, never as escape codes or markup."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import click

from tensorferry.errors import hide_passwords


def printable(text: str) -> str:
    """The text with its control characters written as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str, *, error: bool = False, colour: str | None = None, bold: bool = False) -> None:
    """Print a message for people, on standard error if `error` is set."""
    stream = sys.stderr if error else sys.stdout
    text = "\n".join(map(printable, hide_passwords(text).split("\n")))
    text = text.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8")
    if (colour or bold) and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = click.style(text, fg=colour, bold=bold or None)
    print(text, file=stream)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> None:
    """Print aligned columns; those numbered in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(len, column)), 100) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]
    say(lines[0], bold=True)
    if rows:
        say("\n".join(lines[1:]))


def size_text(size: float) -> str:
    """A number of bytes, such as "1.5 GB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def count_text(count: int, noun: str) -> str:
    """A count with its noun, such as "1,200 tensors"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(quiet: bool, *, of_bytes: bool = True) -> Iterator[Callable[[int, int], None] | None]:
    """A callback that draws a bar on standard error, or None if that is not a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    amounts = (
        [progress.DownloadColumn(), progress.TransferSpeedColumn()]
        if of_bytes
        else [progress.MofNCompleteColumn()]
    )
    columns = [progress.BarColumn(), progress.TaskProgressColumn(), *amounts, progress.TimeRemainingColumn()]
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
