"""PDNN and its fork in MXNet: one flat dict of arrays, as JSON or as a Python 2 pickle."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import unpickling
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.formats import Target
from tensorferry.objects import Blob
from tensorferry.tensor import Tensor


def recognise(source: Source) -> bool:
    if unpickling.is_pickle(source):
        root = unpickling.load(source)[0]
        is_flat = isinstance(root, dict) and all(isinstance(v, Tensor | Blob | str) for v in root.values())
        names = list(root) if is_flat else []
    else:
        names = [key.decode() for key in re.findall(rb'\A\{\s*"([\w ]+)"\s*:\s*"', source.text_head)]
    if not names:
        return False
    from tensorferry.networks.pdnn import keys

    return keys.are_keys(names)


def read(source: Source) -> Checkpoint:
    from tensorferry.formats.pdnn import reader
    from tensorferry.networks.pdnn import config, keys

    is_pickle = unpickling.is_pickle(source)
    checkpoint = reader.read_pickle(source) if is_pickle else reader.read_json(source)
    checkpoint._native = {"was_pickle": is_pickle}
    try:
        if settings := config.beside(source):
            settings.apply(keys.read(checkpoint))
            checkpoint.network = settings.describe()
    except InputError as error:
        checkpoint.warn(f"the .cfg file beside it was ignored: {error}")
    return checkpoint


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    from tensorferry.formats.pdnn import writer

    return writer.write(checkpoint, target)


def adopt(weights: Checkpoint, template: Checkpoint) -> Checkpoint:
    """The module's names and layout are PyTorch's, not the file's."""
    from tensorferry.formats.pdnn import adoption

    result = adoption.adopt(weights, template)
    result._native = {"wants_pickle": bool(template._native and template._native["was_pickle"])}
    return result


def as_read_back(written: Checkpoint, original: Checkpoint) -> Mapping[str, Tensor]:
    """A described network was written under PDNN's keys, perhaps with zeros for momentum."""
    from tensorferry.networks.pdnn import keys, state_dict

    if keys.are_keys(original) or not original.network:
        return written
    parts = state_dict.write(keys.read(written)._replace(flips=original.network["flips"]))
    return {name: part.tensor for name, part in parts.items() if name in original}
