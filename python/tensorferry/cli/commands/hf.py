from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.commands import convert
from tensorferry.cli.options import PATH, run_writer
from tensorferry.recipes import hf


@click.command("hf", params=list(convert.command.params))
@click.option(
    "--config",
    type=PATH,
    metavar="DIR",
    help="A folder with the model's config.json and tokenizer.  [default: those beside the weights]",
)
def command(src: str, dst: str, **options: Any) -> None:
    """Write a folder that transformers' from_pretrained loads.

    SRC is what DeepSpeed, FSDP, torch.distributed.checkpoint or Megatron saved, one of Meta's Llama folders,
    or any checkpoint that holds a model. The options of convert apply, and shards have 5GB by default.

    \b
    Examples:
      tensorferry hf run/checkpoint-500 model --config base-model --dtype bfloat16
      tensorferry hf checkpoints/global_step_40/actor model
      tensorferry hf Llama3.1-8B model
    """
    run_writer(hf, src, dst, **options)
