"""Torch7 ResNets under torchvision's names."""

from __future__ import annotations

import os

from tensorferry.api import reading
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.errors import about, listing
from tensorferry.files.source import PathLike
from tensorferry.formats.torch7.network.state import interpret
from tensorferry.recipes._resnet.structure import ResNet, Unit, mismatch, recognise
from tensorferry.recipes._resnet.weights import EPS, Renaming
from tensorferry.runtime import Progress
from tensorferry.tensors.tensor import Tensor

_OTHER_FUNCTIONS = {
    "addbn": "normalizes after each sum",
    "preact": "normalizes before each convolution",
}


def torchvision(
    source: PathLike,
    target: PathLike,
    *,
    to: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a Torch7 ResNet as a state dict that torchvision's `ResNet` loads strictly.

    Args:
        source: The .t7 file.
        target: The file to write.
        to: Its format, if its suffix does not say.
        force: Replace a target that exists.
        dry_run: Check and report everything, and write nothing.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes written so far and their total.
    """
    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        stored = reading.open(source)
        output.protect(stored)
        with about(os.fspath(source)):
            checkpoint = interpret(stored)
            renamed = _rename(checkpoint, recognise(checkpoint))
        output.save(renamed, target, to=to)
    return output.report


def _rename(checkpoint: Checkpoint, network: ResNet) -> Checkpoint:
    if network.model in _OTHER_FUNCTIONS:
        raise mismatch(
            f"this {network.model} network {_OTHER_FUNCTIONS[network.model]}, which torchvision's ResNet does not"
        )
    renaming = Renaming(checkpoint, network)
    _add_unit(renaming, network.stem, "conv1", "bn1")
    invented = []
    for s, stage in enumerate(network.stages, 1):
        for b, block in enumerate(stage):
            prefix = f"layer{s}.{b}"
            for j, unit in enumerate(block.branch, 1):
                _add_unit(renaming, unit, f"{prefix}.conv{j}", f"{prefix}.bn{j}")
            if block.shortcut:
                _add_unit(renaming, block.shortcut, f"{prefix}.downsample.0", f"{prefix}.downsample.1")
                invented += [] if block.shortcut.norm else [f"{prefix}.downsample.1"]
    renaming.parts["fc.weight"] = renaming.take(network.classifier, "weight")
    renaming.parts["fc.bias"] = renaming.classifier_bias(network.classifier)
    if invented:
        renaming.warnings.append(
            f"shortcuts without batch norm got one that is an identity in eval mode only: {listing(invented)}"
        )
    return renaming.finish()


def _add_unit(renaming: Renaming, unit: Unit, convolution: str, norm: str) -> None:
    """Add a convolution and its batch norm. torchvision has no bias or eps for them, so both go into its statistics."""
    weight, bias = renaming.take(unit.convolution, "weight"), renaming.bias(unit.convolution)
    if unit.norm:
        fields = ("weight", "bias", "running_mean", "running_var")
        parts = {field: renaming.take(unit.norm, field) for field in fields}
        parts["running_mean"] = parts["running_mean"].minus(bias)
        if excess := unit.norm.eps() - EPS:
            parts["running_var"] = parts["running_var"].compute(f"plus eps - {EPS}", lambda var: var + excess)
            renaming.warnings.append(
                f"an eps other than {EPS} was moved into running_var; exact in eval mode only"
            )
    else:
        identity = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1 - EPS}
        parts = {
            field: Part(Tensor.full(weight.tensor.shape[:1], value, weight.tensor.dtype), (), ("identity",))
            for field, value in identity.items()
        }
        parts["bias"] = bias or parts["bias"]
    parts["num_batches_tracked"] = Part(Tensor.full((), 0, "int64"), (), ("zero",))
    renaming.parts[f"{convolution}.weight"] = weight
    renaming.parts.update({f"{norm}.{field}": part for field, part in parts.items()})
