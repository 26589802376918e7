"""Resizing an nnet1 network: each component takes what the one before it now gives."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.formats.kaldi.network.layers import Layer
from tensorferry.formats.kaldi.network.nnet1 import ANY_WIDTH, BODIES, Weights, shape_of
from tensorferry.formats.kaldi.network.records import Array, Item, Nnet1, Nnet1Component

Shapes = Mapping[str, tuple[int, ...]]

# In these, the rows of the first matrix are the outputs, and its columns the inputs.
_MATRIX_FIRST = ("AffineTransform", "LinearTransform", "Rbm", "KlHmm", "RecurrentComponent")
_SAME_WIDTH = (*ANY_WIDTH, "ParametricRelu", "AddShift", "Rescale", "Fsmn")
_OWN_OUTPUT = ("LstmProjected", "BlstmProjected")


def resize_chain(network: Nnet1, shapes: Shapes) -> tuple[Nnet1, int | None]:
    """The network for weights of these shapes, and its number of outputs if that has changed."""
    components: list[Nnet1Component] = []
    for index, component in enumerate(network.components):
        width = components[-1].output_dim if components else None
        components.append(_resized(component, Layer.of(component, str(index)), width, shapes))
    has_changed = components and components[-1].output_dim != network.components[-1].output_dim
    return network._replace(components=components), components[-1].output_dim if has_changed else None


def _resized(component: Nnet1Component, layer: Layer, width: int | None, shapes: Shapes) -> Nnet1Component:
    """`width` is what it gets, or None for the first component."""
    inputs, outputs = width or component.input_dim, component.output_dim
    if component.type in _MATRIX_FIRST:
        first = next((array.name for array in layer.arrays.values()), None)
        if first and len(shape := shapes.get(first, ())) == 2 and min(shape) > 0:
            outputs, inputs = shape[0], width or shape[1]
    elif inputs == component.input_dim:
        return component
    elif component.type in _SAME_WIDTH:
        outputs = inputs
    elif component.type == "Splice":
        outputs = inputs * len(layer.integers("Values"))
    elif component.type not in _OWN_OUTPUT:
        layer.fail(f"takes {component.input_dim} inputs, and cannot be changed to take {inputs}")
    sized = component._replace(input_dim=inputs, output_dim=outputs)
    slots = (slot for slot in BODIES[component.type] if isinstance(slot, Weights))

    def reshaped(item: Item) -> Item:
        if not isinstance(item, Array) or not (slot := next(slots, None)) or not item.name:
            return item
        lengths = zip(shape_of(slot, sized), item.shape, strict=False)
        return item._replace(shape=tuple(new if new > 0 else old for new, old in lengths))

    return sized._replace(items=[reshaped(item) for item in component.items])
