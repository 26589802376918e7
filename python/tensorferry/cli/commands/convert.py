from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import (
    FORMAT,
    PATH,
    map_options,
    run_writer,
    source_format_option,
    writing_options,
)
from tensorferry.conversion import convert


@click.command("convert")
@click.argument("src", type=PATH)
@click.argument("dst", type=PATH)
@click.option("--to", type=FORMAT, help="The format of DST, if its suffix does not say.")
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
@map_options
@click.option("--like", type=PATH, metavar="FILE", help="Put the tensors into the structure of this file.")
@click.option(
    "--raw", is_flag=True, help="Keep a Torch7 module tree as stored, instead of making a state dict."
)
@click.option("--dense", is_flag=True, help="Write sparse and quantized tensors as ordinary ones.")
@click.option("--void-as", metavar="DTYPE", help="What NumPy's opaque bytes really are, such as bfloat16.")
@click.option("--max-shard-size", metavar="SIZE", help="Split into files of at most this size, such as 5GB.")
@click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where to permute and cast."
)
@click.option("--verify", is_flag=True, help="Read the result back and compare it before it is published.")
@click.option("--fsync", is_flag=True, help="Flush the result to the disk before it is published.")
@writing_options
def command(src: str, dst: str, **options: Any) -> None:
    """Convert a checkpoint to another format.

    SRC may be a file, a folder, a shard index, a gzip, bzip2 or tar of one, or a URL. Either side
    may be - for standard input or output.

    \b
    Examples:
      tensorferry convert final.mdl model.pt
      tensorferry convert epoch9.ckpt model.safetensors --select state_dict --dtype bfloat16
      tensorferry convert big.pt out/ --max-shard-size 5GB
      tensorferry convert tuned.pt tuned.mdl --like final.mdl
      gunzip -c final.nnet.gz | tensorferry convert - - --to kaldi-text
    """
    run_writer(convert, src, dst, **options)
