"""The PyTorch layer for each Torch7 class. Builders declare tensors on the meta device, to be filled later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from tensorferry.formats.torch7.network.modules import CONVOLUTIONS
from tensorferry.nn.registry import Builder, Layer
from tensorferry.nn.torch7 import containers, layers
from tensorferry.nn.torch7 import operations as ops
from tensorferry.nn.torch7.layers import Operation


class Unsupported(Exception):
    """A variant of a known layer that cannot be reproduced. The text continues "layer X, of type Y, ..."."""


def _from_fields(make: Callable[..., nn.Module], **fields: str) -> Builder:
    """Call `make` with each keyword set to a field's value. A field that ends in ? may be absent."""

    def value(layer: Layer, field: str) -> Any:
        return layer.attributes.get(field[:-1]) if field.endswith("?") else layer.attributes[field]

    return lambda layer: make(**{keyword: value(layer, field) for keyword, field in fields.items()})


def _operation(function: Callable[..., Any], **fields: str) -> Builder:
    return _from_fields(partial(Operation, function), **fields)


def _activation(make: Callable[..., nn.Module], *fields: str) -> Builder:
    """A builder that keeps `inplace`, because a sibling branch then sees the changed input, as in Torch7."""
    return lambda layer: make(
        *(layer.attributes[field] for field in fields), inplace=layer.attributes.get("inplace") is True
    )


def _sizes(layer: Layer, prefix: str, axes: Sequence[str] = "HW") -> Any:
    """Fields such as kH and kW, in PyTorch's order."""
    sizes = tuple(layer.attributes[prefix + axis] for axis in axes)
    if not all(type(size) is int for size in sizes):
        raise ValueError(f"{prefix}{'/'.join(axes)} should be whole numbers, not {sizes}")
    return sizes


def _window(layer: Layer, axes: str = "HW") -> dict[str, Any]:
    names = {"kernel_size": "k", "stride": "d", "padding": "pad"}
    return {name: _sizes(layer, prefix, axes) for name, prefix in names.items()}


def _declaration(layer: Layer) -> dict[str, Any]:
    return {"bias": "bias" in layer.tensors, "device": "meta"}


def _linear(layer: Layer) -> nn.Module:
    outputs, inputs = layer.tensors["weight"].shape
    return nn.Linear(inputs, outputs, **_declaration(layer))


def _convolution(layer: Layer, axes: str = "HW") -> nn.Module:
    outputs, inputs = layer.tensors["weight"].shape[:2]
    groups = layer.attributes.get("groups", 1)
    dilation = _sizes(layer, "dilation", axes) if "dilationW" in layer.attributes else 1
    make = nn.Conv2d if axes == "HW" else nn.Conv3d
    settings = _window(layer, axes) | _declaration(layer)
    return make(inputs * groups, outputs, dilation=dilation, groups=groups, **settings)


def _full_convolution(layer: Layer) -> nn.Module:
    inputs, outputs = layer.tensors["weight"].shape[:2]
    groups = layer.attributes.get("groups", 1)
    adjustment = _sizes(layer, "adj") if "adjW" in layer.attributes else 0
    settings = _window(layer) | _declaration(layer)
    return nn.ConvTranspose2d(inputs, outputs * groups, output_padding=adjustment, groups=groups, **settings)


def _temporal_convolution(layer: Layer) -> nn.Module:
    outputs, inputs, size = layer.tensors["weight"].shape
    padding = layer.attributes.get("padH", 0)  # Only cudnn's has any.
    stride = _sizes(layer, "d", "W")
    return layers.TemporalConvolution(inputs, outputs, size, stride, padding, **_declaration(layer))


def _convolution_map(layer: Layer) -> nn.Module:
    links, planes = layer.tensors["connTable"], _sizes(layer, "n", ("InputPlane", "OutputPlane"))
    if ((links < 1) | (links > torch.tensor(planes))).any():
        raise ValueError(f"connTable names planes outside {list(planes)}")
    return layers.ConvolutionMap(len(links), planes[0], planes[1], _sizes(layer, "k"), _sizes(layer, "d"))


def _batch_norm(make: Callable[..., nn.Module]) -> Builder:
    def build(layer: Layer) -> nn.Module:
        channels, settings = len(layer.tensors["running_mean"]), layer.attributes
        return make(channels, settings["eps"], settings["momentum"], "weight" in layer.tensors, device="meta")

    return build


def _max_pooling(layer: Layer, axes: str = "HW") -> nn.Module:
    make = nn.MaxPool2d if axes == "HW" else nn.MaxPool3d
    return make(**_window(layer, axes), ceil_mode=layer.attributes.get("ceil_mode", False))


def _average_pooling(layer: Layer) -> nn.Module:
    fields = layer.attributes
    counts_padding = fields.get("count_include_pad", True) and "EXCLUDE" not in str(fields.get("mode"))
    settings = _window(layer) | {
        "ceil_mode": fields.get("ceil_mode", False),
        "count_include_pad": counts_padding,
    }
    if fields["divide"]:
        return nn.AvgPool2d(**settings)
    if not settings["ceil_mode"] and counts_padding:
        return nn.AvgPool2d(**settings, divisor_override=1)
    return Operation(ops.scaled_average_pool, scale=fields["kH"] * fields["kW"], **settings)


def _dropout(layer: Layer, planes: bool = False) -> nn.Module:
    p, always = layer.attributes["p"], layer.attributes.get("stochastic_inference", False)
    scales_in_training = not planes and layer.attributes.get("v2", False)
    if scales_in_training and not always:
        return nn.Dropout(p)
    return layers.ScaledDropout(p, 1 if scales_in_training else 1 - p, planes=planes, always=always)


def _softmax(layer: Layer, log: bool = False) -> nn.Module:
    return Operation(ops.softmax, log=log, per_example="INSTANCE" in str(layer.attributes.get("mode")))


def _local_response_norm(layer: Layer) -> nn.Module:
    size, alpha, beta, k = (layer.attributes[field] for field in ("size", "alpha", "beta", "k"))
    if size % 2 == 0:
        raise Unsupported(f"has the even size {size}, for which PyTorch places the window differently")
    return nn.LocalResponseNorm(size, alpha, beta, k)


def _padding(make: Callable[[Any], nn.Module]) -> Builder:
    return lambda layer: make(_sizes(layer, "pad_", "lrtb"))


def _bilinear(layer: Layer) -> nn.Module:
    if "scale_factor" in layer.attributes:
        return nn.UpsamplingBilinear2d(scale_factor=layer.attributes["scale_factor"])
    return nn.UpsamplingBilinear2d(size=_sizes(layer, "o", ("height", "width")))


def _lookup_table(layer: Layer) -> nn.Module:
    rows, width = layer.tensors["weight"].shape
    padding, fields = layer.attributes.get("paddingValue", 0), layer.attributes
    return layers.LookupTable(
        rows,
        width,
        padding_idx=padding - 1 if padding else None,
        max_norm=fields.get("maxNorm"),
        norm_type=fields.get("normType", 2),
        scale_grad_by_freq=fields.get("shouldScaleGradByFreq", False),
        _weight=torch.empty(rows, width, device="meta"),
    )


def _narrow(layer: Layer) -> nn.Module:
    if layer.attributes["index"] < 1:
        raise Unsupported("has a negative index, whose meaning differs between releases of Torch7")
    return _operation(ops.narrow, dimension="dimension", index="index", length="length")(layer)


def _replicate(layer: Layer) -> nn.Module:
    count, dimension = layer.attributes["nfeatures"], layer.attributes.get("dim", 1)
    return Operation(ops.replicate, count=count, dimension=dimension, input_dims=layer.attributes.get("ndim"))


def _sum(layer: Layer, average: bool = False) -> nn.Module:
    fields = layer.attributes
    return Operation(
        ops.total,
        dimension=fields["dimension"],
        input_dims=fields.get("nInputDims"),
        average=fields.get("sizeAverage", average),
        squeeze=fields.get("squeeze", True),
    )


def _elementwise(name: str) -> Builder:
    return lambda layer: layers.Elementwise(name, layer.tensors[name].shape)


def _concat(make: type[containers.Concat]) -> Builder:
    return lambda layer: make(layer.attributes["modules"], ops.position(layer.attributes["dimension"]))


def _sequential(layer: Layer) -> nn.Module:
    return nn.Sequential(*layer.attributes["modules"])


def _weight_norm(layer: Layer) -> nn.Module:
    if layer.attributes.get("outputDim", 1) != 1:
        raise Unsupported("has an outputDim other than 1")
    return containers.WeightNorm(
        layer.attributes["modules"][0], *(layer.tensors[name].shape for name in "gv")
    )


def _subtractive_normalization(layer: Layer) -> nn.Module:
    estimator = layer.attributes["meanestimator"]
    if getattr(estimator[-1], "function", None) is not ops.replicate:
        raise Unsupported("has a mean estimator that does not end in nn.Replicate")
    return containers.SubtractiveNormalization(estimator, {n: t.shape for n, t in layer.tensors.items()})


BUILDERS: dict[str, Builder] = {
    # Containers
    "Sequential": _sequential,
    "SpatialLPPooling": _sequential,
    "Concat": _concat(containers.Concat),
    "DepthConcat": _concat(containers.DepthConcat),
    "ConcatTable": _from_fields(containers.ConcatTable, children="modules"),
    "ParallelTable": _from_fields(containers.ParallelTable, children="modules"),
    "gModule": lambda layer: containers.Graph(layer.attributes.get("modules", ()), layer.attributes["steps"]),
    "WeightNorm": _weight_norm,
    # Weights
    "Linear": _linear,
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    "VolumetricConvolution": partial(_convolution, axes="THW"),
    "SpatialFullConvolution": _full_convolution,
    "TemporalConvolution": _temporal_convolution,
    "SpatialConvolutionMap": _convolution_map,
    "LookupTable": _lookup_table,
    "PReLU": lambda layer: nn.PReLU(len(layer.tensors["weight"]), device="meta"),
    **dict.fromkeys(("Mul", "CMul"), _elementwise("weight")),
    **dict.fromkeys(("Add", "CAdd"), _elementwise("bias")),
    # Normalization
    "BatchNormalization": _batch_norm(nn.BatchNorm1d),
    "SpatialBatchNormalization": _batch_norm(nn.BatchNorm2d),
    "VolumetricBatchNormalization": _batch_norm(nn.BatchNorm3d),
    "SpatialCrossMapLRN": _local_response_norm,
    "SpatialSubtractiveNormalization": _subtractive_normalization,
    "Normalize": _operation(ops.normalize, p="p", eps="eps"),
    "Dropout": _dropout,
    "SpatialDropout": partial(_dropout, planes=True),
    # Pooling, padding and sampling
    "SpatialMaxPooling": _max_pooling,
    "VolumetricMaxPooling": partial(_max_pooling, axes="THW"),
    "TemporalMaxPooling": _operation(ops.temporal_max_pool, size="kW", stride="dW"),
    "SpatialAveragePooling": _average_pooling,
    "SpatialAdaptiveAveragePooling": lambda layer: nn.AdaptiveAvgPool2d(_sizes(layer, "")),
    "SpatialAdaptiveMaxPooling": lambda layer: nn.AdaptiveMaxPool2d(_sizes(layer, "")),
    "SpatialSubSampling": lambda layer: layers.SubSampling(
        len(layer.tensors["weight"]), _sizes(layer, "k"), _sizes(layer, "d")
    ),
    "SpatialZeroPadding": _padding(nn.ZeroPad2d),
    "SpatialReflectionPadding": _padding(nn.ReflectionPad2d),
    "SpatialReplicationPadding": _padding(nn.ReplicationPad2d),
    "SpatialUpSamplingNearest": _from_fields(nn.Upsample, scale_factor="scale_factor"),
    "SpatialUpSamplingBilinear": _bilinear,
    "PixelShuffle": _from_fields(nn.PixelShuffle, upscale_factor="upscaleFactor"),
    # Element-wise
    **dict.fromkeys(("Identity", "Contiguous"), _from_fields(nn.Identity)),
    "Copy": _operation(torch.clone),
    "ReLU": _activation(nn.ReLU),
    "ReLU6": _activation(nn.ReLU6),
    "Threshold": _activation(nn.Threshold, "threshold", "val"),
    "LeakyReLU": _activation(nn.LeakyReLU, "negval"),
    "ELU": _activation(nn.ELU, "alpha"),
    "HardTanh": lambda layer: nn.Hardtanh(
        layer.attributes.get("min_val", -1), layer.attributes.get("max_val", 1)
    ),
    "SoftPlus": lambda layer: nn.Softplus(
        layer.attributes.get("beta", 1), layer.attributes.get("threshold", 20)
    ),
    "Tanh": _from_fields(nn.Tanh),
    "Sigmoid": _from_fields(nn.Sigmoid),
    "LogSigmoid": _from_fields(nn.LogSigmoid),
    "SoftSign": _from_fields(nn.Softsign),
    **dict.fromkeys(("SoftMax", "SpatialSoftMax"), _softmax),
    **dict.fromkeys(("LogSoftMax", "SpatialLogSoftMax"), partial(_softmax, log=True)),
    **{name: _operation(getattr(torch, name.lower())) for name in ("Abs", "Exp", "Log", "Sqrt", "Square")},
    "Power": _operation(torch.pow, exponent="pow"),
    "MulConstant": _operation(torch.mul, other="constant_scalar"),
    "AddConstant": _operation(torch.add, other="constant_scalar"),
    # Shapes
    "View": _operation(ops.view, size="size", input_dims="numInputDims?"),
    "Reshape": _operation(ops.reshape, size="size", batch_mode="batchMode?"),
    "Narrow": _narrow,
    "Select": _operation(ops.select, dimension="dimension", index="index"),
    "Replicate": _replicate,
    "Transpose": _operation(ops.transpose, swaps="permutations", input_dims="numInputDims?"),
    "Sum": _sum,
    "Mean": partial(_sum, average=True),
    # Tables
    **{
        f"C{name}Table": _from_fields(partial(Operation, ops.combine, operator=name.lower()))
        for name in ("Add", "Sub", "Mul", "Div")
    },
    "DotProduct": _operation(ops.dot_product),
    "JoinTable": _operation(ops.join_table, dimension="dimension", input_dims="nInputDims?"),
    "SplitTable": _operation(ops.split_table, dimension="dimension", input_dims="nInputDims?"),
    "SelectTable": _operation(ops.select_table, index="index"),
    "FlattenTable": _operation(ops.flatten_table),
}
