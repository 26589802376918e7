"""The options that a network's family takes part in: `--select`, `--like` and `--resize`."""

from __future__ import annotations

import os

from tensorferry.api import reading
from tensorferry.api.output import Output
from tensorferry.checkpoint import Checkpoint, selection
from tensorferry.checkpoint.history import parts_of
from tensorferry.errors import InputError, UsageError
from tensorferry.files.names import split_compression
from tensorferry.files.source import PathLike
from tensorferry.formats import registry


def select_part(checkpoint: Checkpoint, path: str) -> Checkpoint:
    """--select. A network's family may know how to keep the description of a part of it."""
    for family in registry.families_of(checkpoint):
        if family.select and (selected := family.select(checkpoint, path)) is not None:
            return selected
    return selection.select(checkpoint, path)


def check_resize(resize: bool, like: PathLike | None) -> None:
    if resize and like is None:
        raise UsageError("--resize goes with --like")


def put_into(
    weights: Checkpoint,
    like: PathLike,
    target: str,
    to: str | None,
    output: Output,
    *,
    resize: bool,
    allow_overflow: bool,
) -> tuple[Checkpoint, str | None]:
    """--like: the weights in the template's structure, and the format to write them in."""
    from tensorferry.checkpoint.fitting import fill_template

    template = reading.open(like)
    output.protect(template)
    if to is None and template.format:
        is_borrowed = (
            split_compression(target)[0].lower().endswith(registry.named(template.format).borrowed_suffixes)
        )
        to = template.format if is_borrowed or registry.for_name(target) is None else None
    template = reading.interpreted(template)
    families = list(registry.families_of(template))
    adopted = (family.adopt(weights, template) for family in families if family.adopt)
    parts = next((parts for parts in adopted if parts is not None), None) or parts_of(weights)
    resizer = next((family.resize for family in families if family.resize), None)
    if resize:
        if resizer is None:
            raise UsageError(
                f"--resize needs a network whose layers can change size, and {os.fspath(like)} has none"
            )
        parts, template = resizer(parts, template, target)
    try:
        return fill_template(weights, parts, template, allow_overflow), to
    except InputError as error:
        has_new_sizes = any(
            name in template and template[name].shape != parts[name].tensor.shape for name in parts
        )
        if resizer and has_new_sizes and not resize:
            raise InputError(f"{error}\nIf a layer is meant to have a new size, pass --resize.") from None
        raise
