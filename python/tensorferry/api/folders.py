"""Reading a folder: which of its files are the checkpoint, and where its companions are."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import Companions
from tensorferry.checkpoint.tree import join
from tensorferry.containers import model_folders
from tensorferry.errors import InputError, about, listing
from tensorferry.files.names import split_compression
from tensorferry.files.source import Source
from tensorferry.formats import registry
from tensorferry.plugin.contract import Format

# Reads a file, or a folder that a format has recognised.
Read = Callable[[Source, Format | None], Checkpoint]


def read_folder(folder: Source, forced: Format | None, read: Read) -> Checkpoint:
    """The checkpoint that a folder's user means, with the companions that lie beside it."""
    if components := model_folders.component_names(folder):
        return _read_pipeline(folder, components, forced, read)
    usual = name = model_folders.usual_weights(folder, forced.suffixes if forced else ("",))
    if not name and (not forced or forced.suffixes):
        name = model_folders.only_index(folder) or model_folders.only_variant(folder)
    format = None if name else registry.recognise(folder, [forced] if forced else registry.built_in)
    if not (format or name or forced):
        format = registry.recognise(folder, registry.added())
    if format:
        checkpoint = read(folder, format)
    else:
        name = name or _only_candidate(folder)
        is_subfolder = name.endswith("/")
        inner = folder.subfolder(name.rstrip("/")) if is_subfolder else folder.member(name)
        checkpoint = read_folder(inner, forced, read) if inner.is_folder else read(inner, forced)
    if not checkpoint.companions.come_along:  # Otherwise a subfolder has its own.
        home = model_folders.config_folder(folder)
        stem = model_folders.stem_to_keep(name or "") if home else None
        found = checkpoint.companions.found_in(home or folder, come_along=bool(home or usual), stem=stem)
        # The file that was read is no companion, whatever it is called.
        checkpoint.companions = found.changed({name: None} if name else {})
    return checkpoint


def _read_pipeline(folder: Source, names: list[str], forced: Format | None, read: Read) -> Checkpoint:
    """A pipeline's models as one checkpoint, each below the name of its folder."""
    models = {}
    for name in names:
        with about(f"its component {name!r}"):
            models[name] = read_folder(folder.subfolder(name), forced, read)
    pipeline = Checkpoint(
        {name: model.tree for name, model in models.items()},
        format=models[names[0]].format,
        dropped={
            join(name, key): why for name, model in models.items() for key, why in model.dropped.items()
        },
        warnings=[f"{name}: {message}" for name, model in models.items() for message in model.warnings],
    )
    pipeline.provenance.globals = [name for model in models.values() for name in model.provenance.globals]
    components = {name: model.companions for name, model in models.items()}
    pipeline.companions = Companions().found_in(folder, come_along=True).with_components(components)
    return pipeline


def _only_candidate(folder: Source) -> str:
    """The one file that can be the checkpoint, or the one subfolder (ending in a slash) that can hold it."""
    if not folder.members:
        raise InputError(f"{folder.location}: the folder is empty")
    if len(folder.members) == 1:
        return folder.members[0]
    files = [name for name in folder.members if not model_folders.is_training_state(name)]
    named = [name for name in files if registry.for_name(name) or model_folders.is_weights(name)]
    weights = [name for name in named if not _is_text(name)]
    formats = {name: format for name in weights if (format := registry.for_name(name))}
    # What is in a format that we only read is, beside another model, usually an export of it.
    writable = [name for name, format in formats.items() if format.writer]
    files = (
        writable
        or list(formats)
        or weights
        or named
        or [name for name in files if not _is_text(name)]
        or files
    )
    if strays := [name for name in weights if "/" not in name and model_folders.is_shard(name)]:
        raise InputError(f"{folder.location}: the index of its shards, such as {strays[0]!r}, is missing")
    candidates = list(dict.fromkeys("".join(name.partition("/")[:2]) for name in files))
    if len(files) < len(folder.members) and not weights and model_folders.config_folder(folder):
        raise InputError(f"{folder.location}: it has a config but no weights, only {listing(folder.members)}")
    if len(candidates) != 1:
        raise InputError(
            f"{folder.location}: cannot tell which file is the checkpoint; "
            f"name one of {listing(candidates or folder.members)}"
        )
    return candidates[0]


def _is_text(name: str) -> bool:
    return split_compression(name)[0].endswith((".txt", ".json"))
