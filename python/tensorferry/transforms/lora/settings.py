"""An adapter's adapter_config.json: what scales each update, and what we refuse."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from tensorferry.errors import InputError, listing

# What is read here, and what only mattered in training or chose which tensors exist.
_UNDERSTOOD = frozenset(
    {
        *("peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora"),
        *("lora_bias", "fan_in_fan_out", "modules_to_save", "ensure_weight_tying", "init_lora_weights"),
        *("bias", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
        *("lora_dropout", "task_type", "inference_mode", "base_model_name_or_path", "revision"),
        *("peft_version", "auto_mapping", "qalora_group_size", "megatron_core", "eva_config"),
        *("runtime_config", "merge_weights"),
    }
)
# The other ways to start training change the base's weights too.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")


class Settings:
    """The config of a LoRA adapter, checked."""

    def __init__(self, config: Mapping[str, Any] | None) -> None:
        if config is None:
            raise InputError("it has no adapter_config.json, and the tensors do not tell lora_alpha")
        if config.get("peft_type") != "LORA":
            raise InputError(
                f"its peft_type is {config.get('peft_type')!r}; only LORA adapters can be merged"
            )
        if (start := config.get("init_lora_weights")) not in _PLAIN_STARTS:
            raise InputError(
                f"its init_lora_weights is {start!r}, which changes the base, so it does not fit the original "
                "weights; have peft convert it to a plain LoRA first"
            )
        # peft adds variants with each release, and each is switched on by a key of its own.
        if unknown := [key for key, value in config.items() if value and key not in _UNDERSTOOD]:
            raise InputError(f"its config sets {listing(unknown)}, which is a variant that cannot be merged")
        self._config = config
        self.use_dora = bool(config.get("use_dora"))
        self.lora_bias = bool(config.get("lora_bias"))
        self.fan_in_fan_out = bool(config.get("fan_in_fan_out"))
        self.keeps_ties = bool(config.get("ensure_weight_tying"))

    def scaling(self, module: str, rank: int) -> float:
        """What multiplies the update of a module whose factors have this rank."""
        stated_rank = self._number("r", "rank_pattern", module)
        if stated_rank != rank or not rank:
            raise InputError(f"its rank is {rank}, but the config says {stated_rank}")
        alpha = self._number("lora_alpha", "alpha_pattern", module)
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def has_own_copy(self, module: str) -> bool:
        """Whether the module was trained as a copy of the base's, which shares its weight with no other."""
        saved = self._config.get("modules_to_save")
        return not self.keeps_ties and isinstance(saved, list) and module.endswith(tuple(map(str, saved)))

    def _number(self, key: str, pattern_key: str, module: str) -> float:
        """A setting, unless a pattern overrides it. The first that matches the end of the module's path wins."""
        patterns = self._config.get(pattern_key) or {}
        if not isinstance(patterns, dict):
            raise InputError(f"the config's {pattern_key} must map patterns to numbers")
        try:
            matches = (value for text, value in patterns.items() if re.match(rf"(.*\.)?({text})$", module))
            value = next(matches, self._config.get(key))
        except re.error as error:
            raise InputError(
                f"a key of the config's {pattern_key} is no regular expression: {error}"
            ) from None
        if not isinstance(value, int | float) or not abs(value) < 1e30:
            raise InputError(f"the config's {key} is {value!r}, where a number is due")
        return value
