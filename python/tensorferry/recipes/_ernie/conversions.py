"""Converting ERNIE to transformers and to PaddleNLP. Both pass through transformers' names without a prefix."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, listing
from tensorferry.maps import Map
from tensorferry.recipes._ernie import config, weights
from tensorferry.recipes._ernie.config import Config
from tensorferry.recipes._ernie.model_files import ModelFiles

Converted = tuple[Checkpoint, dict[str, Any]]

_PADDLENLP = "ernie-paddlenlp"
_PADDLENLP_EPS = 1e-12  # fixed in its code, whatever the config says
_FLUID_EPS = 1e-5


class _Family(NamedTuple):
    map: str
    prefix: str  # of the encoder's names, once they are mapped
    layer_norm_eps: float


def to_transformers(
    stored: Checkpoint, files: ModelFiles, head: str | None, model_type: str | None, eps: float | None
) -> Converted:
    family = _family(stored)
    is_paddlenlp = family.map == _PADDLENLP
    model = Map.load(family.map).apply(stored)
    model = weights.renamed(model, lambda name: name.removeprefix(family.prefix))
    given = Config(*files.config(), config.DEFAULTS if is_paddlenlp else {})
    model, architecture, settings = _for_class(weights.without_tied_decoder(model), given, head)

    uses_tasks = weights.TASKS in model
    model_type = model_type or ("ernie" if uses_tasks or is_paddlenlp else "bert")
    if uses_tasks and model_type != "ernie":
        raise InputError("it has a task embedding, which only --model-type ernie can hold")
    if task := settings.get("task_id"):
        model.warn(
            f"Paddle uses task {task} unless told otherwise, and transformers task 0; pass task_type_ids"
        )
    if family.prefix == "electra.":
        eps = eps or settings.get("layer_norm_eps")
    settings.update(
        model_type=model_type,
        architectures=[model_type.capitalize() + architecture],
        layer_norm_eps=eps or family.layer_norm_eps,
    )
    is_bare = not family.prefix and architecture == "Model"
    return weights.with_prefix(model, "" if is_bare else f"{model_type}.").replace(layers={}), settings


def to_paddlenlp(stored: Checkpoint, files: ModelFiles, head: str | None) -> Converted:
    prefix = _prefix(stored)
    if prefix is None or not weights.has(stored, f"{prefix}encoder.layer."):
        raise InputError(
            f"--reverse takes a transformers BERT or ERNIE, but its tensors are {listing(stored, 3)}"
        )
    model = weights.renamed(stored, lambda name: _with_modern_norm_names(name.removeprefix(prefix)))
    buffers = [name for name in ("embeddings.position_ids", "embeddings.token_type_ids") if name in model]
    model = weights.without(model, dict.fromkeys(buffers, "a constant that the model makes for itself"))
    given = Config(*files.config(), config.DEFAULTS)
    model, architecture, settings = _for_class(weights.without_tied_decoder(model), given, head)

    if (eps := settings.get("layer_norm_eps", _PADDLENLP_EPS)) != _PADDLENLP_EPS:
        model.warn(
            f"PaddleNLP normalises with epsilon {_PADDLENLP_EPS}, not {eps}, so its outputs differ slightly"
        )
    if weights.DECODER in model:
        model.warn("the model has an output matrix of its own, and PaddleNLP ties that to the word embedding")
    settings.update(
        model_type="ernie", architectures=["Ernie" + architecture.replace("PreTraining", "Pretraining")]
    )
    settings.pop("transformers_version", None)
    model = weights.renamed(
        weights.with_decoder(model), lambda name: name.replace("qa_outputs.", "classifier.")
    )
    model = weights.with_prefix(model, "" if architecture == "Model" and not prefix else "ernie.")
    return Map.load(_PADDLENLP).inverse().apply(model.replace(layers={})), settings


def _for_class(model: Checkpoint, given: Config, head: str | None) -> tuple[Checkpoint, str, dict[str, Any]]:
    """The tensors that the model's class uses, the end of that class's name, and its settings."""
    if weights.TASKS in model and not given.settings.get("use_task_id"):
        model = weights.without(model, {weights.TASKS: "unused, because the config does not set use_task_id"})
    chosen = head or weights.default_head(model, given.declared_class)
    model = weights.with_head(model, chosen, alone=head is not None)
    sizes = weights.measure(model)
    has_labels = chosen.endswith("classification")
    settings = given.completed(sizes, model["classifier.weight"].shape[0] if has_labels else None)
    settings.pop("tie_word_embeddings", None)
    if weights.DECODER in model:
        settings["tie_word_embeddings"] = False
    return model, weights.HEADS[chosen].architecture, settings


def _family(stored: Checkpoint) -> _Family:
    if "word_embedding" in stored or weights.has(stored, "encoder_layer_0_"):
        return _Family("ernie-fluid", "ernie.", _FLUID_EPS)
    if "word_emb.weight" in stored or weights.has(stored, "encoder_stack.block."):
        return _Family("ernie-dygraph", "ernie.", _FLUID_EPS)
    prefix = _prefix(stored)
    if prefix is None:
        raise InputError(f"it is not an ERNIE: there is no word embedding among {listing(stored, 3)}")
    if weights.has(stored, f"{prefix}encoder.layer."):
        raise InputError("it already has transformers' names; --reverse converts it to PaddleNLP")
    # ERNIE-Gram and ERNIE-Health use PaddleNLP's names, and the older epsilon.
    return _Family(
        _PADDLENLP, prefix, _FLUID_EPS if prefix in ("ernie_gram.", "electra.") else _PADDLENLP_EPS
    )


def _prefix(stored: Checkpoint) -> str | None:
    """What the encoder's names begin with, or None if there is no encoder."""
    prefixes = [name.removesuffix(weights.WORDS) for name in stored if name.endswith(weights.WORDS)]
    if len(prefixes) > 1:
        raise InputError(f"it holds the encoders {listing(prefixes)}; leave all but one out with --exclude")
    return prefixes[0] if prefixes else None


def _with_modern_norm_names(name: str) -> str:
    """Rename a LayerNorm's gamma and beta, which early BERT files and the original script use."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
