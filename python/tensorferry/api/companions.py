"""Writing a model with its companions, so that the target folder loads as the source did."""

from __future__ import annotations

import os

from tensorferry.api.output import Output
from tensorferry.api.target_files import TargetFiles
from tensorferry.checkpoint import Checkpoint, derive
from tensorferry.checkpoint.companions import Companions
from tensorferry.checkpoint.history import parts_of
from tensorferry.containers import model_folders
from tensorferry.errors import UsageError, listing
from tensorferry.files.source import PathLike


def save_model(
    output: Output,
    checkpoint: Checkpoint,
    target: PathLike,
    *,
    to: str | None = None,
    max_shard_size: int | str | None = None,
    companions: bool | None = None,
) -> None:
    """Add a checkpoint to the output as `Output.save` does, and its companions beside it.

    With `companions` None they come along from a model's folder into a folder. True asks for them in any
    case, and lets `force` replace those that the target has. False leaves them out.
    """
    place = TargetFiles(os.fspath(target), to, max_shard_size)
    if companions and place.file == "-":
        raise UsageError("--companions needs a folder to write to, not standard output")
    found = checkpoint.companions
    wanted = place.is_folder and found.come_along if companions is None else companions
    if place.is_folder and found.components:
        if models := _split_pipeline(checkpoint):
            for name, model in models.items():
                folder = os.path.join(target, name, "")
                save_model(output, model, folder, to=to, max_shard_size=max_shard_size, companions=companions)
            if wanted:
                _add_companions(output, found, os.fspath(target), replace=bool(companions))
            return
        if wanted:
            output.report.warn("the tensors no longer form the pipeline, so its companions are left out")
        wanted, found = False, Companions()
    folder, name = os.path.split(TargetFiles(os.fspath(target), to, max_shard_size, found.stem).file)
    if wanted:  # first, since the last of the outputs is the one to open
        _add_companions(output, found, folder, replace=bool(companions))
    if wanted or place.is_folder:
        for older in filter(
            output.exists, (os.path.join(folder, file) for file in model_folders.preferred_to(name))
        ):
            output.report.warn(f"transformers will load the older {older}; remove that file")
    output.save(checkpoint, target, to=to, max_shard_size=max_shard_size, stem=found.stem)


def _split_pipeline(checkpoint: Checkpoint) -> dict[str, Checkpoint]:
    """Each model of a pipeline, or none if some tensor is no longer below the name of one."""
    components, dtype = checkpoint.companions.components, checkpoint.companions.dtype
    parts = parts_of(checkpoint)
    names = dict.fromkeys(name.partition(".")[0] for name in parts)
    if not names.keys() <= components.keys():
        return {}
    models = {}
    for name in names:
        own = {key.partition(".")[2]: part for key, part in parts.items() if key.startswith(name + ".")}
        models[name] = derive(checkpoint, own, dropped="in another component")
        models[name].dropped = checkpoint.dropped if len(models) == 1 else {}
        models[name].companions = components[name].with_dtype(dtype) if dtype else components[name]
    return models


def _add_companions(output: Output, found: Companions, folder: str, *, replace: bool) -> None:
    stored: list[str] = []
    if found.folder:
        list_names = (
            model_folders.companion_names if found.come_along else model_folders.usual_companion_names
        )
        stored = list_names(found.folder)
        output.protect(*(os.path.join(found.folder.location, name) for name in stored))
    for name in dict.fromkeys([*stored, *found.changes]):
        if (content := found.content(name)) is not None:
            output.accompany(content, os.path.join(folder, name), replace=replace)
    if found.folder and found.come_along and (unknown := model_folders.unknown_weights(found.folder)):
        output.report.warn(
            f"{found.folder.location} has other weights too, which were neither converted nor copied: "
            f"{listing(unknown)}"
        )
