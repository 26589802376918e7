"""The layers of an FSMN's state dict, for `inspect --network`. In Kaldi's form it is an ordinary nnet1 network."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.formats.fsmn.network import config, loading, state_dict
from tensorferry.formats.fsmn.network.model import CTC_LAYERS, MEAN, Fsmn, head_layers
from tensorferry.plugin import Outline, OutlineLayer


def outline(checkpoint: Checkpoint) -> Outline | None:
    if state_dict.Naming.find(checkpoint) is None:
        return None
    model = state_dict.read(checkpoint)
    file = checkpoint.companions.source(config.USUAL_NAME) if model.softmax is None else None
    settings = config.parse(file) if file else None
    if settings and not model.sizes.output_dim2:
        settings = settings.for_one_head(model)
    model = loading.with_config(model, settings, checkpoint.warn)
    sizes, (left_stride, right_stride) = model.sizes, model.strides or (1, 1)
    left, right = (sizes.lorder - 1) * left_stride, sizes.rorder * right_stride
    if model.is_wekws:  # It delays its output instead of looking ahead.
        left, right = left + right, 0

    rows = _Rows(model)
    if MEAN in model.tensors:
        rows.add("global_cmvn", "normalisation", trains=False)
    rows.add("in_linear1", "affine")
    rows.add("in_linear2", "affine", "then ReLU")
    for block in range(sizes.fsmn_layers):
        rows.add(f"fsmn.{block}.linear", "linear")
        rows.add(f"fsmn.{block}.fsmn_block", "memory", f"frames -{left} to {right}")
        rows.add(f"fsmn.{block}.affine", "affine", "then ReLU")
    trunk = rows.last
    for head in range(len(sizes.heads)):
        rows.last = trunk
        rows.add(head_layers(head)[0], "affine")
        rows.add(head_layers(head)[1], "affine", "" if model.softmax is False else "then softmax")
        if f"{CTC_LAYERS[head]}.weight" in model.tensors:
            rows.add(CTC_LAYERS[head], "affine")
    context = left * sizes.fsmn_layers, right * sizes.fsmn_layers
    return Outline(state_dict.KIND, rows.all, sum(row.parameters for row in rows.all), context)


class _Rows:
    """Collects layers, each of which reads the `last` one."""

    def __init__(self, model: Fsmn) -> None:
        self.all: list[OutlineLayer] = []
        self.last = OutlineLayer("input", "", output_size=model.sizes.input_dim)
        self._model = model

    def add(self, name: str, kind: str, details: str = "", *, trains: bool = True) -> None:
        tensors = {own: tensor for own, tensor in self._model.tensors.items() if own.startswith(name + ".")}
        self.last = OutlineLayer(
            name,
            kind,
            [self.last.name],
            self.last.output_size,
            next(iter(tensors.values())).shape[0],
            sum(tensor.size for tensor in tensors.values()) if trains else 0,
            [self._model.sources[own] for own in tensors],
            details,
        )
        self.all.append(self.last)
