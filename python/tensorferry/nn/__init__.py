"""Networks as PyTorch modules that compute what their own frameworks compute."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any

from tensorferry.files.source import PathLike
from tensorferry.nn import families
from tensorferry.nn.registry import Layer, register_layer

if TYPE_CHECKING:
    import torch

__all__ = ["Layer", "register_layer", "to_module"]


def to_module(path: PathLike, **options: Any) -> torch.nn.Module:
    """Build a module, in eval mode, that computes what a network's own framework computes.

    Args:
        path: A Kaldi, Torch7, FSMN or PDNN network, or a file that was converted from one.
        options: For Kaldi: `output`, the node to compute or a list of nodes; `frame_subsampling`, to give only
            every n-th frame; `priors`, to subtract the log priors; `whole_utterance`, to give one row for each
            utterance. For Torch7: `select`, the dotted path of the network in the file. For FSMN: `config`,
            its YAML file. For PDNN: `activation`, that of the hidden layers; `cfg`, its .cfg file.
    """
    module, checkpoint, _ = families.build(path, options)
    for message in checkpoint.warnings:
        warnings.warn(f"{os.fspath(path)}: {message}", stacklevel=2)
    return module
