"""What `hf` must know of an architecture: a map for its tensors, and a table for its config."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import CONFIG
from tensorferry.errors import InputError, about, listing
from tensorferry.maps import Map


class Model(NamedTuple):
    """What a config is written from: the tensors under transformers' names, and the source's own settings."""

    tensors: Checkpoint
    settings: Mapping[str, Any]


# Works out one value of a config. None leaves its key out.
Value = Callable[[Model], Any]

# A config that is given must agree with the source on these, which the shapes do not show.
_DECISIVE = ("num_attention_heads", "num_key_value_heads")
_NOTEWORTHY = ("rope_theta", "rms_norm_eps", "layer_norm_eps")


class Architecture(NamedTuple):
    """A family of models whose tensors do not have transformers' names.

    Attributes:
        name: What messages call it.
        marker: A regular expression for the name of a tensor that only this family has.
        map: The built-in map to transformers' names. Its sizes come from the settings and the config.
        config: Each key of config.json, with a constant or a `Value`. A config beside the weights is used instead.
        when: Settings that the source must have to be of this family.
        supported: For a setting that changes what the weights mean, the values with which the map is right.
        settings_file: The JSON file beside the weights that has more settings.
        complete: Adds to the result whatever else the family needs, such as its tokenizer's files.
        is_checked: Whether the map and `complete` already prove that every tensor is there and fits the config.
    """

    name: str
    marker: str
    map: str
    config: Mapping[str, Any]
    when: Mapping[str, Any] = {}
    supported: Mapping[str, tuple[Any, ...]] = {}
    settings_file: str | None = None
    complete: Callable[[Model], Checkpoint] | None = None
    is_checked: bool = False

    def describes(self, checkpoint: Checkpoint) -> bool:
        settings = checkpoint.companions.own_settings
        is_marked = any(map(re.compile(self.marker).fullmatch, checkpoint))
        return is_marked and all(settings.get(key) == value for key, value in self.when.items())

    def convert(self, checkpoint: Checkpoint) -> Checkpoint:
        """The model under transformers' names, with its config among its companions."""
        companions = checkpoint.companions
        settings = companions.own_settings | (
            (self.settings_file and companions.json(self.settings_file)) or {}
        )
        given = companions.config if "model_type" in companions.config else {}
        if not settings and not given:
            raise InputError(
                f"it is {self.name} but has no settings or {CONFIG}; name a config with --config"
            )
        self._check_supported(settings)
        sizes = {key: value for key, value in (settings | given).items() if value is not None}
        with about(f"it does not fit what is known of {self.name} (--map takes a map of your own)"):
            model = Model(Map.load(self.map).apply(checkpoint, sizes=sizes), settings)
        if given:
            self._compare(model, given)
        else:
            config = {key: value for key in self.config if (value := self._value(key, model)) is not None}
            model.tensors.companions = companions.changed({CONFIG: config})
        return self.complete(model) if self.complete else model.tensors

    def _value(self, key: str, model: Model) -> Any:
        value = self.config.get(key)
        return value(model) if callable(value) else value

    def _check_supported(self, settings: Mapping[str, Any]) -> None:
        unknown = [
            f"{key}={settings[key]!r}"
            for key, values in self.supported.items()
            if settings.get(key) is not None and settings[key] not in values
        ]
        if unknown:
            raise InputError(
                f"its architecture is not known: it is {self.name} with {', '.join(unknown)}; "
                "give its tensors transformers' names with --map, and name its config with --config"
            )

    def _compare(self, model: Model, given: Mapping[str, Any]) -> None:
        stated = {**(given.get("rope_parameters") or {}), **given}
        for key in (*_DECISIVE, *_NOTEWORTHY) if model.settings else ():
            own = self._value(key, model)
            if own is not None and stated.get(key) not in (None, own):
                difference = f"the config has {key} {stated[key]}, but the model was trained with {own}"
                if key in _DECISIVE:
                    raise InputError(f"{difference}; name the right config with --config")
                model.tensors.warn(difference)


def setting(*keys: str, default: Any = None, required: bool = False) -> Value:
    """The first of these settings that the source has."""

    def value(model: Model) -> Any:
        found = next((model.settings[key] for key in keys if model.settings.get(key) is not None), default)
        if found is None and required:
            raise InputError(f"its settings lack {listing(keys)}; name a config with --config")
        return found

    return value


def size(name: str, axis: int) -> Value:
    """The length of an axis of one of the tensors."""

    def value(model: Model) -> int:
        if name not in model.tensors or model.tensors[name].ndim <= axis:
            raise InputError(f"it has no tensor that becomes {name}")
        return model.tensors[name].shape[axis]

    return value


def has(name: str) -> Value:
    """Whether there is such a tensor."""
    return lambda model: name in model.tensors


def layer_count(prefix: str) -> Value:
    """How many numbers follow the prefix in the tensors' names."""
    return lambda model: len(
        {name[len(prefix) :].split(".")[0] for name in model.tensors if name.startswith(prefix)}
    )
