"""TensorFlow: checkpoints of both versions, SavedModels and frozen graphs.

Files of other formats reach `recognise` too, so the work is imported only when it is needed.
"""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.files.source import Source
from tensorferry.plugin.contract import Reader

_TABLE_END = b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"
STATE_FILE = "checkpoint"
SAVED_MODEL = "saved_model.pb"
INDEX = ".index"

# A table's first entry has an empty key. Its value is a bundle's header, or a V1 checkpoint's list of tensors.
_TABLE_START = (
    rb"\0\0.\x08[\x80-\xff]*.(\x10\x01)?\x1a\x02\x08|\0\0[\x80-\xff]*.\n[\x80-\xff]*.\n[\x80-\xff]*.\n"
)
# A graph's first node has a name and then an operation.
_GRAPH_START = rb"\n[\x80-\xff]*.\n[\x80-\xff]?.[ -~]+\x12.[A-Z_]"
_SAVED_MODEL_START = rb"\x08\x01\x12[\x80-\xff]*.\n[\x80-\xff]*.[\n\x12\x22]"


def recognise(source: Source) -> bool:
    if source.is_folder:
        return bool(models_in(source))
    return (
        is_table(source)
        or is_graph(source)
        or is_saved_model(source)
        or is_state_file(source)
        or prefix_of(source) is not None
    )


def read(source: Source) -> Checkpoint:
    from tensorferry.formats.tensorflow.models import read_model

    return read_model(source)


def models_in(folder: Source) -> list[str]:
    """The file that opens each save in a folder: a SavedModel, a bundle's index, or a V1 checkpoint's state file."""
    if folder.has(SAVED_MODEL):
        return [SAVED_MODEL]
    names = [name for name in folder.members if "/" not in name]
    prefixes = {name.rpartition(".data-")[0] for name in names if ".data-" in name}
    indexes = [name for name in names if name.endswith(INDEX) and name.removesuffix(INDEX) in prefixes]
    return indexes or [name for name in names if name == STATE_FILE and is_state_file(folder.member(name))]


def is_table(source: Source) -> bool:
    """Whether it is a bundle's index or a V1 checkpoint. One that is cut off is known by its start."""
    if source.head.startswith(b"\0\0") and re.match(_TABLE_START, source.head, re.DOTALL):
        return True
    is_worth_a_read = source.is_local or source.name.endswith(INDEX)
    return is_worth_a_read and source.span.read(max(source.span.size - len(_TABLE_END), 0)) == _TABLE_END


def is_graph(source: Source) -> bool:
    return source.head.startswith(b"\n") and re.match(_GRAPH_START, source.head, re.DOTALL) is not None


def is_saved_model(source: Source) -> bool:
    return source.head.startswith(b"\x08\x01\x12") and (
        source.name == SAVED_MODEL or re.match(_SAVED_MODEL_START, source.head, re.DOTALL) is not None
    )


def is_state_file(source: Source) -> bool:
    """Whether it is the text file that names the latest save of a folder."""
    return source.text_head.startswith(b"model_checkpoint_path")


def prefix_of(source: Source) -> str | None:
    """The name of the bundle that a file belongs to. A data shard has no header, so only its name tells."""
    prefix, _, ending = source.name.rpartition(".")
    is_shard = ending.startswith("data-") and re.fullmatch(r"data-\d{5,}-of-\d{5,}", ending)
    return prefix if is_shard or (ending == "meta" and source.head.startswith((b"\n", b"\x12"))) else None


READER = Reader(recognise, read)
