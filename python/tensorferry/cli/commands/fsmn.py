from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, writing_options
from tensorferry.recipes import fsmn


@click.command("fsmn")
@click.argument("src", type=PATH, required=False)
@click.argument("dst", type=PATH, required=False)
@click.option("--second", type=PATH, metavar="FILE", help="The second head's Kaldi text, read or written.")
@click.option(
    "--config", type=PATH, metavar="YAML", help="FunASR's or WeKWS's config, which has the strides."
)
@click.option(
    "--cmvn",
    type=PATH,
    metavar="FILE",
    help="The feature normalisation, read or written.  [default: TEXT.mvn]",
)
@click.option("--names", type=click.Choice(["funasr", "wekws"]), help="Whose names the state dict gets.")
@click.option("--network_file", type=PATH, metavar="FILE", help="FunASR's flag: the input.")
@click.option("--model_dir", type=PATH, metavar="DIR", help="FunASR's flag: the output folder.")
@click.option("--model_name", metavar="NAME", help="FunASR's flag: the output's name.")
@click.option("--model_name2", metavar="NAME", help="FunASR's flag: the name of the second head's text.")
@click.option("--convert_to", type=click.Choice(["kaldi", "pytorch"]), help="FunASR's flag: the direction.")
@writing_options
def command(src: str | None, dst: str | None, **options: Any) -> None:
    """Convert FunASR and WeKWS FSMN models between PyTorch and Kaldi text.

    The direction follows from SRC. Coming from Kaldi, a config is written beside DST.

    \b
    Examples:
      tensorferry fsmn model.pt.avg10 kws.txt --config config.yaml
      tensorferry fsmn head1.txt model.pt --second head2.txt
      tensorferry fsmn --config config.yaml --network_file model.pt.avg10 \\
          --model_dir out --model_name convert.kaldi.txt --convert_to kaldi
    """
    run_writer(fsmn, src, dst, **options)
