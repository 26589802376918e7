"""Resizing an nnet2 or nnet3 network: new widths start at the changed matrices, and spread along the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tensorferry.errors import InputError, listing
from tensorferry.formats.kaldi.network.layers import STATISTICS, Layer, time_offsets
from tensorferry.formats.kaldi.network.nodes import (
    NodeLine,
    NodeWidths,
    layer_at,
    layers_of,
    node_widths,
    nodes_of,
)
from tensorferry.formats.kaldi.network.records import (
    Array,
    Component,
    Integer,
    IntegerVector,
    Item,
    Nnet2,
    Nnet3,
    Real,
)
from tensorferry.formats.kaldi.network.resizing_chain import Shapes
from tensorferry.formats.kaldi.network.widths import ONE_VALUE_PER_COLUMN, widths_of

# Their weight says what they take and give.
_AFFINE = (
    "Affine", "NaturalGradientAffine", "FixedAffine", "AffineComponentPreconditioned",
    "AffineComponentPreconditionedOnline", "Linear", "FixedLinear", "Tdnn", "BlockAffine",
    "BlockAffineComponentPreconditioned", "RepeatedAffine", "NaturalGradientRepeatedAffine",
)  # fmt: skip
# These work on any width, which their <Dim> or <InputDim> records.
_ANY_WIDTH = (
    "Sigmoid", "Tanh", "RectifiedLinear", "SoftHinge", "Softmax", "LogSoftmax", "Normalize", "BatchNorm", "NoOp",
    "Dropout", "GeneralDropout", "SpecAugmentTimeMask", "BackpropTruncation", "ClipGradient", "Scale",
    "AdditiveNoise", "Splice", "SpliceMax", "StatisticsExtraction", "StatisticsPooling", *ONE_VALUE_PER_COLUMN,
)  # fmt: skip
# These keep their <OutputDim>, so they take any multiple of it.
_GROUPING = ("Pnorm", "Maxout", "ElementwiseProduct", "SumBlock")
_COUNTERS = ("Count", "OderivCount", "AvgInputCount", "NumDimsSelfRepaired", "NumDimsProcessed")


def resize_graph(
    network: Nnet2 | Nnet3, shapes: Shapes, warn: Callable[[str], None]
) -> tuple[Nnet2 | Nnet3, int | None]:
    """The network for weights of these shapes, and the width of its node `output` if that has changed."""
    old_layers = layers_of(network)
    old_widths = node_widths(nodes_of(network, old_layers), old_layers)
    weighted = {
        name: _with_weight(network.components[name], layer, shapes) for name, layer in old_layers.items()
    }
    layers = {name: Layer.of(component, name) for name, component in weighted.items()}
    nodes = nodes_of(network, layers)
    widths, components = node_widths(nodes, layers), dict(weighted)
    # A node may read later ones, so this goes round until nothing changes. Each round settles at least one node.
    for _ in nodes:
        previous = dict(widths)
        for node in nodes.values():
            if node.kind == "component-node" and (width := node.input_width(widths)):
                components[node.component] = _taking(weighted[node.component], layer_at(node, layers), width)
                widths[node.name] = widths_of(Layer.of(components[node.component], node.component)).output
            elif node.kind == "output-node":
                widths[node.name] = node.input_width(widths)
        if widths == previous:
            break
    for node in nodes.values():
        _check_sources(node, widths, old_widths)
        if node.kind == "component-node":
            layer = Layer.of(components[node.component], node.component)
            _check_layer(layer, old_layers[node.component], node.input_width(widths), warn)
    resized = network._replace(components=components)
    if widths.get("output") == old_widths.get("output"):
        return resized, None
    twins = [
        n for n, node in nodes.items() if node.kind == "output-node" and widths[n] == old_widths["output"]
    ]
    if twins:
        warn(
            f"'output' now has {widths['output']} values, but {listing(twins)} still has {old_widths['output']}"
        )
    return resized, widths["output"]


def _with_weight(component: Component, layer: Layer, shapes: Shapes) -> Component:
    """An affine component with the shape of its new weight. Its bias and statistics must then follow that."""
    weight = layer.arrays.get("weight")
    shape = shapes.get(weight.name or "", ()) if weight else ()
    if (
        layer.short_type not in _AFFINE
        or not weight
        or len(shape) != 2
        or not min(shape)
        or shape == weight.shape
    ):
        return component
    rows, columns = shape
    return _edited(component, layer, {}, {"weight": shape, "bias": (rows,), "avg_input": (columns,)})


def _taking(component: Component, layer: Layer, width: int) -> Component:
    """The component changed to take this many values, if it is of a type that can."""
    old = widths_of(layer).input
    if old in (None, width):
        return component
    if layer.short_type == "SumGroup":
        return _edited(component, layer, {"Sizes": IntegerVector([1] * width)}, {})
    if layer.short_type not in (*_ANY_WIDTH, *_GROUPING):
        return component
    tokens = [token for token in ("Dim", "InputDim", "BlockDim") if layer.settings.get(token) == old]
    vectors = {name: (width,) for name, array in layer.arrays.items() if array.shape == (old,)}
    return _edited(component, layer, dict.fromkeys(tokens, Integer(width)), vectors)


def _edited(component: Component, layer: Layer, values: Mapping[str, Item], shapes: Shapes) -> Component:
    """The component with new values after some tokens, and new shapes for some arrays.

    If that changes the size of its statistics, their counts go back to zero.
    """
    arrays = {
        array.name: array._replace(shape=shapes[name])
        for name, array in layer.arrays.items()
        if name in shapes
    }
    restarts = any(
        name in STATISTICS and shapes.get(name, a.shape) != a.shape for name, a in layer.arrays.items()
    )
    items: list[Item] = []
    for item in component.items:
        token = items[-1].strip("<>") if items and isinstance(items[-1], str) else ""
        if isinstance(item, Array):
            items.append(arrays.get(item.name, item))
        elif isinstance(item, Real) and restarts and token in _COUNTERS:
            items.append(item._replace(value=0.0))
        else:
            items.append(values.get(token, item))
    return component._replace(items=items)


def _check_sources(node: NodeLine, widths: NodeWidths, old_widths: NodeWidths) -> None:
    for term in node.source_widths(widths):
        if len(set(term) - {None}) > 1:
            raise InputError(f"node {node.name!r} would combine values of different widths: {term}")
    if node.kind == "dim-range-node" and widths[node.input] != old_widths[node.input]:
        raise InputError(
            f"node {node.name!r} picks fixed columns of {node.input!r}, which would go from "
            f"{old_widths[node.input]} to {widths[node.input]} values"
        )


def _check_layer(layer: Layer, old: Layer, width: int | None, warn: Callable[[str], None]) -> None:
    """Check that a layer fits the `width` that it now gets."""
    takes = widths_of(layer).input
    if width and takes and width != takes:
        advice = "its weight must change too" if layer.short_type in _AFFINE else "its type cannot be resized"
        layer.fail(f"takes {takes} inputs, but now gets {width}; {advice}")
    if layer.items == old.items or not takes:
        return
    blocks = [layer.integer("BlockDim", takes)]
    if layer.short_type in _GROUPING:
        blocks.append(layer.integer("OutputDim"))
    elif layer.short_type in ONE_VALUE_PER_COLUMN:
        blocks.append(layer.length(ONE_VALUE_PER_COLUMN[layer.short_type]))
    if wrong := [size for size in blocks if size < 1 or takes % size]:
        layer.fail(f"now gets {takes} inputs, which is no multiple of its {wrong[0]}")
    if layer.short_type in _AFFINE and (
        layer.length("weight", 1) % (len(time_offsets(layer)) or 1)
        or layer.length("weight") % layer.positive("NumBlocks", 1)
    ):
        layer.fail("now has a weight that does not divide among its frames or blocks")
    if layer.short_type == "SumGroup":
        warn(f"layer {layer.name!r} added up the old outputs in groups, and now passes each new one through")
