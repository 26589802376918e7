from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, writing_options


@click.command("singa")
@click.argument("infile", type=PATH)
@click.argument("model", required=False)
@click.argument("depth", required=False, type=int)
@click.option(
    "-o",
    "--output",
    "target",
    type=PATH,
    metavar="FILE",
    help="Where to write.  [default: INFILE as .pickle]",
)
@click.option("--old-names", is_flag=True, help="Spell names as SINGA 1.1.0 does, with _ in place of /.")
@writing_options
def command(infile: str, target: str | None, **options: Any) -> None:
    """Convert a Torch7 ResNet to a pickle for Apache SINGA.

    MODEL (resnet, wrn, preact or addbn) and DEPTH (18, 34, 50, 101, 152 or 200) are found from the
    network. If you give them and they are wrong, nothing is written.

    \b
    Examples:
      tensorferry singa resnet-18.t7
      tensorferry singa resnet-50.t7 addbn 50 -o params.pickle
    """
    from tensorferry.recipes import singa

    run_writer(singa, infile, target, **options)
