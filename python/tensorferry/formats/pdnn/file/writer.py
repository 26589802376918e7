"""Writing the dict. As in PDNN, the name of the file chooses the container."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.array_pickling import ArrayPickler
from tensorferry.errors import InputError, listing
from tensorferry.formats.pdnn.network import keys, loading, state_dict
from tensorferry.plugin import Target, Writer
from tensorferry.tensors.tensor import Tensor, view_of


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    template = checkpoint.provenance.template
    is_asked_for = target.pickle_protocol or (template and template.provenance.variant == "pickle")
    pickled = bool(is_asked_for) or keys.names_a_pickle(target.location)
    tensors = {
        name: _checked(name, tensor, target)
        for name, tensor in _under_keys(checkpoint, target, pickled).items()
    }
    if pickled:
        return ArrayPickler(Target(target.format, target.location, pickle_protocol=2), tensors.values()).plan(
            tensors
        )
    if any(tensor.dtype == "float64" for tensor in tensors.values()):
        target.warn("PDNN's JSON records no dtype: float64 keeps its digits, but is read as float32")
    return _json(tensors)


def _under_keys(checkpoint: Checkpoint, target: Target, pickled: bool) -> Mapping[str, Tensor]:
    if keys.are_keys(checkpoint):
        target.warn_if_values_are_lost(checkpoint)
        return checkpoint
    if not checkpoint.network or checkpoint.network["kind"] != state_dict.KIND:
        others = listing((name for name in checkpoint if not keys.parse(name)), 3) or "none at all"
        raise InputError(
            f"a PDNN file holds keys such as 'W0' or '0 sigmoid W', not {others}; `tensorferry pdnn` converts "
            "Kaldi and PyTorch networks, and --like puts weights into an existing PDNN file's structure"
        )
    network = state_dict.read(checkpoint)
    loading.check(network)
    network = network._replace(dialect=keys.dialect_for(network, pickled))
    for loss in keys.losses(network):
        target.warn(loss)
    return {name: part.tensor for name, part in keys.write(network, pickled=pickled).items()}


def _checked(name: str, tensor: Tensor, target: Target) -> Tensor:
    view = target.wide_floats(name, tensor)
    key = keys.parse(name)
    if key is None or key.ndim != tensor.ndim or not view.count:
        raise InputError(
            f"PDNN's weights are matrices and its biases vectors, but {name!r} is {list(tensor.shape)}; "
            "reshape it with --map"
        )
    return Tensor(view)


def _json(tensors: Mapping[str, Tensor]) -> _core.Plan:
    plan = _core.Plan()
    for index, name in enumerate(sorted(tensors)):
        tensor = tensors[name]
        plan.add_bytes(f'{", " if index else "{"}\n  "{name}": "'.encode())
        plan.add_text(view_of(tensor), name, tensor.shape[1] if tensor.ndim == 2 else 1, r"\n", r'\n"')
    plan.add_bytes(b"\n}")
    return plan


def read_back(written: Checkpoint, original: Checkpoint) -> Mapping[str, Tensor]:
    """A described network was written under PDNN's keys, perhaps with zeros for momentum."""
    if keys.are_keys(original) or not original.network:
        return written
    parts = state_dict.write(keys.read(written)._replace(flips=state_dict.read(original).flips))
    return {name: part.tensor for name, part in parts.items() if name in original}


WRITER = Writer(write, read_back)
