"""GGUF, the format of llama.cpp: one file, or a split set. It is only read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, selection
from tensorferry.checkpoint.companions import CONFIG, Companions
from tensorferry.containers.model_folders import TOKENIZER_FILES
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.formats.gguf.header import Header
from tensorferry.plugin.contract import Reader
from tensorferry.tensors.encodings.blocks import Blocks
from tensorferry.tensors.tensor import Tensor, encoding_of

_PART_NAME = re.compile(r"(?P<prefix>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf.*)", re.DOTALL)


class _File(NamedTuple):
    source: Source
    header: Header
    tensors: dict[str, Tensor]


def recognise(source: Source) -> bool:
    if not source.is_folder:
        return source.head.startswith(b"GGUF")
    # A folder with other weights too means those, and one that holds a single file is opened as that file.
    others = [name for name in source.members if name.endswith((".safetensors", ".bin", ".pt", ".pth"))]
    return not others and any(_PART_NAME.fullmatch(name) for name in source.members)


def read(source: Source) -> Checkpoint:
    given = _parse(_only_model(source) if source.is_folder else source)
    files = list(_parts_of_set(given)) if given.header.get("split.count", 0) not in (0, 1) else [given]
    tensors = {name: tensor for file in files for name, tensor in file.tensors.items()}
    header = files[0].header
    total = header.get("split.tensors.count", len(tensors))
    if not sum(len(file.tensors) for file in files) == len(tensors) == total:
        raise InputError(f"its parts hold {len(tensors)} different tensors, and the header says {total}")
    checkpoint = Checkpoint(tensors, metadata=header.as_text())
    # The header describes the model. Files beside it are another form's, or another model's.
    superseded = [CONFIG, *(TOKENIZER_FILES if "tokenizer.ggml.tokens" in header else ())]
    checkpoint.companions = Companions(settings=header).changed(dict.fromkeys(superseded))
    return checkpoint


def interpret(checkpoint: Checkpoint) -> Checkpoint:
    """No other format holds these blocks, so they become float32. A type that we cannot decode stays as it is."""

    def decoded(tensor: Tensor) -> Tensor:
        encoding = encoding_of(tensor)
        return Tensor(encoding.values) if isinstance(encoding, Blocks) and encoding.values else tensor

    return selection.convert_each(checkpoint, "dequantised", decoded)


def _parse(source: Source) -> _File:
    with about("cannot read it as GGUF"):
        entries, listings = _core.read_gguf(source.span)
    tensors = {
        name: Tensor(Blocks(type_name, tuple(shape), stored) if stored.dtype == "uint8" else stored)
        for name, type_name, shape, stored in listings
    }
    return _File(source, Header(entries), tensors)


def _only_model(folder: Source) -> Source:
    models = {_PART_NAME.sub(r"\g<prefix>", name): name for name in folder.members if ".gguf" in name}
    if len(models) != 1:
        raise InputError(f"it holds {len(models)} GGUF models; name one of {listing(models.values())}")
    return folder.member(*models.values())


def _parts_of_set(given: _File) -> Iterator[_File]:
    """Every part, whichever was named. One part alone would look like a sound, smaller model."""
    count = given.header["split.count"]
    named = _PART_NAME.fullmatch(given.source.name)
    if not named or int(named["count"]) != count:
        raise InputError(
            f"it is one of {count} parts, whose names must end like -00001-of-{count!s:0>5}.gguf"
        )
    for index in range(count):
        name = f"{named['prefix']}-{index + 1:05}-of-{count:05}{named['suffix']}"
        source = given.source if name == given.source.name else given.source.sibling(name)
        if source is None:
            raise InputError(f"the part {name!r} is missing")
        part = given if source is given.source else _parse(source)
        found = [part.header.get(f"split.{key}") for key in ("no", "count", "tensors.count")]
        if found != [index, count, given.header.get("split.tensors.count")]:
            raise InputError(
                f"{source.location}: its header says that it is not part {index + 1} of this set"
            )
        yield part


READER = Reader(recognise, read, interpret)
