"""A BERT-like model's tensors, under transformers' names without their prefix: its sizes and its heads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import repeat
from typing import NamedTuple

from tensorferry.api.comparison import diff
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.checkpoint.history import origin_of, parts_of
from tensorferry.errors import InputError

WORDS = "embeddings.word_embeddings.weight"
TASKS = "embeddings.task_type_embeddings.weight"
DECODER, DECODER_BIAS = "cls.predictions.decoder.weight", "cls.predictions.decoder.bias"

_BODY = ("embeddings.", "encoder.", "pooler.")
_POOLER, _MASKED_LM, _NEXT_SENTENCE = "pooler.", "cls.predictions.", "cls.seq_relationship."
_CLASSIFIER, _ANSWERS = "classifier.", "qa_outputs."
_UIE = ("linear_start.", "linear_end.")


class Head(NamedTuple):
    """A task's layers: how its class's name ends in transformers, and the prefixes of its tensors."""

    architecture: str
    parts: tuple[str, ...]


# Unless the config knows better, a model is the first of these for which it has the parts.
HEADS = {
    "sequence-classification": Head("ForSequenceClassification", (_POOLER, _CLASSIFIER)),
    "token-classification": Head("ForTokenClassification", (_CLASSIFIER,)),
    "multiple-choice": Head("ForMultipleChoice", (_POOLER, _CLASSIFIER)),
    "question-answering": Head("ForQuestionAnswering", (_ANSWERS,)),
    "pretraining": Head("ForPreTraining", (_POOLER, _MASKED_LM, _NEXT_SENTENCE)),
    "masked-lm": Head("ForMaskedLM", (_MASKED_LM,)),
    "next-sentence": Head("ForNextSentencePrediction", (_POOLER, _NEXT_SENTENCE)),
    "none": Head("Model", ()),
}


def without(model: Checkpoint, reasons: Mapping[str, str]) -> Checkpoint:
    """Drop tensors. Their sources are reported, unless a tensor that stays came from them too."""
    if not reasons:
        return model
    return derive(
        model, {name: part for name, part in parts_of(model).items() if name not in reasons}, dropped=reasons
    )


def renamed(model: Checkpoint, rename: Callable[[str], str]) -> Checkpoint:
    names: dict[str, str] = {}
    for old in model:
        if (first := names.setdefault(rename(old), old)) != old:
            raise InputError(f"{first!r} and {old!r} play the same part; leave one out with --exclude")
    return derive(model, {new: Part.of(model, old) for new, old in names.items()})


def with_prefix(model: Checkpoint, prefix: str) -> Checkpoint:
    return renamed(model, lambda name: prefix + name if name.startswith(_BODY) else name)


def with_decoder(model: Checkpoint) -> Checkpoint:
    """Spell out the output matrix that a tied model leaves implied."""
    if DECODER in model or not has(model, _MASKED_LM):
        return model
    return derive(model, {**parts_of(model), DECODER: Part.of(model, WORDS)})


def without_tied_decoder(model: Checkpoint) -> Checkpoint:
    if DECODER not in model or WORDS not in model:
        return model
    decoder, words = (Checkpoint({"": model[name]}) for name in (DECODER, WORDS))
    if not diff(decoder, words)["equal"]:
        return model
    copies = [name for name in (DECODER, DECODER_BIAS) if name in model]
    return without(model, dict.fromkeys(copies, "a copy of another tensor"))


def has(model: Checkpoint, part: str) -> bool:
    """Whether any tensor's name begins with `part`."""
    return any(map(str.startswith, model, repeat(part)))


def default_head(model: Checkpoint, declared: str) -> str:
    """Choose the head that keeps most of the model. The class `declared` in its config tells classifiers apart."""
    possible = [name for name, head in HEADS.items() if all(has(model, part) for part in head.parts)]
    if declared.endswith("ForQuestionAnswering") and has(model, _CLASSIFIER):
        return "question-answering"
    named = [
        name
        for name in possible
        if _CLASSIFIER in HEADS[name].parts and declared.endswith(HEADS[name].architecture)
    ]
    if model.layers.get("classifier.weight") == "token_classifier":
        named = ["token-classification"]
    return (named or possible)[0]


def with_head(model: Checkpoint, head: str, *, alone: bool) -> Checkpoint:
    """Give the head's tensors the names that its class expects, and if `alone`, drop what it would not load."""
    if head == "question-answering" and not has(model, _ANSWERS):
        model = renamed(model, lambda name: name.replace(_CLASSIFIER, _ANSWERS))
    parts = HEADS[head].parts
    if absent := [part + "*" for part in parts if not has(model, part)]:
        raise InputError(f"the head {head} needs {' and '.join(absent)}, which the model does not have")
    if alone:
        wanted = ("embeddings.", "encoder.", *(parts or [_POOLER]))
        return without(
            model, {name: f"not part of --head {head}" for name in model if not name.startswith(wanted)}
        )
    if has(model, _UIE[0]):
        model.warn(
            "transformers has no class for UIE; linear_start and linear_end are kept as nn.Linear weights"
        )
    if not parts and not has(model, _POOLER):
        model.warn("the model has no pooler; load it with add_pooling_layer=False")
    return model


def measure(model: Checkpoint) -> dict[str, int]:
    """The config's sizes, from tensors that are checked to be complete and to fit each other."""

    def size(name: str, axis: int = 0) -> int:
        return model[name].shape[axis] if name in model and model[name].ndim > axis else 0

    sizes = {
        "hidden_size": size("encoder.layer.0.output.dense.bias"),
        "num_hidden_layers": len({name.split(".")[2] for name in model if name.startswith("encoder.layer.")}),
        "intermediate_size": size("encoder.layer.0.intermediate.dense.weight"),
        "vocab_size": size(WORDS),
        "max_position_embeddings": size("embeddings.position_embeddings.weight"),
        "type_vocab_size": size("embeddings.token_type_embeddings.weight"),
        **({"task_type_vocab_size": size(TASKS)} if TASKS in model else {}),
    }
    if 0 < size(WORDS, 1) < sizes["hidden_size"]:
        raise InputError(
            f"its embeddings are {size(WORDS, 1)} wide and its layers {sizes['hidden_size']}, which BERT cannot express"
        )
    shapes = _shapes(model, sizes, size("classifier.weight"))
    check_weights(model, shapes, "a whole ERNIE", shown=lambda name: origin_of(model, name)[0][0])
    return sizes


def _shapes(model: Checkpoint, sizes: dict[str, int], labels: int) -> dict[str, tuple[int, ...]]:
    hidden, inner, words = sizes["hidden_size"], sizes["intermediate_size"], sizes["vocab_size"]
    square, vector = (hidden, hidden), (hidden,)
    layer = {
        **dict.fromkeys(("attention.self.query", "attention.self.key", "attention.self.value"), square),
        "attention.output.dense": square,
        "attention.output.LayerNorm": vector,
        "intermediate.dense": (inner, hidden),
        "output.dense": (hidden, inner),
        "output.LayerNorm": vector,
    }
    optional: dict[str, dict[str, tuple[int, ...]]] = {
        _POOLER: {"dense.": square},
        _MASKED_LM: {"transform.dense.": square, "transform.LayerNorm.": vector},
        "cls.predictions.decoder.": {"": (words, hidden)},
        _CLASSIFIER: {"": (labels, hidden)},
        **{part: {"": (2, hidden)} for part in (_NEXT_SENTENCE, _ANSWERS)},
        **{part: {"": (1, hidden)} for part in _UIE},
    }
    modules: dict[str, tuple[int, ...]] = {"embeddings.LayerNorm.": vector}
    for number in range(sizes["num_hidden_layers"]):
        modules.update({f"encoder.layer.{number}.{name}.": shape for name, shape in layer.items()})
    for part, members in optional.items():
        modules.update({part + name: shape for name, shape in members.items() if has(model, part)})

    shapes: dict[str, tuple[int, ...]] = {
        WORDS: (words, hidden),
        "embeddings.position_embeddings.weight": (sizes["max_position_embeddings"], hidden),
        "embeddings.token_type_embeddings.weight": (sizes["type_vocab_size"], hidden),
    }
    for module, shape in modules.items():
        shapes[module + "weight"], shapes[module + "bias"] = shape, shape[:1]
    if TASKS in model:
        shapes[TASKS] = (sizes["task_type_vocab_size"], hidden)
    if has(model, _MASKED_LM):
        shapes["cls.predictions.bias"] = (words,)
    return shapes
