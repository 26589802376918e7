"""A model's settings: those that it came with, checked against its tensors and completed from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tensorferry.errors import InputError, problem_list

_PADDLE_ONLY = (
    *("init_class", "init_args", "fuse", "pool_act", "paddlenlp_version"),
    *("sent_type_vocab_size", "num_classes", "num_labels", "dropout", "dtype"),
)
# PaddleNLP's and transformers' configs may omit these. ERNIE's own code has no defaults.
DEFAULTS = {"num_attention_heads": 12, "hidden_act": "gelu"}
# The arguments of PaddleNLP's ErnieModel, for those that were passed by position.
_POSITIONAL = (
    *("vocab_size", "hidden_size", "num_hidden_layers"),
    *("num_attention_heads", "intermediate_size", "hidden_act"),
)


class Config:
    def __init__(self, content: dict[str, Any], location: str, defaults: Mapping[str, Any]) -> None:
        self._location = location
        self.settings = {**defaults, **_flattened(content)}
        if self.settings.get("sent_type_vocab_size"):
            self.settings["type_vocab_size"] = self.settings["sent_type_vocab_size"]
        classes = content.get("architectures") or [content.get("init_class", "")]
        self.declared_class = str(classes[0] if isinstance(classes, list) else classes)

    def completed(self, sizes: Mapping[str, int], labels: int | None) -> dict[str, Any]:
        """The settings for the target, given the tensors' `sizes` and the number of a classifier's `labels`."""
        self._check(sizes)
        settings = {key: value for key, value in self.settings.items() if key not in _PADDLE_ONLY}
        settings.update(sizes)
        settings.setdefault("pad_token_id", 0)
        if "task_type_vocab_size" in sizes:
            settings["use_task_id"] = True
        else:
            for key in ("use_task_id", "task_type_vocab_size", "task_id"):
                settings.pop(key, None)
        if labels is not None:
            settings.update(self._labels(labels))
        return settings

    def _check(self, sizes: Mapping[str, int]) -> None:
        problems = [
            f"{key} is {self.settings[key]!r}, but the tensors have {size}"
            for key, size in sizes.items()
            # The fluid code ignores intermediate_size, so a config may have it wrong.
            if self.settings.get(key) not in (None, size) and key != "intermediate_size"
        ]
        heads = self.settings.get("num_attention_heads")
        if type(heads) is not int or heads < 1 or sizes["hidden_size"] % heads:
            problems.append(
                f"num_attention_heads must divide the width {sizes['hidden_size']}, but is {heads!r}"
            )
        activation = self.settings.get("hidden_act")
        if not isinstance(activation, str) or not re.fullmatch(r"[a-z0-9_]+", activation):
            problems.append(
                f"hidden_act must name the activation, such as relu or gelu, but is {activation!r}"
            )
        if self.settings.get("use_task_id") and "task_type_vocab_size" not in sizes:
            problems.append("use_task_id is set, but there is no task embedding")
        if problems:
            raise problem_list(f"{self._location} does not fit the model (--config names another)", problems)

    def _labels(self, count: int) -> dict[str, Any]:
        names = self.settings.get("id2label") or {str(number): f"LABEL_{number}" for number in range(count)}
        if not isinstance(names, dict) or names.keys() != {str(number) for number in range(count)}:
            raise InputError(f"{self._location}: id2label must name the classifier's {count} outputs, from 0")
        return {"id2label": names, "label2id": {str(name): int(number) for number, name in names.items()}}


def _flattened(content: dict[str, Any]) -> dict[str, Any]:
    """The settings as one dict. An old PaddleNLP config nests the encoder's among the arguments of the head."""
    arguments = content.get("init_args")
    arguments = arguments if isinstance(arguments, list) else []
    encoders = [
        value
        for value in (*arguments, *content.values())
        if isinstance(value, dict) and "init_class" in value
    ]
    if not encoders:
        return {**dict(zip(_POSITIONAL, arguments, strict=False)), **content}
    return {
        **{key: value for key, value in content.items() if value is not encoders[0]},
        **_flattened(encoders[0]),
    }
