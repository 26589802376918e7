"""The files that go with a model's weights: its config, tokenizer and so on."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.source import Inputs, Source
from tensorferry.files.text import json_text, read_json

CONFIG = "config.json"
_DTYPE_KEYS = ("dtype", "torch_dtype")  # transformers renamed the key in 4.56

# A file's new content: a JSON object, text or bytes. None removes the file.
Content = Mapping[str, Any] | str | bytes | None


class Companions:
    """The files beside a checkpoint's weights, and the changes to make to them on the way.

    Nothing is read until it is asked for. An instance never changes: its methods give copies.

    Attributes:
        folder: Where the files are, if anywhere.
        come_along: Whether they go into a target folder without being asked for.
        stem: How the name of the weights' file begins in a target folder, if not in the usual way.
        components: For a pipeline of several models, the companions of each by its folder's name.
        changes: The files that were added, replaced or removed, by name.
        dtype: The dtype that the config is to declare, if that has changed.
    """

    def __init__(self, *, settings: Mapping[str, Any] | None = None) -> None:
        """`settings` are sizes and options that the checkpoint's own files record."""
        self.folder: Source | None = None
        self.come_along = False
        self.stem: str | None = None
        self.components: Mapping[str, Companions] = {}
        self.changes: Mapping[str, Content] = {}
        self.dtype: str | None = None
        self._settings = settings or {}

    def found_in(self, folder: Source | None, *, come_along: bool, stem: str | None = None) -> Companions:
        """A copy whose files are those of `folder`."""
        return self._with(folder=folder, come_along=come_along, stem=stem)

    def changed(self, files: Mapping[str, Content]) -> Companions:
        """A copy in which the named files have new content."""
        return self._with(changes={**self.changes, **files})

    def with_dtype(self, dtype: str) -> Companions:
        """A copy whose config declares that the weights have this dtype."""
        return self._with(dtype=dtype)

    def with_components(self, components: Mapping[str, Companions]) -> Companions:
        return self._with(components=components)

    def has(self, name: str) -> bool:
        if name in self.changes:
            return self.changes[name] is not None
        return self.folder is not None and self.folder.has(name)

    def source(self, name: str) -> Source | None:
        """The file with this name, if there is one."""
        if name not in self.changes:
            return self.folder.member(name) if self.folder and self.folder.has(name) else None
        content = self.changes[name]
        return None if content is None else Source(name, _span_of(content), Inputs())

    def json(self, name: str) -> dict[str, Any] | None:
        """The object in a JSON file, which the caller may change, or None if there is no such file."""
        source = self.source(name)
        return None if source is None else read_json_object(source)

    @property
    def config(self) -> dict[str, Any]:
        """The model's config.json, or an empty dict."""
        return self.json(CONFIG) or {}

    @property
    def own_settings(self) -> dict[str, Any]:
        """What the checkpoint's own files record, apart from any config.json."""
        return dict(self._settings)

    @property
    def settings(self) -> dict[str, Any]:
        """All that is known of the model's sizes and options. The config has the last word."""
        return {**(self.json("params.json") or {}), **self._settings, **self.config}

    def content(self, name: str) -> _core.Span | None:
        """The bytes to write under this name, or None if there is no such file."""
        if name == CONFIG and self.dtype and (config := self.config):
            declared = _declaring(config, self.dtype)
            if "model_type" in config and config.keys().isdisjoint(_DTYPE_KEYS):
                declared |= dict.fromkeys(_DTYPE_KEYS, self.dtype)
            if json_text(declared) != json_text(config):
                return _span_of(declared)
        if name in self.changes:
            content = self.changes[name]
            return None if content is None else _span_of(content)
        return self.folder.raw_member(name) if self.folder and self.folder.has(name) else None

    def _with(self, **attributes: Any) -> Companions:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other


def read_json_object(source: Source) -> dict[str, Any]:
    """The settings in a JSON file."""
    content = read_json(source)
    if not isinstance(content, dict):
        raise InputError(f"{source.location}, line 1: expected a JSON object of settings")
    return content


def _declaring(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """The config with a new dtype, also in the configs of its parts, such as text_config."""
    declared = {key: dtype if key in _DTYPE_KEYS else value for key, value in config.items()}
    for key, part in config.items():
        if isinstance(part, dict) and ("model_type" in part or key in ("text_config", "vision_config")):
            declared[key] = _declaring(part, dtype)
    return declared


def _span_of(content: Mapping[str, Any] | str | bytes) -> _core.Span:
    if isinstance(content, Mapping):
        content = json_text(dict(content), indent=2) + "\n"
    return _core.Span.copy(content.encode() if isinstance(content, str) else content)
