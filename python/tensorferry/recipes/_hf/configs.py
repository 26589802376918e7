"""Finding a model's config and tokenizer, and making the config agree with the weights."""

from __future__ import annotations

import os

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.companions import CONFIG, Companions
from tensorferry.containers import model_folders
from tensorferry.errors import InputError
from tensorferry.files.source import PathLike, Source
from tensorferry.files.text import read_text
from tensorferry.recipes._hf.architectures import SETTINGS_FILES
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import same_values
from tensorferry.transforms import may_hold_codes

_EMBEDDINGS = ("model.embed_tokens.weight", "transformer.wte.weight")
_HEAD = "lm_head.weight"
_QUANTIZATION = "quantization_config"


def with_companions(checkpoint: Checkpoint, given: PathLike | None) -> Checkpoint:
    """The checkpoint with the config and tokenizer of --config, or else with the nearest ones."""
    own = checkpoint.companions
    if given is not None:
        found = _from_option(own, Source.open(given, checkpoint.provenance.inputs))
        found = _with_quantization_of(checkpoint, found)
    elif own.folder and own.folder.parent and not own.settings and not own.come_along:
        # A trainer keeps the weights in a folder below the config, and the user has named that.
        outer = model_folders.config_folder(own.folder) or model_folders.config_folder(own.folder.parent)
        found = own.found_in(outer or own.folder, come_along=False)
        if outer and outer.location != own.folder.location:
            checkpoint = checkpoint.replace()
            checkpoint.warn(f"the config and tokenizer are taken from {os.path.join(outer.location, '')}")
    else:
        found = own.found_in(own.folder, come_along=own.come_along)  # A model has the usual stem.
    return checkpoint.replace(companions=found)


def _from_option(own: Companions, given: Source) -> Companions:
    folder = (model_folders.config_folder(given) or given) if given.is_folder else given.parent
    found = Companions(settings=own.own_settings).found_in(folder, come_along=False)
    found = found.changed({name: own.json(name) for name in SETTINGS_FILES})
    if not given.is_folder:
        found = found.changed({CONFIG: read_text(given)})
    if not has_tokenizer(found):
        if not found.config:
            raise InputError(f"--config: {given.location} has neither a {CONFIG} nor a tokenizer")
        beside = {name: own.content(name) for name in model_folders.TOKENIZER_FILES}
        found = found.changed({name: span.read() for name, span in beside.items() if span is not None})
    if not found.config and own.config:
        found = found.changed({CONFIG: own.config})
    return found


def _with_quantization_of(weights: Checkpoint, given: Companions) -> Companions:
    """Whether and how the weights are quantised is theirs to say, whatever the given config was written for."""
    config, own = given.config, None
    if may_hold_codes(weights):
        own = weights.companions.config.get(_QUANTIZATION) or config.get(_QUANTIZATION)
    if config.pop(_QUANTIZATION, None) == own:
        return given
    return given.changed(
        {CONFIG: config | ({_QUANTIZATION: own} if own else {}), "quantize_config.json": None}
    )


def has_tokenizer(companions: Companions) -> bool:
    return any(map(companions.has, model_folders.TOKENIZER_FILES))


def finished(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with a config that says what the weights are: their class, dtype and ties."""
    result = checkpoint.replace()
    companions, config = result.companions, result.companions.config
    corrected = dict(config)
    if isinstance(config.get("architectures"), list):  # FSDP renames the class of the module that it wraps.
        corrected["architectures"] = [str(name).removeprefix("FSDP") for name in config["architectures"]]
    embedding = next((result[name] for name in _EMBEDDINGS if name in result), None)
    if config.get("tie_word_embeddings") and embedding is not None and _HEAD in result:
        head = result[_HEAD]
        if (head.dtype, head.kind) == (embedding.dtype, "dense") and not same_values(embedding, head):
            corrected["tie_word_embeddings"] = False
            result.warn(f"{_HEAD} differs from the embedding, so tie_word_embeddings was turned off")
    if corrected != config:
        companions = companions.changed({CONFIG: corrected})
    floats = {t.dtype for t in result.values() if t.ndim > 1 and t.dtype in dtypes.FLOATS}
    if len(floats) == 1 and not config.get(_QUANTIZATION):
        companions = companions.with_dtype(floats.pop())
    if "vocab_size" in config and not has_tokenizer(companions):
        result.warn("no tokenizer was found, so none is written; name a folder that has one with --config")
    # With an adapter's config in the folder, from_pretrained would look for that adapter.
    result.companions = companions.changed(dict.fromkeys([*SETTINGS_FILES, "adapter_config.json"]))
    return result
