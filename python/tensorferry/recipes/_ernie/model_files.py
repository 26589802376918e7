"""A model's config and vocabulary: finding them beside its weights, and writing them as transformers' companions."""

from __future__ import annotations

import json
import os
from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import CONFIG, Companions, read_json_object
from tensorferry.errors import InputError
from tensorferry.files.source import PathLike, Source
from tensorferry.recipes._ernie import vocabulary

_CONFIGS = ("ernie_config.json", CONFIG, "model_config.json")
_SENTENCE_PIECES = ("spm_cased_simp_sampled.model", "subword/spm_cased_simp_sampled.model")


class ModelFiles:
    """The files `beside` a model's weights, or those that the user has named in their place.

    Attributes:
        locations: Those of all that was read.
        vocabulary: The file of tokens, if there is one.
    """

    def __init__(
        self, beside: Companions, config: PathLike | None = None, vocabulary: PathLike | None = None
    ) -> None:
        self._places = [beside]
        folder = beside.folder
        if folder and os.path.basename(os.path.abspath(folder.location)) == "params":  # as Fluid lays it out
            self._places.append(Companions().found_in(folder.parent, come_along=False))
        self.locations: list[str] = []
        self._config = self._given(config) or self._find(*_CONFIGS)
        self.vocabulary = self._given(vocabulary) or self._find("vocab.txt")
        if self.vocabulary is None and self._config is not None:
            self.vocabulary = self._record_input(self._config.sibling("vocab.txt"))

    def use_vocabulary(self, location: PathLike) -> None:
        self.vocabulary = self._given(location)

    def config(self) -> tuple[dict[str, Any], str]:
        """The settings, and the file that they are from."""
        if self._config is None:
            raise InputError(
                f"found none of {', '.join(_CONFIGS)}, and the tensors do not tell the "
                "number of attention heads or the activation; pass --config"
            )
        return read_json_object(self._config), self._config.location

    def accompany(self, model: Checkpoint, settings: dict[str, Any], tokenizer_class: str) -> Checkpoint:
        """The converted model with its new config and tokenizer as its only companions."""
        result, files = model.replace(), {CONFIG: _json(settings)}
        if self.vocabulary is None:
            result.warn("no vocab.txt was found, so no tokenizer is written; pass one with --vocab")
        else:
            tokens = vocabulary.read(self.vocabulary, settings["vocab_size"], result.warn)
            found = self._find("tokenizer_config.json")
            tokenizer = {
                "tokenizer_class": tokenizer_class,
                "do_lower_case": found is None or read_json_object(found).get("do_lower_case") is not False,
                "model_max_length": settings["max_position_embeddings"],
            }
            files["vocab.txt"] = "".join(token + "\n" for token in tokens)
            files["tokenizer_config.json"] = _json(tokenizer)
        if self._find(*_SENTENCE_PIECES):
            result.warn("this model tokenizes with SentencePiece, which vocab.txt cannot express")
        result.companions = Companions().changed(files)
        return result

    def _given(self, location: PathLike | None) -> Source | None:
        return None if location is None else self._record_input(Source.open(location))

    def _find(self, *names: str) -> Source | None:
        found = (place.source(name) for name in names for place in self._places)
        return self._record_input(next(filter(None, found), None))

    def _record_input(self, found: Source | None) -> Source | None:
        if found is not None:
            self.locations.append(found.location)
        return found


def _json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, indent=4) + "\n"
