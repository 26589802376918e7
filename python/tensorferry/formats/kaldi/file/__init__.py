"""Kaldi models, in binary and text: nnet1, nnet2, nnet3, final.mdl, and bare matrices and vectors.

Other formats' files reach `recognise` too, so the reading code is imported only when it is needed.
"""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import Source
from tensorferry.plugin import Reader

_TEXT_START = re.compile(rb"<(?!(?i:html|head|body))[A-Za-z]\w*>(\s|$)|\[\s*(\]|[-+.\d]|(?i:nan|inf))[^,]*$")


def recognise(source: Source) -> bool:
    return source.head.startswith(b"\0B") or bool(_TEXT_START.match(source.text_head[:200]))


def read(source: Source) -> Checkpoint:
    from tensorferry.formats.kaldi.file import models

    return models.read(source)


READER = Reader(recognise, read)
