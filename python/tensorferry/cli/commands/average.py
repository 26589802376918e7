from __future__ import annotations

from typing import Any

import click

from tensorferry.api.averaging import average
from tensorferry.cli.commands import convert
from tensorferry.cli.options import PATH, run_writer

# These mean what they do for `convert`.
_SHARED = {
    *(
        "select",
        "include",
        "exclude",
        "to",
        "from_",
        "dtype",
        "allow_overflow",
        "max_shard_size",
        "companions",
    ),
    *("verify", "fsync", "force", "dry_run", "as_json", "quiet", "threads"),
}


@click.command("average")
@click.argument("src", type=PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, required=True, metavar="DST", help="The file or folder to write.")
@click.option("--weights", metavar="W,...", help="One for each SRC. They are divided by their sum.")
def command(src: tuple[str, ...], output: str, **options: Any) -> None:
    """Write the mean of several checkpoints of one model.

    The sources may have any formats, and DST gets the structure of the first. Floating-point tensors
    are summed in float64 and rounded once. Integer tensors come from the last source.

    \b
    Examples:
      tensorferry average epoch8.pt epoch9.pt epoch10.pt -o mean.safetensors --select model
      tensorferry average 98.mdl 99.mdl -o final.mdl --weights 1,3
    """
    run_writer(average, src, output, **options)


command.params += [option for option in convert.command.params if option.name in _SHARED]
