"""PDNN and its fork in MXNet: one flat dict of arrays, as JSON or as a Python 2 pickle."""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.objects import Blob
from tensorferry.containers import unpickling
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.plugin import Reader
from tensorferry.tensors.tensor import Tensor


def recognise(source: Source) -> bool:
    if unpickling.is_pickle(source):
        root = unpickling.load(source)[0]
        is_flat = isinstance(root, dict) and all(isinstance(v, Tensor | Blob | str) for v in root.values())
        names = list(root) if is_flat else []
    else:
        names = [key.decode() for key in re.findall(rb'\A\{\s*"([\w ]+)"\s*:\s*"', source.text_head)]
    if not names:
        return False
    from tensorferry.formats.pdnn.network import keys

    return keys.are_keys(names)


def read(source: Source) -> Checkpoint:
    from tensorferry.formats.pdnn.file import reader
    from tensorferry.formats.pdnn.network import config, keys

    is_pickle = unpickling.is_pickle(source)
    checkpoint = reader.read_pickle(source) if is_pickle else reader.read_json(source)
    checkpoint.provenance.variant = "pickle" if is_pickle else "json"
    try:
        if settings := config.beside(source):
            settings.apply(keys.read(checkpoint))
            checkpoint.network = settings.describe()
    except InputError as error:
        checkpoint.warn(f"the .cfg file beside it was ignored: {error}")
    return checkpoint


READER = Reader(recognise, read)
