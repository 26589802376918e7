"""`--like FILE --resize`: a Kaldi model whose layers have the sizes of new weights."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.errors import InputError, about
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.layers import STATISTICS
from tensorferry.formats.kaldi.network.records import Array, Model, Nnet1, Nnet2, Nnet3
from tensorferry.formats.kaldi.network.resizing_chain import resize_chain
from tensorferry.formats.kaldi.network.resizing_graph import resize_graph
from tensorferry.tensors.tensor import Tensor

_PRIORS = "priors"
# Recipes put these before the softmax, with values that they work out from the priors.
_NEUTRAL = {"FixedScaleComponent": 1, "FixedBiasComponent": 0}


def resize(
    parts: Mapping[str, Part], template: Checkpoint, target: str
) -> tuple[dict[str, Part], Checkpoint]:
    """The template with the sizes of `parts`, and those with new statistics and priors wherever the old do not fit."""
    before = stored.model_of(template)
    assert before and isinstance(before.body, Nnet1 | Nnet2 | Nnet3)  # The registry asks about no other kind.
    template = template.replace()  # Its warnings reach the report.
    shapes = {name: part.tensor.shape for name, part in parts.items()}
    with about(f"cannot resize {template.provenance.inputs.name}"):
        if isinstance(before.body, Nnet1):
            body, outputs = resize_chain(before.body, shapes)
            model = before._replace(body=body)
        else:
            graph, outputs = resize_graph(before.body, shapes, template.warn)
            model = before._replace(body=graph)
    model = _for_decoding(model, outputs, target, template)
    parts, old_shapes = dict(parts), before.shapes()
    for array in model.arrays():
        is_stale = array.name and old_shapes[array.name] != array.shape != shapes.get(array.name)
        if (
            array.name
            and is_stale
            and (value := _fresh_value(array.name, array.shape, model, template)) is not None
        ):
            values = Tensor.full(array.shape, value)
            parts[array.name] = parts.get(array.name, Part(values)).then(values, f"reset to {value:g}")
    if _PRIORS in old_shapes and _PRIORS not in model.shapes():
        parts.pop(_PRIORS, None)
    tree = {
        array.name: Tensor.full(array.shape, 0, template[array.name].dtype)
        for array in model.arrays()
        if array.name
    }
    return parts, template.replace(tree=tree, network=stored.describe(model))


def _for_decoding(model: Model, outputs: int | None, target: str, template: Checkpoint) -> Model:
    """Keep the transition model and priors, or leave them out. `outputs` is the network's new number, if it changed."""
    if model.transitions is None:
        return model
    suffixes, pdfs = os.path.basename(target).lower().split(".")[1:], model.transitions.pdf_count
    kind = next((suffix for suffix in reversed(suffixes) if suffix in ("mdl", "raw")), None)
    if outputs not in (None, pdfs):
        misfit = f"the template's transition model has {pdfs} pdfs, but the network now has {outputs} outputs"
        if kind == "mdl":
            raise InputError(
                f"{misfit}; name the target with .raw to write the raw network, which Kaldi's nnet3-am-init "
                "or nnet-am-init joins with a new transition model"
            )
        template.warn(f"{misfit}, so the raw network was written, without it and the priors")
        return Model(model.body)
    if kind == "raw":
        template.warn("the target is named .raw, so the transition model and the priors were left out")
        return Model(model.body)
    if outputs is None or model.suffix is None:
        return model
    suffix = [
        item._replace(shape=(outputs,)) if isinstance(item, Array) and item.name == _PRIORS else item
        for item in model.suffix
    ]
    return model._replace(suffix=suffix)


def _fresh_value(name: str, shape: tuple[int, ...], model: Model, template: Checkpoint) -> float | None:
    """What to fill an array with that still has its old size, or None if only the user can supply it."""
    layer, _, field = name.rpartition(".")
    if field in STATISTICS:
        return 0
    if name == _PRIORS:
        template.warn("the priors were made uniform; estimate new ones with Kaldi before decoding")
        return 1 / shape[0]
    component = model.body.components.get(layer) if isinstance(model.body, Nnet2 | Nnet3) else None
    if component and component.type in _NEUTRAL:
        template.warn(f"{name!r} belonged to the old size, so its {component.type} now changes nothing")
        return _NEUTRAL[component.type]
    return None
