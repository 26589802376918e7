from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, target_format_option, writing_options
from tensorferry.formats.pdnn.network.keys import DIALECTS
from tensorferry.formats.pdnn.network.model import ACTIVATIONS
from tensorferry.recipes import pdnn


@click.command("pdnn")
@click.argument("src", type=PATH)
@click.argument("dst", type=PATH)
@target_format_option
@click.option("--pickle", is_flag=True, help="Write model_io's pickle, whatever DST is called.")
@click.option(
    "--activation", type=click.Choice(ACTIVATIONS), help="The activation of the hidden dense layers."
)
@click.option("--cfg", type=PATH, metavar="FILE", help="PDNN's .cfg file.  [default: X.cfg beside X.param]")
@click.option("--dialect", type=click.Choice(DIALECTS), help="The keys of a PDNN target.")
@click.option("--spec", metavar="SIZES", help="Check that the dense layers have these sizes: 440:1024:1901.")
@click.option("--factor", type=float, default=1.0, metavar="X", help="Multiply the hidden layers' weights.")
@click.option(
    "--factors", metavar="X,...", help="Multiply the weights: one number for all, or one per layer."
)
@click.option(
    "--input-dropout", type=float, default=0.0, metavar="P", help="Fold in the dropout rate of the input."
)
@click.option("--dropout", metavar="P,...", help="Fold in one dropout rate per hidden layer.")
@click.option(
    "--hidden-layers",
    type=int,
    default=-1,
    metavar="N",
    help="Keep the hidden layers below N.  [default: all]",
)
@click.option("--start-layer", type=int, default=0, metavar="N", help="Leave out the layers below N.")
@click.option("--final/--no-final", default=True, help="Keep the softmax layer.  [default: keep]")
@click.option("--bottleneck", is_flag=True, help="Stop after the first layer narrower than both neighbours.")
@click.option("--gradients", is_flag=True, help="Keep the momentum buffers, dW and db.")
@click.option("--carries", is_flag=True, help="Keep the Kahan summation carries.")
@writing_options
def command(src: str, dst: str, **options: Any) -> None:
    """Convert networks between PDNN, Kaldi nnet1 and PyTorch.

    A PDNN target is JSON when it is named .param or .json, and a Python 2 pickle when it is named .pkl.
    Under a name that says nothing, such as nnet.out, a PDNN source keeps its form.

    \b
    Examples:
      tensorferry pdnn nnet.param final.nnet --activation rectifier
      tensorferry pdnn cnn.param cnn.pt --cfg cnn.cfg
      tensorferry pdnn final.nnet dnn.pkl --hidden-layers 4 --no-final
      tensorferry pdnn nnet.tmp nnet.param --input-dropout 0.2 --dropout 0.5,0.5
    """
    run_writer(pdnn, src, dst, **options)
