"""Exporting a Torch7 network, whose file does not say what shape its input has."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from tensorferry.errors import UsageError, listing
from tensorferry.nn.onnx import recording
from tensorferry.nn.onnx.checking import checked_model
from tensorferry.nn.onnx.interface import Check, ExportError, Inputs, Interface, Shape, feed_at_once
from tensorferry.nn.torch7.layers import ConvolutionMap
from tensorferry.nn.torch7.operations import flatten_table

Sizes = tuple[int, ...]  # of one example

_SIDES = (32, 224, 28, 227, 299, *range(8, 257))  # of images or sequences, the usual ones first
_SHAPES: dict[type[nn.Module], Callable[[Any, int], Sizes]] = {
    nn.Linear: lambda layer, side: (layer.in_features,),
    nn.BatchNorm1d: lambda layer, side: (layer.num_features,),
    nn.Embedding: lambda layer, side: (side,),
    nn.Conv1d: lambda layer, side: (side, layer.in_channels),
    nn.Conv2d: lambda layer, side: (layer.in_channels, side, side),
    nn.ConvTranspose2d: lambda layer, side: (layer.in_channels, side, side),
    nn.BatchNorm2d: lambda layer, side: (layer.num_features, side, side),
    ConvolutionMap: lambda layer, side: (layer.inputs, side, side),
}


def export(
    network: nn.Module,
    input_shape: str | Sequence[str] | None,
    threads: int | None,
    warn: Callable[[str], None],
) -> onnx.ModelProto:
    """The batch size is free. So are the sides of an image or a sequence, if they were not given and can be."""
    shapes, others = (_given_shapes(network, input_shape), []) if input_shape else _guessed_shapes(network)
    try:
        model = checked_model(_interface(network, shapes, others), threads)
    except ExportError:
        # The tracing exporter lacks some layers. The other has them, but takes minutes if the sides are free.
        others = []
        interface = _interface(network, shapes, others)._replace(exporter=recording.by_torch_export)
        model = checked_model(interface, threads)
    if not (input_shape or others) and len(shapes[0]) > 1:
        warn(f"the model takes only examples of the shape {list(shapes[0])}; --input-shape sets another")
    return model


def _given_shapes(network: nn.Module, texts: str | Sequence[str]) -> list[Sizes]:
    shapes = [_parse(text) for text in ([texts] if isinstance(texts, str) else texts)]
    if not _accepts(network, shapes):
        raise UsageError(
            f"the network does not take a batch of examples of the shape {listing(map(list, shapes))}"
        )
    return shapes


def _guessed_shapes(network: nn.Module) -> tuple[list[Sizes], list[Sizes]]:
    """A shape for the network's one input, and some others that it takes too."""
    if shape_for := _shape_by_side(network):
        for side in {shape_for(side): side for side in _SIDES}.values():
            if _accepts(network, [shape_for(side)]):
                first, *others = dict.fromkeys(
                    map(shape_for, (side, side - 1, side + 1, side + side // 2 + 3))
                )
                return [first], [sizes for sizes in others if _accepts(network, [sizes])]
    raise UsageError("the file does not say what shape the input has; pass --input-shape, such as 3,224,224")


def _interface(network: nn.Module, shapes: list[Sizes], others: list[Sizes]) -> Interface:
    """`others` are further shapes of the one input. The sizes in which they differ are left free."""
    example = _random_inputs(network, 2, shapes)
    cases = [_random_inputs(network, 3, shapes), *(_random_inputs(network, 2, [sizes]) for sizes in others)]
    with torch.no_grad():
        expected = [_run(network, case) for case in cases]
    # A batch of one must give its row of a larger batch. Torch7's View would drop its first axis.
    cases.append({name: x[:1] for name, x in cases[0].items()})
    expected.append([y[:1] for y in expected[0]])
    checks = [
        Check(f"the shape {list(next(iter(case.values())).shape)}", partial(feed_at_once, case), outputs)
        for case, outputs in zip(cases, expected, strict=True)
    ]
    inputs = {name: _common_shape(name, [case[name] for case in cases]) for name in example}
    names = _numbered("output", len(expected[0]))
    outputs = {name: _common_shape(name, each) for name, *each in zip(names, *expected, strict=True)}
    return Interface(
        recording.by_tracing, network, partial(_run, network), example, inputs, outputs, checks, {}
    )


def _shape_by_side(network: nn.Module) -> Callable[[int], Sizes] | None:
    """The shape that the first layer with weights takes, for a side of an image or a length of a sequence."""
    layer: Any = next((layer for layer in network.modules() if isinstance(layer, tuple(_SHAPES))), None)
    return next((partial(shape, layer) for kind, shape in _SHAPES.items() if isinstance(layer, kind)), None)


def _accepts(network: nn.Module, shapes: list[Sizes]) -> bool:
    """Whether it gives one result for each example of a batch."""
    try:
        with torch.no_grad():
            return all(y.shape[:1] == (2,) for y in _run(network, _random_inputs(network, 2, shapes)))
    except (RuntimeError, ValueError, LookupError, TypeError, AttributeError):
        return False


def _run(network: nn.Module, inputs: Inputs) -> list[Tensor]:
    copies = [x.clone() for x in inputs.values()]  # A layer may work in place.
    return flatten_table(network(copies if copies[1:] else copies[0]))


def _random_inputs(network: nn.Module, batch: int, shapes: list[Sizes]) -> Inputs:
    generator = torch.Generator().manual_seed(batch)
    table = next((layer for layer in network.modules() if isinstance(layer, nn.Embedding)), None)
    tensors = [
        torch.randint(1, table.num_embeddings + 1, (batch, *sizes), generator=generator)
        if table and len(shapes) == 1
        else torch.randn(batch, *sizes, generator=generator)
        for sizes in shapes
    ]
    return dict(zip(_numbered("input", len(shapes)), tensors, strict=True))


def _common_shape(name: str, tensors: Sequence[Tensor]) -> Shape:
    axes = list(zip(*(x.shape for x in tensors), strict=True))
    return (
        "batch",
        *(f"{name}_{axis}" if len(set(sizes)) > 1 else sizes[0] for axis, sizes in enumerate(axes) if axis),
    )


def _numbered(name: str, count: int) -> list[str]:
    return [name, *(f"{name}{number}" for number in range(2, count + 1))]


def _parse(text: str) -> Sizes:
    if not isinstance(text, str) or not re.fullmatch(r"[1-9]\d{0,5}([,x] ?[1-9]\d{0,5})*", text):
        raise UsageError(f"an input shape gives the sizes of one example, such as 3,224,224, not {text!r}")
    return tuple(map(int, re.split("[,x]", text)))
