"""Torch7 ResNets as the pickles that Apache SINGA's ImageNet example loads."""

from __future__ import annotations

import os

from tensorferry.api import reading
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.errors import InputError, UsageError, about, check_choice
from tensorferry.files.names import is_url
from tensorferry.files.source import PathLike
from tensorferry.formats.torch7.network.modules import Module
from tensorferry.formats.torch7.network.state import interpret
from tensorferry.recipes._resnet.structure import Block, ResNet, Unit, mismatch, recognise
from tensorferry.recipes._resnet.weights import EPS, Renaming
from tensorferry.runtime import Progress

MODELS = ("resnet", "wrn", "preact", "addbn")
DEPTHS = (18, 34, 50, 101, 152, 200)

_VERSION = 1200  # Without this entry, SINGA's loader looks for the old spelling.
_NORM_FIELDS = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "var": "running_var"}


def singa(
    source: PathLike,
    target: PathLike | None = None,
    *,
    model: str | None = None,
    depth: int | None = None,
    old_names: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a Torch7 ResNet as a pickle for SINGA.

    Args:
        source: The .t7 file.
        target: The pickle to write; by default the source's name with .pickle.
        model: What the network must be: "resnet", "wrn", "preact" or "addbn". It is recognised either way.
        depth: The depth that it must have.
        old_names: Spell the names as SINGA 1.1.0 does.
        force: Replace a target that exists.
        dry_run: Check and report everything, and write nothing.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes written so far and their total.
    """
    check_choice("the model", model, MODELS, optional=True)
    if model != "wrn":
        check_choice("the depth", depth, DEPTHS, optional=True)
    location = os.fspath(source)
    if target is None and (location == "-" or is_url(location)):
        raise UsageError("name the output with -o when the input is not a local file")
    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        stored = reading.open(source)
        output.protect(stored)
        with about(location):
            checkpoint = interpret(stored)
            network = recognise(checkpoint)
            _check(network, model, depth)
            renamed = _Names(checkpoint, network, "_" if old_names else "/").convert()
        # SINGA 1.x runs on Python 2.
        target = os.path.splitext(location)[0] + ".pickle" if target is None else target
        output.save(renamed, target, to="pickle", pickle_protocol=2)
    return output.report


def _check(network: ResNet, model: str | None, depth: int | None) -> None:
    if network.depth is None or (network.model == "wrn" and network.depth != 50):
        lengths = ", ".join(str(len(stage)) for stage in network.stages)
        raise mismatch(f"SINGA has no {network.model} with stages of {lengths} blocks")
    # SINGA's wrn takes a depth and ignores it.
    if model not in (None, network.model) or (depth not in (None, network.depth) and model != "wrn"):
        asserted = " ".join(str(word) for word in (model, depth) if word is not None)
        raise InputError(
            f"it is {network.model} {network.depth}, not {asserted}; correct MODEL and DEPTH, or leave them out"
        )


class _Names:
    """Gives a ResNet's tensors SINGA's names.

    SINGA's convolutions have no bias, so each bias is carried to the next batch norm that it reaches.
    """

    def __init__(self, checkpoint: Checkpoint, network: ResNet, separator: str) -> None:
        self._network, self._separator = network, separator
        self._renaming = Renaming(checkpoint, network)
        self._warn = self._renaming.warnings.append

    def convert(self) -> Checkpoint:
        network, renaming = self._network, self._renaming
        self._unit("input", network.stem)
        carried = None
        for s, stage in enumerate(network.stages):
            for b, block in enumerate(stage):
                carried = self._block(f"stage{s}-blk{b}", block, carried)
        if network.final_norm:
            self._norm("final", network.final_norm, carried)
        weight = renaming.take(network.classifier, "weight")
        self._put("dense", "weight", weight.transposed())
        self._put("dense", "bias", renaming.classifier_bias(network.classifier))
        if (network.width, weight.tensor.shape[0]) != (64, 1000):
            self._warn(
                f"SINGA's model has a width of 64 and 1000 classes, and this network has {network.width} "
                f"and {weight.tensor.shape[0]}; change model.py to match"
            )
        for name, part in renaming.parts.items():
            if part.tensor.dtype != "float32":
                self._warn(f"SINGA loads only float32, so {part.tensor.dtype} tensors were cast")
                renaming.parts[name] = part.then(part.tensor.cast("float32"), "cast to float32")
        return renaming.finish(**({"SINGA_VERSION": _VERSION} if self._separator == "/" else {}))

    def _block(self, prefix: str, block: Block, carried: Part | None) -> Part | None:
        """Add a block. `carried` is the bias that is still owed to its input; the result is that owed to its output."""
        if block.first_norm:
            self._norm(f"{prefix}-preact", block.first_norm, carried)
        for j, unit in enumerate(block.branch):
            left = self._unit(f"{prefix}-{j}", unit)
        if block.shortcut:
            carried = self._shortcut(f"{prefix}-shortcut", block, block.shortcut, carried)
        carried = left.plus(carried) if left else carried
        if block.sum_norm:
            self._norm(f"{prefix}-add", block.sum_norm, carried)
        elif not block.first_norm:
            beta = f"{prefix}-{len(block.branch) - 1}-bn{self._separator}beta"
            self._renaming.parts[beta] = self._renaming.parts[beta].plus(carried)
        return carried if block.first_norm else None

    def _shortcut(self, prefix: str, block: Block, unit: Unit, carried: Part | None) -> Part | None:
        weight, bias = self._renaming.take(unit.convolution, "weight"), self._renaming.bias(unit.convolution)
        if carried:
            projected = carried.compute("projected", lambda shift, w: w[:, :, 0, 0] @ shift, weight)
            bias = projected.plus(bias)
        if len(block.branch) == 3 and block.model != "addbn":
            if unit.norm is None:
                raise mismatch(
                    f"the shortcut at {unit.convolution.path!r} lacks the batch norm that SINGA's has"
                )
            self._convolution(prefix, weight)
            self._norm(prefix, unit.norm, bias)
            return None
        if unit.norm:
            weight, bias = self._fold(weight, bias, unit.norm)
        self._convolution(prefix, weight)
        return bias

    def _fold(self, weight: Part, bias: Part | None, norm: Module) -> tuple[Part, Part]:
        """A convolution and its batch norm as one convolution."""
        self._warn(
            "SINGA's model has no batch norm in these shortcuts, so it was folded in; exact for inference only"
        )
        gamma, beta, mean, var = (self._renaming.take(norm, field) for field in _NORM_FIELDS.values())
        eps, mean = norm.eps(), mean.minus(bias)
        return (
            weight.compute(
                "batch norm folded in", lambda w, g, v: (w.T * g / (v + eps) ** 0.5).T, gamma, var
            ),
            beta.compute(
                "batch norm folded in", lambda b, m, g, v: b - m * g / (v + eps) ** 0.5, mean, gamma, var
            ),
        )

    def _unit(self, prefix: str, unit: Unit) -> Part | None:
        """Add a convolution and its batch norm. If it has none, its bias is returned, to be carried on."""
        self._convolution(prefix, self._renaming.take(unit.convolution, "weight"))
        bias = self._renaming.bias(unit.convolution)
        if unit.norm is None:
            return bias
        self._norm(prefix, unit.norm, bias)
        return None

    def _convolution(self, prefix: str, weight: Part) -> None:
        flat = weight.tensor.reshape(weight.tensor.shape[0], -1)
        self._put(f"{prefix}-conv", "weight", weight.then(flat, "reshape"))

    def _norm(self, prefix: str, norm: Module, bias: Part | None) -> None:
        if (eps := norm.eps()) != EPS:
            self._warn(f"a batch norm has the unusual eps {eps}, which SINGA's pickle cannot hold")
        for name, field in _NORM_FIELDS.items():
            part = self._renaming.take(norm, field)
            self._put(f"{prefix}-bn", name, part.minus(bias) if name == "mean" else part)

    def _put(self, layer: str, name: str, part: Part) -> None:
        self._renaming.parts[layer + self._separator + name] = part
