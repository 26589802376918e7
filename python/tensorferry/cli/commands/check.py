from __future__ import annotations

from typing import Any

import click

from tensorferry.api.inspection import check
from tensorferry.cli.options import PATH, common_options, show_json, show_warnings, source_format_option
from tensorferry.cli.terminal import count_text, printable, progress_bar, say
from tensorferry.errors import InputError


@click.command("check")
@click.argument("src", type=PATH)
@source_format_option
@common_options
def command(src: str, as_json: bool, quiet: bool, **options: Any) -> int:
    """Read all of a checkpoint and say whether it is sound.

    It checks the structure and stored CRCs, counts NaNs and infinities, and lists every foreign
    global that a pickle names. The exit status is 3 if the file is damaged.

    \b
    Examples:
      tensorferry check download.pt
      tensorferry check download.pt --json
    """
    with progress_bar(quiet) as progress:
        result = check(src, progress=progress, **options)
    show_warnings(result["warnings"], quiet)
    for entry in result["errors"]:
        subject = "" if entry["name"] is None else f"tensor {entry['name']!r}: "
        say(f"error: {subject}{entry['error']}", error=True, colour="red")
    if as_json:
        show_json(result)
    elif not quiet:
        for entry in result["non_finite"]:
            say(f"{printable(entry['name'])}: {entry['nan']:,} NaN, {entry['inf']:,} infinite")
        for name in result["globals"]:
            say(f"foreign global (not run): {printable(name)}")
        counts = f"{count_text(result['tensors'], 'tensor')}, {count_text(result['checksums'], 'stored CRC')}"
        say(f"{'ok' if result['ok'] else 'damaged'}: {result['format']}, {counts}", bold=True)
    return 0 if result["ok"] else InputError.exit_status
