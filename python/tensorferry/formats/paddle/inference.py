"""Inference models: a program and its weights. Users name either file, and the other is found beside it."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import unpickling
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.formats.paddle import pickles, programs, records
from tensorferry.formats.paddle.programs import Program

INFO = ".pdiparams.info"
# The usual endings of a combined file's name and of its program's.
_PAIRS = (
    (".pdiparams", ".pdmodel"),
    (".pdiparams", ".json"),
    ("__params__", "__model__"),
    ("params", "model"),
    ("params", "__model__"),
)


def read_records(source: Source) -> Checkpoint:
    for weights, program in _PAIRS:
        if (found := _beside(source, weights, program)) and programs.recognise(found):
            return read_combined(source, Program(found))
    warnings: list[str] = []
    return Checkpoint(records.read_nameless(source, warnings), warnings=warnings)


def read_program(source: Source) -> Checkpoint:
    program = Program(source)
    for weights, ending in _PAIRS:
        if found := _beside(source, ending, weights):
            return read_combined(found, program)
    if found := _beside(source, ".pdmodel", ".pdparams"):
        checkpoint = pickles.read(found)
        checkpoint.layers |= {name: kind for name, kind in program.layers.items() if name in checkpoint}
        return checkpoint
    warnings: list[str] = []
    files = {name: file for name in program.order if (file := source.sibling(name))}
    if not files:
        raise InputError("this is a Paddle program, and the weights that belong to it are not beside it")
    tree = {name: records.read_nameless(file, warnings) for name, file in files.items()}
    program.check(tree, "its folder")
    return Checkpoint(tree, layers=program.layers, warnings=warnings)


def read_combined(source: Source, program: Program) -> Checkpoint:
    warnings: list[str] = []
    found = records.read(source, warnings)
    if len(found) != len(program.variables):
        raise InputError(
            f"{source.location} holds {len(found)} tensors, but the program {program.location} declares "
            f"{len(program.variables)}; they are not from the same model, or one is cut off"
        )
    tree = dict(zip(program.order, found, strict=True))
    program.check(tree, source.location)
    return Checkpoint(tree, layers=program.layers, warnings=warnings)


def read_with_layer_names(info: Source) -> Checkpoint:
    """The weights under their names in the state dict: `fc.weight` instead of `linear_0.w_0`."""
    weights = _beside(info, INFO, ".pdiparams")
    if weights is None:
        raise InputError("this file holds only names, and its .pdiparams is not beside it")
    stored, table = read_records(weights), unpickling.load(info)[0]
    if not isinstance(table, dict) or not all(isinstance(entry, dict) for entry in table.values()):
        raise InputError("it is damaged: it is not a table of variables")
    names = {name: table.get(name, {}).get("structured_name") or name for name in stored}
    if len(set(names.values())) < len(names) or not table.keys() & names.keys():
        raise InputError(f"its names do not fit the tensors of {weights.location}; open that file instead")
    return Checkpoint(
        {names[name]: tensor for name, tensor in stored.items()},
        layers={names[name]: kind for name, kind in stored.layers.items()},
        warnings=stored.warnings,
    )


def _beside(source: Source, ending: str, other: str) -> Source | None:
    return source.sibling(source.name.removesuffix(ending) + other) if source.name.endswith(ending) else None
