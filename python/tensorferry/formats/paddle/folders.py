"""Folders and archives: which of their files make up the model."""

from __future__ import annotations

import posixpath
from collections.abc import Callable

from tensorferry.checkpoint import Checkpoint, derive, tree_of_parts
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source
from tensorferry.formats import FORMATS
from tensorferry.formats.paddle import inference, layers, pickles, programs, records
from tensorferry.formats.paddle.programs import Program

_USUAL_NAMES = ("model_state.pdparams", "saved_weights.pdparams")
_VARIABLES = "params/"
# What lies beside variables without being one.
_COMPANIONS = (
    *(".json", ".txt", ".md", ".yaml", ".yml", ".prototxt", ".py", ".log", "LICENSE"),
    *(".npz", ".safetensors", ".pt", ".pth", ".gz", ".tgz", ".tar", ".zip"),
)
_MOST_PROBES = 8


def recognise(folder: Source) -> bool:
    if any(format.file_name in folder.members for format in FORMATS if format.file_name):
        return False
    if _whole_models(folder):
        return True
    files = (folder.member(name) for name in list(_variable_files(folder).values())[:_MOST_PROBES])
    return any(not file.is_folder and (records.recognise(file) or programs.recognise(file)) for file in files)


def read(folder: Source) -> Checkpoint:
    models = _whole_models(folder)
    if len(models) > 1:
        raise InputError(f"it holds several Paddle models; name one of {listing(models)}")
    if not models:
        return _read_variables(folder)
    chosen, stem = models[0], posixpath.splitext(models[0])[0]
    reader: Callable[[Source], Checkpoint] = (
        inference.read_records if chosen.endswith(".pdiparams") else pickles.read
    )
    checkpoint = reader(folder.member(chosen))
    unread = [
        name
        for name in folder.members
        if name != chosen and name.endswith((".pdparams", ".pdiparams", ".pdopt"))
    ]
    # A static graph is saved as three files, whose tensors share one set of names.
    if chosen.endswith(".pdparams") and f"{stem}.pdmodel" in folder.members and f"{stem}.pdopt" in unread:
        state = pickles.read(folder.member(f"{stem}.pdopt"))
        if checkpoint.tree.keys().isdisjoint(state.tree):
            unread.remove(f"{stem}.pdopt")
            checkpoint = derive([checkpoint, state], {**tree_of_parts(checkpoint), **tree_of_parts(state)})
    if unread:
        checkpoint.warn(f"only {chosen!r} was read from {folder.location}, and not {listing(unread)}")
    return checkpoint


def _whole_models(folder: Source) -> list[str]:
    """The files that hold a whole model each. Those at the top hide those further down."""
    found = [name for name in folder.members if name.endswith((".pdparams", ".pdiparams"))]
    usual = [name for name in _USUAL_NAMES if name in found]
    on_top = [name for name in found if "/" not in name]
    return usual[:1] or on_top or ([] if any("/" not in name for name in _variable_files(folder)) else found)


def _variable_files(folder: Source) -> dict[str, str]:
    """The files that may be variables, by the name that each variable would have."""
    root = _VARIABLES if any(name.startswith(_VARIABLES) for name in folder.members) else ""
    return {
        name.removeprefix(root): name
        for name in folder.members
        if name.startswith(root) and not name.endswith(_COMPANIONS) and "/." not in "/" + name
    }


def _read_variables(folder: Source) -> Checkpoint:
    stored, found_programs, strangers = {}, [], []
    for name, path in _variable_files(folder).items():
        file = folder.member(path)
        head = b"tar" if file.is_folder else file.span.read(0, 4)
        if not head.strip(b"\0") and (head or not name.startswith("_")):
            stored[name] = file  # An empty file is a variable that was cut off, unless it is a marker.
        elif not file.is_folder and programs.recognise(file):
            found_programs.append(file)
        else:
            strangers.append(path)
    if not stored:
        raise InputError("it holds no Paddle tensors")
    program = Program(found_programs[0]) if len(found_programs) == 1 else None
    if program and len(stored) == 1 and not stored.keys() & program.variables.keys():
        checkpoint = inference.read_combined(next(iter(stored.values())), program)
    else:
        warnings: list[str] = []
        tree = {name: records.read_nameless(file, warnings) for name, file in stored.items()}
        if program:
            program.check(tree, folder.location)
        kinds = program.layers if program else layers.kinds({name: name for name in tree})
        checkpoint = Checkpoint(tree, layers=kinds, warnings=warnings)
    if strangers:
        checkpoint.warn(f"these files are not Paddle tensors, and were not read: {listing(strangers)}")
    return checkpoint
