"""Kaldi's tables: archives of keyed matrices, vectors, numbers or posteriors, and scripts that point into them."""

from __future__ import annotations

from tensorferry.files.source import Source
from tensorferry.formats.kaldi.file.table import reading, signatures, writing
from tensorferry.plugin import Reader, Table, Writer


def _recognise(source: Source) -> bool:
    return signatures.begins_table(source.text_head + b"\n")


READER = Reader(_recognise, reading.read)
WRITER = Writer(writing.write, writing.read_back)
TABLE = Table(signatures.begins_table, reading.TableEntries, writing.TableAppender)
