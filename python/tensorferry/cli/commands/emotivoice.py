from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, writing_options
from tensorferry.recipes._emotivoice import INITS, OPTIMIZER_MODES, emotivoice


@click.command("emotivoice")
@click.option("--data_dir", type=PATH, required=True, metavar="DIR", help="Holds train/datalist.jsonl.")
@click.option("--exp_dir", type=PATH, required=True, metavar="DIR", help="Gets info/, config/ and ckpt/.")
@click.option("--root", type=PATH, metavar="DIR", help="The EmotiVoice checkout.  [default: .]")
@click.option("--base-speakers", type=PATH, metavar="FILE", help="The speakers that the generator has now.")
@click.option("--generator", type=PATH, metavar="FILE", help="The g_XXXXXXXX file to start from.")
@click.option("--discriminator", type=PATH, metavar="FILE", help="The do_XXXXXXXX file to start from.")
@click.option(
    "--init", type=click.Choice(INITS), default="random", show_default=True, help="How new rows start."
)
@click.option("--init-speaker", metavar="NAME", help="Start new rows as copies of this speaker's.")
@click.option("--seed", type=int, default=0, show_default=True, help="Varies the random rows.")
@click.option(
    "--optimizer",
    type=click.Choice(OPTIMIZER_MODES),
    default="copy",
    show_default=True,
    help="Copy the optimizer state, grow it for resuming, or strip it.",
)
@writing_options
def command(**options: Any) -> None:
    """Prepare an EmotiVoice fine-tuning experiment with new speakers.

    Relative paths start at the checkout. By default the released speakers and checkpoints are the base.

    \b
    Examples:
      tensorferry emotivoice --data_dir data/LJspeech --exp_dir exp/LJspeech
      tensorferry emotivoice --data_dir data/anna --exp_dir exp/anna --init mean --optimizer strip
      tensorferry emotivoice --data_dir data/ben --exp_dir exp/ben \\
          --base-speakers exp/anna/info/speaker --generator exp/anna/ckpt/g_00010000
    """
    run_writer(emotivoice, **options)
