"""From whatever a user names, a folder or any one file of a save, to the whole model."""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.formats import tensorflow as files
from tensorferry.formats.tensorflow import graphs, tables
from tensorferry.formats.tensorflow.tensors import Variables

_SAVED_VARIABLES = "variables/variables.index"


def read_model(source: Source) -> Checkpoint:
    found = Variables()
    if source.is_folder:
        source = _model_in(source, found.warnings)
    if files.is_state_file(source):
        source = _latest_beside(source)
    elif (prefix := files.prefix_of(source)) is not None and not files.is_table(source):
        source = _index_beside(source, prefix)
    with about(source.location):
        if source.name == files.SAVED_MODEL or files.is_saved_model(source):
            if index := source.sibling(_SAVED_VARIABLES):
                tables.read_table(index, found)
            graphs.read_saved_model(source, found, has_index=index is not None)
        elif files.is_graph(source) and not files.is_table(source):
            graphs.read_frozen(source, found)
        else:
            tables.read_table(source, found)
    return found.checkpoint()


def _model_in(folder: Source, warnings: list[str]) -> Source:
    """A folder's only model, or else the save that its state file calls the latest."""
    models = files.models_in(folder)
    if not models:
        raise InputError("it has neither a saved_model.pb nor an index with data shards")
    if models[0].endswith(files.INDEX) and folder.has(files.STATE_FILE):
        latest = _latest_name(folder.member(files.STATE_FILE))
        if latest + files.INDEX in models:
            return folder.member(latest + files.INDEX)
        warnings.append(
            f"{folder.location}: its latest save, {latest!r}, is gone; read {models[0]!r} instead"
        )
    if len(models) > 1:
        raise InputError(f"cannot tell which save is meant; name one of {listing(models)}")
    return folder.member(models[0])


def _latest_name(state: Source) -> str:
    """The latest save's name. Its folder is ignored, since it is often that of another machine."""
    line = re.search(rb'^\s*model_checkpoint_path\s*:\s*"([^"]*)"', state.text_head, re.MULTILINE)
    path = line[1].decode("unicode_escape", "replace").encode("latin-1", "replace") if line else b""
    return re.split(r"[/\\]", path.decode(errors="surrogateescape"))[-1]


def _save_beside(source: Source, prefix: str) -> Source | None:
    """A bundle's index, or else a V1 checkpoint or its first shard. Its name may be a pattern for the shards."""
    prefix = prefix.replace("?????", "00000")
    if found := source.sibling(prefix + files.INDEX) or source.sibling(prefix):
        return found
    others = source.parent.members if source.parent else []
    return next((source.sibling(name) for name in others if name.startswith(f"{prefix}-00000-of-")), None)


def _latest_beside(state: Source) -> Source:
    latest = _latest_name(state)
    found = _save_beside(state, latest)
    if found is None:
        raise InputError(f"it names the save {latest!r}, which is not beside it; name an index file instead")
    return found


def _index_beside(part: Source, prefix: str) -> Source:
    found = _save_beside(part, prefix)
    if found is None:
        raise InputError(
            f"it is one file of a TensorFlow checkpoint, and its index {prefix + files.INDEX!r} is not beside it"
        )
    return found
