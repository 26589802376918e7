"""How many values a frame has at each place in an nnet2 or nnet3 network, worked out without running it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tensorferry.formats.kaldi.network.layers import Layer, time_offsets


class Widths(NamedTuple):
    """What a layer takes and gives. None where its type is unknown and does not say, or it takes anything."""

    input: int | None
    output: int | None


def widths_of(layer: Layer) -> Widths:
    if rule := _RULES.get(layer.short_type):
        return Widths(*rule(layer))
    if nested := layer.nested_layers():
        return Widths(widths_of(nested[0]).input, widths_of(nested[-1]).output)
    if "weight" in layer.arrays:
        blocks, repeats = layer.positive("NumBlocks", 1), layer.positive("NumRepeats", 1)
        columns = layer.length("weight", 1) // (len(time_offsets(layer)) or 1)
        return Widths(columns * blocks * repeats, layer.length("weight") * repeats)
    stated = {
        token: layer.integer(token) for token in ("Dim", "InputDim", "OutputDim") if token in layer.settings
    }
    width = stated.get("InputDim", stated.get("Dim"))
    if not stated and layer.short_type in ONE_VALUE_PER_COLUMN:
        width = layer.length(ONE_VALUE_PER_COLUMN[layer.short_type])
    return Widths(width, stated.get("OutputDim", width))


# The layers that scale or shift each column, with a vector that has one value for each column (or block of them).
ONE_VALUE_PER_COLUMN = {
    "FixedScale": "scales",
    "FixedBias": "bias",
    "PerElementScale": "params",
    "NaturalGradientPerElementScale": "params",
    "PerElementOffset": "offsets",
    "ScaleAndOffset": "scales",
}


def _normalize(layer: Layer) -> tuple[int, int]:
    width = layer.positive("InputDim" if "InputDim" in layer.settings else "Dim")
    blocks = width // layer.positive("BlockDim", width)
    return width, width + (blocks if layer.settings.get("AddLogStddev") else 0)


def _splice(layer: Layer) -> tuple[int, int]:
    width, constant = layer.integer("InputDim"), layer.integer("ConstComponentDim", 0)
    return width, (width - constant) * len(time_offsets(layer)) + constant


def _permute(layer: Layer) -> tuple[int, int]:
    if "column_map" in layer.arrays:  # Old files store it as floats.
        return layer.length("column_map"), layer.length("column_map")
    width = len(layer.integers("Reorder" if "Reorder" in layer.settings else "ColumnMap"))
    return width, width


def _dct(layer: Layer) -> tuple[int, int]:
    width, size = layer.integer("Dim"), layer.positive("DctDim")
    return width, width // size * (layer.integer("DctKeepDim", 0) or size)


def _positions(layer: Layer, length: str, size: str, step: str) -> int:
    """How often a window fits along an axis, given the tokens of the three numbers."""
    return 1 + (layer.integer(length) - layer.integer(size)) // layer.positive(step)


def _volume(layer: Layer) -> int:
    return math.prod(layer.integer(f"Input{axis}Dim") for axis in "XYZ")


def _convolution_1d(layer: Layer) -> tuple[int, int]:
    channels = layer.length("filter_params", 1) // layer.positive("PatchDim")
    positions = _positions(layer, "PatchStride", "PatchDim", "PatchStep")
    return channels * layer.integer("PatchStride"), positions * layer.length("filter_params")


def _convolution(layer: Layer) -> tuple[int, int]:
    positions = math.prod(_positions(layer, f"Input{a}Dim", f"Filt{a}Dim", f"Filt{a}Step") for a in "XY")
    return _volume(layer), positions * layer.length("filter_params")


def _max_pooling(layer: Layer) -> tuple[int, int]:
    if "InputDim" in layer.settings:  # nnet2's
        return layer.integer("InputDim"), layer.integer("OutputDim")
    return _volume(layer), math.prod(
        _positions(layer, f"Input{a}Dim", f"Pool{a}Size", f"Pool{a}Step") for a in "XYZ"
    )


def _time_height_convolution(layer: Layer) -> tuple[int, int]:
    first, second = (
        layer.integer(f"Height{side}") * layer.integer(f"NumFilters{side}") for side in ("In", "Out")
    )
    return first, second


def _lstm(layer: Layer) -> tuple[int, int]:
    cells = layer.length("params", 1)
    return 5 * cells + (3 if layer.settings.get("UseDropout") else 0), 2 * cells


def _gru(layer: Layer) -> tuple[int, int]:
    cells, recurrent = layer.integer("CellDim"), layer.integer("RecurrentDim")
    return (4 * cells if recurrent == cells else 3 * cells + 2 * recurrent), 2 * cells


def _attention(layer: Layer) -> tuple[int, int]:
    heads, keys, values = (layer.integer(token) for token in ("NumHeads", "KeyDim", "ValueDim"))
    frames = layer.integer("NumLeftInputs") + 1 + layer.integer("NumRightInputs")
    return heads * (2 * keys + values + frames), heads * (
        values + (frames if layer.settings.get("OutputContext") else 0)
    )


def _statistics_extraction(layer: Layer) -> tuple[int, int]:
    width = layer.integer("InputDim")
    return width, 1 + width * (2 if layer.settings.get("IncludeVarinance") else 1)  # Kaldi's spelling


def _statistics_pooling(layer: Layer) -> tuple[int, int]:
    width = layer.integer("InputDim")
    return width, width - 1 + layer.integer("NumLogCountFeatures")


_RULES: dict[str, Callable[[Layer], tuple[int | None, int]]] = {
    "Constant": lambda layer: (None, layer.length("output")),
    "ConstantFunction": lambda layer: (layer.integer("InputDim"), layer.length("output")),
    "Convolution": _convolution,
    "Convolutional1d": _convolution_1d,
    "Dct": _dct,
    "GruNonlinearity": _gru,
    "LstmNonlinearity": _lstm,
    "Maxpooling": _max_pooling,
    "Normalize": _normalize,
    "OutputGruNonlinearity": lambda layer: (3 * layer.integer("CellDim"), 2 * layer.integer("CellDim")),
    "Permute": _permute,
    "RestrictedAttention": _attention,
    "Splice": _splice,
    "StatisticsExtraction": _statistics_extraction,
    "StatisticsPooling": _statistics_pooling,
    "SumGroup": lambda layer: (sum(layer.integers("Sizes")), len(layer.integers("Sizes"))),
    "TimeHeightConvolution": _time_height_convolution,
}
