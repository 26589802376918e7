"""What nnet1's components hold after their options. Those values have no tokens, so only this table names them."""

from typing import Literal, NamedTuple

from tensorferry.formats.kaldi.network.records import Array, Nnet1Component, integer_after, options

AFFINE_OPTIONS = options(LearnRateCoef=1.0, BiasLearnRateCoef=1.0, MaxNorm=0.0)


class Weights(NamedTuple):
    """An array's name, and a name for the length of each axis. `shape_of` knows these."""

    name: str
    axes: tuple[str, ...]


Slot = Weights | Literal["ints", "word"]


def _weights(**axes: str) -> list[Slot]:
    return [Weights(name, tuple(lengths.split())) for name, lengths in axes.items()]


_LSTM = {
    "w_gifo_x": "gates inputs",
    "w_gifo_r": "gates projection",
    "bias": "gates",
    "peephole_i_c": "cells",
    "peephole_f_c": "cells",
    "peephole_o_c": "cells",
    "w_r_m": "projection cells",
}
# These give as many values as they take, whatever that number is, and hold nothing.
ANY_WIDTH = (
    "Sigmoid",
    "Tanh",
    "Softmax",
    "HiddenSoftmax",
    "Dropout",
    "LengthNormComponent",
    "SimpleSentenceAveragingComponent",
    "ReLU",
    "RectifiedLinear",
)
NESTING = ("SentenceAveragingComponent", "ParallelComponent", "MultiBasisComponent")
_POOLING = ("MaxPooling", "AveragePooling", "FramePooling", "MaxPooling2D", "AveragePooling2D")

BODIES: dict[str, list[Slot]] = {
    "AffineTransform": _weights(weight="outputs inputs", bias="outputs"),
    "LinearTransform": _weights(weight="outputs inputs"),
    "BlockSoftmax": ["ints"],
    "ParametricRelu": _weights(alpha="outputs", beta="outputs"),
    "Splice": ["ints"],
    "Copy": ["ints"],
    "AddShift": _weights(shift="outputs"),
    "Rescale": _weights(scale="outputs"),
    "Rbm": ["word", "word", *_weights(vis_hid="outputs inputs", vis_bias="inputs", hid_bias="outputs")],
    "KlHmm": _weights(kl_stats="outputs inputs"),
    "RecurrentComponent": _weights(w_forward="outputs inputs", w_recurrent="outputs outputs", bias="outputs"),
    "ConvolutionalComponent": _weights(filters="any patch", bias="any"),
    "Convolutional2DComponent": _weights(filters="any any", bias="any"),
    "LstmProjected": _weights(**_LSTM),
    "BlstmProjected": _weights(**{f"{side}_{name}": axes for side in "fb" for name, axes in _LSTM.items()}),
    "Fsmn": _weights(l_filter="left_taps outputs", r_filter="right_taps outputs"),
    **{kind: [] for kind in (*ANY_WIDTH, *NESTING, *(f"{name}Component" for name in _POOLING))},
}


def shape_of(weights: Weights, component: Nnet1Component) -> tuple[int, ...]:
    """The shape that a component's header and options imply, with -1 for a length that they leave open."""
    items, outputs, inputs = component.items, component.output_dim, component.input_dim
    cells, stride = integer_after(items, "CellDim", -1), integer_after(items, "PatchStride", 0)
    lengths = {
        "any": -1,
        "outputs": outputs,
        "inputs": inputs,
        "cells": cells,
        "gates": 4 * cells if cells >= 0 else -1,
        "projection": outputs // 2 if component.type == "BlstmProjected" else outputs,
        "patch": inputs // stride * integer_after(items, "PatchDim", 0) if stride > 0 else -1,
        "left_taps": integer_after(items, "LOrder", -1),
        "right_taps": integer_after(items, "ROrder", -1),
    }
    return tuple(lengths[axis] for axis in weights.axes)


def misfit(component: Nnet1Component) -> str | None:
    """How a component of a known type differs from what `BODIES` says, if it does."""
    slots = [slot for slot in BODIES.get(component.type, ()) if isinstance(slot, Weights)]
    found = [item for item in component.items if isinstance(item, Array)]
    if len(found) < len(slots) - (component.type == "Fsmn"):  # It may lack its right filter.
        return f"lacks its {slots[len(found)].name}"
    for slot, array in zip(slots, found, strict=False):
        wanted = shape_of(slot, component)
        fits = len(wanted) == len(array.shape) and all(
            w in (-1, n) for w, n in zip(wanted, array.shape, strict=True)
        )
        if wanted[0] and not fits:
            return f"has a {slot.name} of shape {list(array.shape)}, but its sizes ask for {list(wanted)}"
    return None
