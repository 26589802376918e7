from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, writing_options
from tensorferry.recipes._ernie import FORMATS, MODEL_TYPES, ernie
from tensorferry.recipes._ernie.weights import HEADS


@click.command("ernie")
@click.argument("src", type=PATH, required=False)
@click.argument("dst", type=PATH, required=False)
@click.option(
    "--config", type=PATH, metavar="FILE", help="The model's config, if it is not with the weights."
)
@click.option("--vocab", type=PATH, metavar="FILE", help="Its vocabulary, likewise.")
@click.option(
    "--to",
    type=click.Choice(FORMATS),
    help="The weights' format.  [default: safetensors; without SRC, torch]",
)
@click.option(
    "--head",
    type=click.Choice(list(HEADS)),
    metavar="HEAD",
    help=f"Keep only what this head's class loads: {', '.join(HEADS)}.  [default: keep everything]",
)
@click.option(
    "--model-type", type=click.Choice(MODEL_TYPES), help="Which of transformers' classes to write for."
)
@click.option("--layer-norm-eps", type=float, metavar="X", help="Override the epsilon of the source's code.")
@click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Leave out the tensors that match. Repeatable."
)
@click.option("--reverse", is_flag=True, help="Convert a Hugging Face folder to a PaddleNLP folder.")
@click.option(
    "--init_pretraining_params",
    type=PATH,
    metavar="DIR",
    help="ERNIE-Pytorch's SRC.  [default: ./ERNIE_1.0_max-len-512/params]",
)
@click.option(
    "--ernie_config_path",
    type=PATH,
    metavar="FILE",
    help="ERNIE-Pytorch's --config.  [default: ./ERNIE_1.0_max-len-512/ernie_config.json]",
)
@click.option(
    "--output_dir", type=PATH, metavar="DIR", help="ERNIE-Pytorch's DST.  [default: ./ERNIE-converted]"
)
@writing_options
def command(src: str | None, dst: str | None, **options: Any) -> None:
    """Convert Paddle's ERNIE to a Hugging Face folder.

    SRC is a folder, an archive or a weight file from fluid, ERNIE's dygraph code or PaddleNLP.
    DST gets the weights, config.json, vocab.txt and tokenizer_config.json.

    \b
    Examples:
      tensorferry ernie ERNIE_1.0_max-len-512.tar.gz ernie-1.0
      tensorferry ernie ~/.paddlenlp/models/ernie-3.0-base-zh ernie-3.0 --head masked-lm
      tensorferry ernie tuned-hf tuned-paddle --reverse
      tensorferry ernie --init_pretraining_params model/params --output_dir converted
    """
    run_writer(ernie, src, dst, **options)
