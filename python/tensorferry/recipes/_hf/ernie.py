"""ERNIE, whose heads and config the `ernie` recipe works out."""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.recipes._ernie import conversions
from tensorferry.recipes._ernie.model_files import ModelFiles

# A name from the first layer in each of Paddle's three generations.
_MARKER = re.compile(r"encoder_layer_0_|encoder_stack\.block\.0\.|(\w+\.)?encoder\.layers\.0\.linear1\.")


def describes(checkpoint: Checkpoint) -> bool:
    """PyTorch's own encoder layer has a linear1 too, but it fuses the projections of its attention."""
    return any(map(_MARKER.match, checkpoint)) and not any("in_proj_weight" in name for name in checkpoint)


def convert(checkpoint: Checkpoint) -> Checkpoint:
    """What `tensorferry ernie` writes when it is given no options."""
    files = ModelFiles(checkpoint.companions)
    return files.accompany(*conversions.to_transformers(checkpoint, files, None, None, None), "BertTokenizer")
