"""Google's BERT: a TensorFlow checkpoint beside bert_config.json and vocab.txt."""

from __future__ import annotations

import re

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, listing
from tensorferry.files.text import read_text
from tensorferry.recipes._hf.architecture import Architecture, Model, layer_count, setting, size

_SETTINGS, _VOCABULARY, _TOKENIZER = "bert_config.json", "vocab.txt", "tokenizer_config.json"
_WORDS = "bert.embeddings.word_embeddings.weight"

_MEASURED = {
    "vocab_size": size(_WORDS, 0),
    "hidden_size": size(_WORDS, 1),
    "intermediate_size": size("bert.encoder.layer.0.intermediate.dense.weight", 0),
    "num_hidden_layers": layer_count("bert.encoder.layer."),
    "max_position_embeddings": size("bert.embeddings.position_embeddings.weight", 0),
    "type_vocab_size": size("bert.embeddings.token_type_embeddings.weight", 0),
}
_PREDICTIONS = [
    f"cls.predictions.{name}"
    for name in ("bias", *(f"transform.{m}.{v}" for m in ("dense", "LayerNorm") for v in ("weight", "bias")))
]
# Each class with the tensors that it has beyond the encoder. A fine-tuned model may still hold the last two's.
_HEADS = {
    "BertForSequenceClassification": ["classifier.weight", "classifier.bias"],
    "BertForQuestionAnswering": ["qa_outputs.weight", "qa_outputs.bias"],
    "BertForPreTraining": ["cls.seq_relationship.weight", "cls.seq_relationship.bias", *_PREDICTIONS],
    "BertForMaskedLM": _PREDICTIONS,
    "BertModel": [],
}


def _class_name(model: Model) -> str:
    name, head = next(item for item in _HEADS.items() if not item[1] or item[1][0] in model.tensors)
    if missing := [tensor for tensor in head if tensor not in model.tensors]:
        raise InputError(f"it has only a part of the head of a {name}; it lacks {listing(missing)}")
    return name


def _complete(model: Model) -> Checkpoint:
    """Check the config against the tensors, and tell the tokenizer whether the model is cased."""
    result = model.tensors
    stated = {**result.companions.config, **model.settings}
    for key, measure in _MEASURED.items():
        if stated.get(key) not in (None, measure(model)):
            raise InputError(f"its config has {key} {stated[key]}, but the tensors have {measure(model)}")
    changes: dict[str, str | dict[str, object] | None] = {_SETTINGS: None}
    if vocabulary := result.companions.source(_VOCABULARY):
        tokens = read_text(vocabulary).rstrip("\n").split("\n")
        if len(tokens) > (rows := _MEASURED["vocab_size"](model)):
            raise InputError(
                f"{vocabulary.location} has {len(tokens)} tokens, but the embedding has {rows} rows"
            )
        changes[_VOCABULARY] = "".join(token.strip(" \t\r") + "\n" for token in tokens)
        if not result.companions.has(_TOKENIZER):
            # Nothing records it, but an uncased vocabulary has capitals only in tokens such as [CLS] and <S>.
            is_cased = any(re.fullmatch(r"(##)?[A-Z][a-z]*", token.strip()) for token in tokens)
            changes[_TOKENIZER] = {
                "tokenizer_class": "BertTokenizer",
                "do_lower_case": not is_cased,
                "model_max_length": _MEASURED["max_position_embeddings"](model),
            }
    return result.replace(companions=result.companions.changed(changes))


GOOGLE = Architecture(
    "Google's BERT",
    marker=r"bert/encoder/layer_0/attention/self/query/kernel",
    map="google-bert",
    settings_file=_SETTINGS,
    supported={"hidden_act": ("gelu", "relu", "tanh", "linear")},
    config={
        "architectures": lambda model: [_class_name(model)],
        "model_type": "bert",
        **_MEASURED,
        "num_attention_heads": setting("num_attention_heads", required=True),
        "hidden_act": setting("hidden_act", default="gelu"),
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": setting("hidden_dropout_prob"),
        "attention_probs_dropout_prob": setting("attention_probs_dropout_prob"),
        "initializer_range": setting("initializer_range"),
        "num_labels": lambda model: getattr(model.tensors.get("classifier.bias"), "size", None),
    },
    complete=_complete,
    is_checked=True,
)
