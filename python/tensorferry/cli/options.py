"""The options and the output that commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tensorferry.cli.streams import OutputError
from tensorferry.cli.terminal import count_text, progress_bar, say, size_text, table
from tensorferry.errors import hide_passwords
from tensorferry.files.streams import STANDARD_OUTPUT, descriptor_of
from tensorferry.files.text import json_text
from tensorferry.formats import registry

if TYPE_CHECKING:
    from tensorferry.api.report import Report

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(readable=False)  # Whether it exists is for the library to say, with the right exit status.


class _FormatName(click.Choice[str]):
    """Lists the built-in formats, and takes those of plugins too."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        is_added = value not in self.choices and any(format.name == value for format in registry.added())
        return str(value) if is_added else super().convert(value, param, ctx)


_FORMAT = _FormatName([format.name for format in registry.built_in])


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _layer_kinds(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write it as GLOB=KIND, such as '*.word_emb.weight=embedding'")
    return {pattern: kind for pattern, _, kind in (value.rpartition("=") for value in values)}


def common_options(command: Command) -> Command:
    return _together(
        click.option("--json", "as_json", is_flag=True, help="Print one JSON document on standard output."),
        click.option("-q", "--quiet", is_flag=True, help="Show no progress, warnings or summary."),
        click.option(
            "--threads",
            type=click.IntRange(1),
            metavar="N",
            help="Threads to use.  [default: all cores, up to 8]",
        ),
    )(command)


def writing_options(command: Command) -> Command:
    return _together(
        click.option("-f", "--force", is_flag=True, help="Replace targets that exist."),
        click.option("-n", "--dry-run", is_flag=True, help="Show what would be written, and write nothing."),
        common_options,
    )(command)


def map_options(command: Command) -> Command:
    return _together(
        click.option(
            "--map",
            type=PATH,
            multiple=True,
            metavar="FILE",
            callback=lambda context, parameter, maps: list(maps) or None,
            help="Apply a name map: a YAML file, or a built-in map's name. Repeatable, in order.",
        ),
        click.option("--reverse", is_flag=True, help="Apply the map's inverse."),
        click.option(
            "--layer",
            "layers",
            multiple=True,
            metavar="GLOB=KIND",
            callback=_layer_kinds,
            help="Tell a map which kind of layer tensors belong to, such as linear or embedding.",
        ),
        click.option(
            "--set",
            multiple=True,
            metavar="NAME=NUMBER",
            callback=lambda context, parameter, pairs: dict(pair.partition("=")[::2] for pair in pairs),
            help="Give a size that a map names, such as heads=32. Repeatable.",
        ),
    )(command)


def source_format_option(command: Command) -> Command:
    return click.option(
        "--from",
        "from_",
        type=_FORMAT,
        metavar="FORMAT",
        help="Read SRC as this format, whatever it looks like.",
    )(command)


def target_format_option(command: Command) -> Command:
    written = ", ".join(format.name for format in registry.built_in if format.writer)
    return click.option(
        "--to",
        type=_FORMAT,
        metavar="FORMAT",
        help=f"The format of DST, if its suffix does not say: {written}.",
    )(command)


def run_writer(
    function: Callable[..., Report], *arguments: Any, as_json: bool, quiet: bool, **options: Any
) -> None:
    """Call `convert` or a recipe with a progress bar, and show its report."""
    targets = (registry.specifier(target, is_target=True) for target in arguments[1:] if target)
    if as_json and any(descriptor_of(file) == STANDARD_OUTPUT for target in targets for file in target.files):
        raise click.UsageError("--json and the converted data cannot both go to standard output")
    with progress_bar(quiet) as progress:
        report = function(*arguments, progress=progress, **options)
    show_warnings(report.warnings, quiet)
    if as_json:
        show_report_json(report)
    elif report.dry_run:
        _show_plan(report)
    elif not quiet:
        with suppress(OutputError):  # The model is in place, and the status says so.
            _show_summary(report)


def show_json(document: object) -> None:
    click.echo(hide_passwords(json_text(document, allow_nan=False)))


def show_report_json(report: Report) -> None:
    for piece in report.json_pieces():
        click.echo(hide_passwords(piece), nl=False)


def show_warnings(warnings: Sequence[str], quiet: bool) -> None:
    for warning in () if quiet else warnings:
        say(f"warning: {warning}", error=True, colour="yellow")


def _show_plan(report: Report) -> None:
    rows = [
        (" + ".join(entry.sources) or "(new)", "->", "(dropped)", "", "", entry.reason or "")
        if entry.status == "dropped"
        else (
            " + ".join(entry.sources) or "(new)",
            "->",
            entry.name,
            entry.dtype or "",
            str(list(entry.shape or ())),
            f"tied to {entry.tied_to}" if entry.tied_to else entry.operations,
        )
        for entry in report.tensors
    ]
    table(("source", "", "target", "dtype", "shape", "operations"), rows)
    for note in report.notes:
        say(note)
    say(f"dry run: would write {', '.join(report.outputs)}")


def _show_summary(report: Report) -> None:
    to_stderr = STANDARD_OUTPUT in map(descriptor_of, report.outputs)
    by_reason: dict[str | None, list[str]] = {}
    for name, reason in report.dropped.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        say(f"dropped {count_text(len(names), 'tensor')} ({reason}): {shown}", error=True)
    for note in report.notes:
        say(note, error=to_stderr)
    tied = f" ({len(report.tied)} tied)" if report.tied else ""
    tensors = count_text(report.written_count + len(report.tied), "tensor") + tied
    files = (
        ", ".join(report.outputs)
        if len(report.outputs) <= 4
        else f"{report.outputs[-1]} and {len(report.outputs) - 1} more files"
    )
    say(
        f"wrote {files}: {tensors}, {size_text(report.bytes_written)} in {report.seconds:.2f} s",
        error=to_stderr,
    )
