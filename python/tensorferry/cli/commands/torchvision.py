from __future__ import annotations

from typing import Any

import click

from tensorferry.cli.options import PATH, run_writer, target_format_option, writing_options


@click.command("torchvision")
@click.argument("src", type=PATH)
@click.argument("dst", type=PATH)
@target_format_option
@writing_options
def command(src: str, dst: str, **options: Any) -> None:
    """Convert a Torch7 ResNet to torchvision's names.

    Networks that compute something else than torchvision's ResNet are refused.

    \b
    Examples:
      tensorferry torchvision resnet-101.t7 resnet101.pth
      tensorferry torchvision resnet-18.t7 resnet18.safetensors --dry-run
    """
    from tensorferry.recipes import torchvision

    run_writer(torchvision, src, dst, **options)
