"""An FSMN as Kaldi nnet1 networks: one for each head, and one for the normalisation of its input."""

from __future__ import annotations

from itertools import zip_longest
from typing import NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.errors import InputError, listing
from tensorferry.formats.fsmn.network.model import INVERSE_DEVIATION, MEAN, Fsmn, Sizes, head_layers
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.nnet1 import AFFINE_OPTIONS
from tensorferry.formats.kaldi.network.records import (
    Array,
    IntegerVector,
    Item,
    Nnet1,
    Nnet1Component,
    integer_after,
    options,
    tensor_names,
)
from tensorferry.tensors.tensor import Tensor

_FIELDS = {"conv_left.weight": "l_filter", "conv_right.weight": "r_filter"}
_NO_SPLICING: list[Item] = [IntegerVector([0])]


class KaldiFile(NamedTuple):
    names: dict[str, str]  # FunASR's name for each tensor
    tensors: dict[str, Tensor]
    network: Nnet1


def to_kaldi(name: str, tensor: Tensor) -> Tensor:
    """A tensor in Kaldi's layout.

    Only filters differ: they are [channels, 1, taps, 1] in PyTorch, and [taps, channels] here, nearest frame first.
    """
    if "conv_" not in name or tensor.ndim != 4 or tensor.shape[1::2] != (1, 1):
        return tensor
    rows = tensor[:, 0, :, 0].T
    return rows.flip(0) if "conv_left" in name else rows


def _from_kaldi(name: str, tensor: Tensor) -> Tensor:
    if "conv_" not in name:
        return tensor
    taps, channels = tensor.shape
    return (tensor.flip(0) if "conv_left" in name else tensor).T.reshape(channels, 1, taps, 1)


def operations(name: str) -> str:
    """What converting to or from Kaldi does to a tensor, in the report's words."""
    if "conv_" in name:
        return "transpose, reshape" + (", flip" if "conv_left" in name else "")
    return "negate" if name == MEAN else ""


def _layout(blocks: int, has_right: bool, head: int = 0) -> list[tuple[str, list[str]]]:
    """Each component's type and tensors, up to the softmax."""

    def affine(layer: str) -> tuple[str, list[str]]:
        return "AffineTransform", [f"{layer}.linear.weight", f"{layer}.linear.bias"]

    layout = [affine("in_linear1"), affine("in_linear2"), ("RectifiedLinear", [])]
    for n in range(blocks):
        filters = [f"fsmn.{n}.fsmn_block.{name}" for name in list(_FIELDS)[: 1 + has_right]]
        layout += [("LinearTransform", [f"fsmn.{n}.linear.linear.weight"]), ("Fsmn", filters)]
        layout += [affine(f"fsmn.{n}.affine"), ("RectifiedLinear", [])]
    return [*layout, *map(affine, head_layers(head))]


def _numbered(layout: list[tuple[str, list[str]]]) -> dict[str, str]:
    """FunASR's name for each of Kaldi's, which begin with the component's number."""
    return {_kaldi_name(index, name): name for index, (_, held) in enumerate(layout) for name in held}


def _kaldi_name(index: int, name: str) -> str:
    *_, layer, field = name.split(".")
    return f"{index}.{_FIELDS.get(f'{layer}.{field}', field)}"


def is_fsmn(checkpoint: Checkpoint) -> bool:
    try:
        read(checkpoint)
    except InputError:
        return False
    return True


def names(checkpoint: Checkpoint) -> dict[str, str]:
    """FunASR's name for each of a Kaldi FSMN's tensors."""
    return {source: name for name, source in read(checkpoint).sources.items()}


def _components(checkpoint: Checkpoint) -> list[Nnet1Component]:
    model = stored.model_of(checkpoint)
    if model is None or not isinstance(model.body, Nnet1):
        raise InputError("it is not a Kaldi nnet1 network")
    return model.body.components


def read(checkpoint: Checkpoint) -> Fsmn:
    components = _components(checkpoint)
    blocks = [component for component in components if component.type == "Fsmn"]
    if not blocks:
        raise InputError("it has no <Fsmn> component; `tensorferry convert` takes any Kaldi network")
    layout = _layout(len(blocks), "4.r_filter" in checkpoint)
    has_softmax = components[-1].type == "Softmax"
    _check_types(components, [kind for kind, _ in layout] + ["Softmax"] * has_softmax)
    widths = [component.output_dim for component in components]
    left, right = (
        checkpoint[name].shape[0] if name in checkpoint else 0 for name in ("4.l_filter", "4.r_filter")
    )
    head = widths[len(layout) - 2 : len(layout)]
    sizes = Sizes(components[0].input_dim, widths[0], len(blocks), widths[1], widths[3], left, right, *head)
    shapes, numbered = sizes.shapes(), _numbered(layout)
    kaldi_shapes = {
        source: shapes[name][2::-2] if "conv_" in name else shapes[name] for source, name in numbered.items()
    }
    check_weights(checkpoint, kaldi_shapes, "an FSMN whose blocks are all alike")
    return Fsmn(
        sizes,
        {name: _from_kaldi(name, checkpoint[source]) for source, name in numbered.items()},
        {name: source for source, name in numbered.items()},
        strides=_strides(blocks, right > 0),
        softmax=None if has_softmax else False,  # It is written whether or not the model uses it.
    )


def _check_types(components: list[Nnet1Component], wanted: list[str]) -> None:
    for index, (component, kind) in enumerate(zip_longest(components, wanted)):
        found = component and component.type.replace("ReLU", "RectifiedLinear")
        if found != kind:
            expected, seen = (f"<{name}>" if name else "the end" for name in (kind, found))
            raise InputError(f"component {index} of an FSMN should be {expected}, but is {seen}")
        if kind in ("RectifiedLinear", "Fsmn", "Softmax") and component.input_dim != component.output_dim:
            raise InputError(f"component {index}, <{kind}>, should have as many outputs as inputs")


def _strides(blocks: list[Nnet1Component], has_right: bool) -> tuple[int, int]:
    pairs = [
        (integer_after(block.items, "LStride", 1), integer_after(block.items, "RStride", 1))
        for block in blocks
    ]
    in_use = {pair[: 1 + has_right] for pair in pairs}
    if len(in_use) > 1 or min(map(min, in_use)) < 1:
        raise InputError(
            f"an FSMN's blocks share their strides, which are positive, but these have {listing(pairs)}"
        )
    return pairs[0]


def write(model: Fsmn, head: int) -> KaldiFile:
    """One head's network."""
    sizes, (left_stride, right_stride) = model.sizes, model.strides or (1, 1)
    layout = _layout(sizes.fsmn_layers, sizes.rorder > 0, head)
    numbered = _numbered(layout)
    tensors = {kaldi_name: to_kaldi(name, model.tensors[name]) for kaldi_name, name in numbered.items()}
    memory = {"LOrder": sizes.lorder, "ROrder": sizes.rorder, "LStride": left_stride, "RStride": right_stride}
    options_by_type = {
        "AffineTransform": AFFINE_OPTIONS,
        "LinearTransform": options(LearnRateCoef=1.0),
        "Fsmn": options(LearnRateCoef=1.0, **memory, MaxNorm=0.0),
    }
    components, width = [], sizes.input_dim
    for index, (kind, held) in enumerate([*layout, ("Softmax", [])]):
        arrays = [Array.of(name, tensors[name]) for name in (_kaldi_name(index, name) for name in held)]
        outputs = model.tensors[held[0]].shape[0] if held else width
        components.append(
            Nnet1Component.new(kind, outputs, width, [*options_by_type.get(kind, []), *arrays], closed=False)
        )
        width = outputs
    return KaldiFile(numbered, tensors, Nnet1(components))


def write_normalisation(model: Fsmn) -> KaldiFile:
    """The network that normalises the features, in the form of FunASR's am.mvn."""
    width, frozen = model.sizes.input_dim, options(LearnRateCoef=0.0)
    tensors = {"1.shift": model.tensors[MEAN].scale(-1), "2.scale": model.tensors[INVERSE_DEVIATION]}
    shift, scale = (Array.of(*item) for item in tensors.items())
    items: dict[str, list[Item]] = {
        "Splice": _NO_SPLICING,
        "AddShift": [*frozen, shift],
        "Rescale": [*frozen, scale],
    }
    components = [Nnet1Component.new(kind, width, width, items[kind], closed=False) for kind in items]
    return KaldiFile({"1.shift": MEAN, "2.scale": INVERSE_DEVIATION}, tensors, Nnet1(components))


def with_normalisation(model: Fsmn, checkpoint: Checkpoint) -> Fsmn:
    """The model with the normalisation that a Kaldi network holds."""
    components = _components(checkpoint) if checkpoint.network else []
    active = [c for c in components if (c.type, c.items) != ("Splice", _NO_SPLICING)]
    if [component.type for component in active] != ["AddShift", "Rescale"] or len(checkpoint) != 2:
        raise InputError("feature normalisation is an <AddShift> and a <Rescale>, and this is something else")
    shift, scale = tensor_names([Nnet1(active)])
    if checkpoint[shift].shape != (model.sizes.input_dim,):
        raise InputError(
            f"it normalises {checkpoint[shift].size} features, but the model takes {model.sizes.input_dim}"
        )
    return model._replace(
        tensors={MEAN: checkpoint[shift].scale(-1), INVERSE_DEVIATION: checkpoint[scale], **model.tensors},
        sources={MEAN: shift, INVERSE_DEVIATION: scale, **model.sources},
    )


def with_second_head(model: Fsmn, second: Fsmn) -> Fsmn:
    """One model with two heads, from the Kaldi network of each."""
    own = dict(zip(head_layers(0), head_layers(1), strict=True))
    mine, theirs = (
        {**m.sizes._replace(output_dim=0)._asdict(), "strides": m.strides} for m in (model, second)
    )
    different = [key for key in mine if mine[key] != theirs[key]] or [
        second.sources[name]
        for name, tensor in second.tensors.items()
        if name.partition(".")[0] not in own and tensor.sha256() != model.tensors[name].sha256()
    ]
    if different:
        raise InputError(
            f"two heads share all but their last layers, but these differ in {listing(different)}"
        )
    tensors, sources = dict(model.tensors), dict(model.sources)
    for name, tensor in second.tensors.items():
        layer, _, rest = name.partition(".")
        if layer in own:
            tensors[f"{own[layer]}.{rest}"], sources[f"{own[layer]}.{rest}"] = tensor, second.sources[name]
    sizes = model.sizes._replace(output_dim2=second.sizes.output_dim)
    return model._replace(
        sizes=sizes, tensors={name: tensors[name] for name in sizes.shapes()}, sources=sources
    )
