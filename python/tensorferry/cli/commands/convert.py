from __future__ import annotations

from typing import Any

import click

from tensorferry.api.conversion import convert
from tensorferry.cli.options import (
    PATH,
    map_options,
    run_writer,
    source_format_option,
    target_format_option,
    writing_options,
)


@click.command("convert")
@click.argument("src", type=PATH)
@click.argument("dst", type=PATH)
@target_format_option
@source_format_option
@click.option(
    "--dtype", metavar="DTYPE", help="Cast floating-point tensors to float64, float32, float16 or bfloat16."
)
@click.option(
    "--allow-overflow", is_flag=True, help="Let a cast turn values that are too large into infinity."
)
@click.option(
    "--select", metavar="PATH", help="Convert only the part at this dotted path, such as state_dict."
)
@click.option(
    "--include", multiple=True, metavar="GLOB", help="Keep only the tensors that match. Repeatable."
)
@click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Leave out the tensors that match. Repeatable."
)
@click.option(
    "--strip-prefix",
    multiple=True,
    metavar="P",
    help="Remove a prefix such as module. from names. Repeatable.",
)
@click.option("--nest", metavar="KEY", help="Put the result under this key: the inverse of --select.")
@map_options
@click.option("--like", type=PATH, metavar="FILE", help="Put the tensors into the structure of this file.")
@click.option("--resize", is_flag=True, help="With --like, let a Kaldi network's layers take new sizes.")
@click.option(
    "--raw",
    is_flag=True,
    help="Keep a Torch7 module tree as stored, and let --dtype cast quantised codes as they are.",
)
@click.option(
    "--dense", "--dequantize", is_flag=True, help="Write quantised and sparse tensors as ordinary ones."
)
@click.option(
    "--lora", multiple=True, type=PATH, metavar="ADAPTER", help="Merge this peft LoRA adapter. Repeatable."
)
@click.option(
    "--lora-scale", type=float, metavar="X", help="Multiply each adapter's updates by this.  [default: 1]"
)
@click.option("--void-as", metavar="DTYPE", help="What NumPy's opaque bytes really are, such as bfloat16.")
@click.option("--max-shard-size", metavar="SIZE", help="Split into files of at most this size, such as 5GB.")
@click.option(
    "--companions/--no-companions",
    default=None,
    help="Write the config, tokenizer and so on beside the weights.  [default: from a folder to a folder]",
)
@click.option(
    "--device",
    default="cpu",
    metavar="DEVICE",
    help="Where to permute and cast: cpu, cuda, or a GPU such as cuda:1.",
)
@click.option("--verify", is_flag=True, help="Read the result back and compare it before it is published.")
@click.option("--fsync", is_flag=True, help="Flush the result to the disk before it is published.")
@writing_options
def command(src: str, dst: str, **options: Any) -> None:
    """Convert a checkpoint to another format.

    SRC may be a file, a folder, a shard index, an archive or compressed copy of one, or a URL.
    Either side may be - for standard input or output.

    \b
    Examples:
      tensorferry convert final.mdl model.pt
      tensorferry convert epoch9.ckpt model.safetensors --select state_dict --dtype bfloat16
      tensorferry convert big.pt out/ --max-shard-size 5GB
      tensorferry convert fp8-model/ merged/ --dtype bfloat16 --lora adapter/
      tensorferry convert tuned.pt tuned.mdl --like final.mdl
      gunzip -c final.nnet.gz | tensorferry convert - - --to kaldi-text
    """
    run_writer(convert, src, dst, **options)
