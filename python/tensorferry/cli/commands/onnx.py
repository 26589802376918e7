from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, writing_options
from tensorferry.nn.onnx import onnx


@click.command("onnx")
@click.argument("src", type=PATH)
@click.argument("dst", type=PATH)
@click.option("--output", multiple=True, metavar="NODE", help="Kaldi: the node to compute. Repeatable.")
@click.option(
    "--frame-subsampling",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Kaldi: give only every N-th frame. Chain models are decoded with 3.",
)
@click.option("--priors", is_flag=True, help="Kaldi: subtract the model's log priors, as its decoders do.")
@click.option(
    "--chunk", type=click.IntRange(1), metavar="N", help="Export a step of N frames, with state in and out."
)
@click.option("--lengths", is_flag=True, help="Add the input `lengths`, for padded batches.")
@click.option(
    "--input-shape",
    multiple=True,
    metavar="SIZES",
    help="Torch7: the shape of one example. Repeat it for each input.",
)
@click.option("--select", metavar="PATH", help="Torch7: the network in the file.")
@click.option("--config", type=PATH, metavar="FILE", help="FSMN: the YAML file with its strides.")
@click.option("--activation", metavar="NAME", help="PDNN: the activation of the hidden layers.")
@click.option("--cfg", type=PATH, metavar="FILE", help="PDNN: its .cfg file.")
@writing_options
def command(src: str, dst: str, output: tuple[str, ...], **options: Any) -> None:
    """Export a network to ONNX, for any batch size and length.

    The model is checked in onnxruntime before it is written. This needs the [onnx] extra.

    \b
    Examples:
      tensorferry onnx final.mdl chain.onnx --frame-subsampling 3
      tensorferry onnx lstm.mdl step.onnx --priors --chunk 20
      tensorferry onnx xvector.raw embedding.onnx --output tdnn6.affine
      tensorferry onnx resnet-18.t7 resnet18.onnx --input-shape 3,224,224
    """
    run_writer(onnx, src, dst, output=output or None, **options)
