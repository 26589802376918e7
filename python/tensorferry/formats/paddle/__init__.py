"""Paddle: pickled state dicts, tensor records, and the programs that name the records."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import unpickling
from tensorferry.files.source import Source
from tensorferry.formats.paddle import folders, inference, pickles, programs, records
from tensorferry.plugin import Reader


def recognise(source: Source) -> bool:
    if source.is_folder:
        return folders.recognise(source)
    if unpickling.is_pickle(source):
        return source.name.endswith(inference.INFO) or pickles.recognise(source)
    return records.recognise(source) or programs.recognise(source)


def read(source: Source) -> Checkpoint:
    if source.is_folder:
        return folders.read(source)
    if source.name.endswith(inference.INFO):
        return inference.read_with_layer_names(source)
    if unpickling.is_pickle(source):
        return pickles.read(source)
    return inference.read_program(source) if programs.recognise(source) else inference.read_records(source)


READER = Reader(recognise, read)
