"""From what a trainer leaves on disk to a folder that transformers' `from_pretrained` loads."""

from __future__ import annotations

import inspect
import os
from typing import Any

from tensorferry.api.conversion import Recipe, convert
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import CONFIG
from tensorferry.containers import model_folders
from tensorferry.errors import InputError, UsageError, about, listing
from tensorferry.files.source import PathLike
from tensorferry.recipes._hf import architectures, configs, ernie, unwrapping
from tensorferry.recipes._hf.completeness import check_complete

SHARD_SIZE = "5GB"


def hf(source: PathLike, target: PathLike, *, config: PathLike | None = None, **options: Any) -> Report:
    """Write a folder that transformers' `from_pretrained` loads with no missing keys.

    Args:
        source: A trainer's folder, a model's folder, or any checkpoint that holds a model.
        target: The folder to write.
        config: A folder with the model's config.json and tokenizer. By default they are taken from beside
            the weights, or the config is written from what the checkpoint records.
        options: Those of `convert`. Shards have 5 GB by default, `map` replaces the built-in renaming,
            and `force` replaces the companions too.
    """
    if not os.fspath(target) or target == "-":
        raise UsageError("name the folder to write: tensorferry hf SRC DST")
    options["max_shard_size"] = options.get("max_shard_size") or SHARD_SIZE
    options["companions"] = options.get("companions") is not False
    recipe = _ToTransformers(os.fspath(source), config, is_mapped=bool(options.get("map")))
    return convert(source, os.path.join(target, ""), _recipe=recipe, **options)


class _ToTransformers(Recipe):
    def __init__(self, location: str, config: PathLike | None, *, is_mapped: bool) -> None:
        self._location, self._config, self._is_mapped = location, config, is_mapped
        self._is_trusted = False  # whether the names are known to be those that the config calls for

    def after_selection(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.companions.components:  # A pipeline's folders are already what diffusers loads.
            return checkpoint
        own, checkpoint = checkpoint.companions, configs.with_companions(checkpoint, self._config)
        with about(self._location):
            model = unwrapping.find_model(checkpoint)
        if own.come_along and own.folder and model_folders.usual_weights(own.folder):
            is_changed = self._is_mapped or model.dropped or model.origins
            self._is_trusted = not is_changed and model.companions.config == own.config
        return model

    def after_decoding(self, checkpoint: Checkpoint) -> Checkpoint:
        if self._is_mapped:
            return checkpoint
        with about(self._location):
            if architecture := architectures.recognise(checkpoint):
                self._is_trusted = architecture.is_checked
                return architecture.convert(checkpoint)
            if ernie.describes(checkpoint):
                self._is_trusted = True
                return ernie.convert(checkpoint)
        return checkpoint

    def before_writing(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.companions.components:
            return checkpoint
        with about(self._location):
            if not checkpoint.companions.config:
                raise InputError(
                    f"there is no {CONFIG} beside it, and its names ({listing(checkpoint, 2)}) are not of an "
                    "architecture whose config can be written; name a folder that has one with --config, "
                    "and pass --map if these are not transformers' names"
                )
            check_complete(checkpoint, is_trusted=self._is_trusted)
            return configs.finished(checkpoint)


def _signature() -> inspect.Signature:
    """That of `hf` with the options of `convert` spelled out, for `help` and for `batch`."""
    own = list(inspect.signature(hf).parameters.values())[:-1]
    inherited = list(inspect.signature(convert).parameters.values())[2:]
    return inspect.signature(hf).replace(
        parameters=own + [p for p in inherited if not p.name.startswith("_")]
    )


hf.__signature__ = _signature()  # type: ignore[attr-defined]
