"""Finding a model's weights, config and vocabulary from whichever of its files or folders the user names."""

from __future__ import annotations

import os
from typing import Any

import tensorferry as tf
from tensorferry.errors import InputError
from tensorferry.files.source import PathLike, Source
from tensorferry.files.text import read_json

_CONFIGS = ("ernie_config.json", "config.json", "model_config.json")
_SENTENCE_PIECES = ("spm_cased_simp_sampled.model", "subword/spm_cased_simp_sampled.model")


class ModelFiles:
    def __init__(self, source: PathLike, config: PathLike | None, vocabulary: PathLike | None) -> None:
        self._source = Source.open(source)
        self.location = self._source.location
        self.locations: list[str] = []  # of all that was read beside the weights
        self.weights = tf.open(self._source)
        self._config = self._given(config) or self._find(*_CONFIGS)
        self.vocabulary = self._given(vocabulary) or self._find("vocab.txt")
        if self.vocabulary is None and self._config is not None:
            self.vocabulary = self._noted(self._config.sibling("vocab.txt"))

    def config(self) -> tuple[dict[str, Any], str]:
        """The settings, and the file that they are from."""
        if self._config is None:
            raise InputError(
                f"{self.location}: found none of {', '.join(_CONFIGS)}, and the tensors do not tell the "
                "number of attention heads or the activation; pass --config"
            )
        return _read_object(self._config), self._config.location

    @property
    def lower_cases(self) -> bool:
        found = self._find("tokenizer_config.json")
        return found is None or _read_object(found).get("do_lower_case") is not False

    @property
    def has_sentence_pieces(self) -> bool:
        return self._find(*_SENTENCE_PIECES) is not None

    def _given(self, location: PathLike | None) -> Source | None:
        return None if location is None else self._noted(Source.open(location))

    def _find(self, *names: str) -> Source | None:
        return self._noted(next(filter(None, map(self._near_weights, names)), None))

    def _near_weights(self, name: str) -> Source | None:
        source = self._source
        if not source.is_folder:
            return source.sibling(name)
        if name in source.members:
            return source.member(name)
        parent, own_name = os.path.split(os.path.abspath(source.location))
        beside = os.path.join(parent, name)
        return Source.open(beside) if own_name == "params" and os.path.isfile(beside) else None

    def _noted(self, found: Source | None) -> Source | None:
        if found is not None:
            self.locations.append(found.location)
        return found


def _read_object(source: Source) -> dict[str, Any]:
    content = read_json(source)
    if not isinstance(content, dict):
        raise InputError(f"{source.location}, line 1: expected a JSON object of settings")
    return content
