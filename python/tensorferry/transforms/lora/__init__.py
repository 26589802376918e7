"""Merging a LoRA adapter, as peft saves it, into the model that it was trained on."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.checkpoint.history import parts_of
from tensorferry.containers.model_shapes import is_conv1d
from tensorferry.errors import InputError, about, listing
from tensorferry.transforms.lora import update
from tensorferry.transforms.lora.base import Base
from tensorferry.transforms.lora.settings import Settings

_PREFIX = "base_model.model."
_UPDATE_KEY = re.compile(r"(?P<module>.+?)\.(?P<role>lora_\w+)(?:\.default)?(?:\.weight|(?P<bias>\.bias))?")
_LINEAR_HEADS = ("lm_head", "score", "classifier")


def merge(model: Checkpoint, adapter: Checkpoint, scale: float = 1.0) -> Checkpoint:
    """The model with the adapter's updates, times `scale`, added to its weights.

    Every tensor of the adapter is used, or else it is an error.
    """
    settings = Settings(adapter.companions.json("adapter_config.json"))
    updates, replacements = _sort_keys(adapter)
    base = Base(model)
    warnings = []
    for loaded_name, part in replacements.items():
        with about(f"tensor {loaded_name!r}"):
            untie = settings.has_own_copy(loaded_name.rpartition(".")[0])
            base.replace(base.find(loaded_name), part, untie=untie)

    merged: set[str] = set()
    # Embeddings go first, as in the model: the order decides the roundings of a weight that a head shares.
    for module, parts in sorted(updates.items(), key=lambda item: "lora_embedding_A" not in item[1]):
        with about(f"module {module!r}"):
            name = base.find(module + ".weight")
            sharing = base.names_sharing(name)
            if settings.keeps_ties and name in merged:  # One update, which both modules saved.
                base.change(name, base[name], "", *parts.values())
                continue
            _merge_module(base, module, parts, settings, scale)
        merged.update(sharing)
        if len(sharing) > 1 and not settings.keeps_ties:
            warnings.append(
                f"{name} is tied to {listing(other for other in sharing if other != name)}, which the merge "
                "changes too, as peft's does; the result will not compute the same as the base with the adapter"
            )
    if scale != 1 and (replacements or settings.use_dora):
        warnings.append("--lora-scale scales the low-rank updates, not DoRA's magnitudes or replaced tensors")
    result = base.finish(adapter, warnings.append)
    for message in warnings:
        result.warn(message)
    return result


def _sort_keys(adapter: Checkpoint) -> tuple[dict[str, dict[str, Part]], dict[str, Part]]:
    """Each module's tensors by their role, and the tensors that replace the base's."""
    updates: dict[str, dict[str, Part]] = {}
    replacements: dict[str, Part] = {}
    for key, part in parts_of(adapter).items():
        name = key.removeprefix(_PREFIX)
        if match := _UPDATE_KEY.fullmatch(name):
            group, entry = updates.setdefault(match["module"], {}), match["role"] + (match["bias"] or "")
        else:
            group, entry = replacements, name.replace(".base_layer.", ".")
        if group.setdefault(entry, part) is not part:
            raise InputError(f"it holds {key!r} a second time, under another name")
    if not updates:
        raise InputError("it holds no low-rank update")
    return updates, replacements


def _merge_module(
    base: Base, module: str, parts: Mapping[str, Part], settings: Settings, scale: float
) -> None:
    is_embedding = "lora_embedding_A" in parts or "lora_embedding_B" in parts
    factors = ["lora_embedding_A", "lora_embedding_B"] if is_embedding else ["lora_A", "lora_B"]
    roles = factors + ["lora_magnitude_vector"] * settings.use_dora
    due = roles + ["lora_B.bias"] * (settings.lora_bias and not is_embedding)
    if set(parts) != set(due):
        raise InputError(f"the config calls for {listing(due)}, and the adapter has {listing(parts)}")

    name = base.find(module + ".weight")
    a, b = (parts[role].tensor for role in factors)
    transposed = is_embedding or _is_conv1d(
        base, module, settings, base[name].shape == b.shape[:1] + a.shape[1:]
    )
    product = update.low_rank_product(a, b, base[name].shape, transposed)
    scaling = settings.scaling(module, a.shape[0]) * scale
    weight = update.updated(
        base[name],
        product,
        scaling,
        round_first=is_embedding and not settings.use_dora,
        magnitudes=parts["lora_magnitude_vector"].tensor if settings.use_dora else None,
        output_axis=int(transposed),
    )
    operation = f"plus a {'DoRA' if settings.use_dora else 'LoRA'} update of rank {a.shape[0]}"
    base.change(name, weight, operation, *(parts[role] for role in roles))
    if bias := parts.get("lora_B.bias"):
        name = base.find(module + ".bias")
        base.change(name, update.updated(base[name], bias.tensor, scaling), "plus a LoRA bias", bias)


def _is_conv1d(base: Base, module: str, settings: Settings, fits_untransposed: bool) -> bool:
    """Whether a weight is stored [in, out]. The adapter's one flag is wrong for some layers of a mixed model."""
    if is_conv1d(module, base.config):
        return True
    if "transformers_version" in base.config and "auto_map" not in base.config:
        return False  # transformers has no others, and older versions of peft saved a flag that they ignored.
    layer = module.rpartition(".")[2]
    shape = base[base.find(module + ".weight")].shape
    is_square = len(shape) == 2 and shape[0] == shape[1]
    return settings.fan_in_fan_out and layer not in _LINEAR_HEADS and (is_square or not fits_untransposed)
