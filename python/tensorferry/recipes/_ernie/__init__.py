"""ERNIE from any of Paddle's three generations to a Hugging Face folder, and back to PaddleNLP."""

from __future__ import annotations

import json
import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import tensorferry as tf
from tensorferry.errors import UsageError, about, check_choice
from tensorferry.files.source import PathLike
from tensorferry.recipes._ernie import conversions, vocabulary
from tensorferry.recipes._ernie.model_files import ModelFiles
from tensorferry.recipes._ernie.weights import HEADS
from tensorferry.selection import filter_names

# The original script's defaults.
_PARAMS = "./ERNIE_1.0_max-len-512/params"
_CONFIG = "./ERNIE_1.0_max-len-512/ernie_config.json"
_OUTPUT_DIR = "./ERNIE-converted"

FORMATS = ("safetensors", "torch")
MODEL_TYPES = ("bert", "ernie")


def ernie(
    source: PathLike | None = None,
    target: PathLike | None = None,
    *,
    config: PathLike | None = None,
    vocab: PathLike | None = None,
    to: str | None = None,
    head: str | None = None,
    model_type: str | None = None,
    layer_norm_eps: float | None = None,
    exclude: str | Sequence[str] = (),
    reverse: bool = False,
    init_pretraining_params: PathLike | None = None,
    ernie_config_path: PathLike | None = None,
    output_dir: PathLike | None = None,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> tf.Report:
    """Write the folder `target`: weights, config and vocabulary. The options are those of `tensorferry ernie`."""
    check_choice("--to", to, FORMATS, optional=True)
    check_choice("--head", head, HEADS, optional=True)
    check_choice("--model-type", model_type, MODEL_TYPES, optional=True)
    if layer_norm_eps is not None and not (type(layer_norm_eps) in (int, float) and 0 < layer_norm_eps < 1):
        raise UsageError(f"--layer-norm-eps must be a number between 0 and 1, not {layer_norm_eps!r}")
    if reverse and (to or model_type or layer_norm_eps or source is None):
        raise UsageError("--reverse needs SRC and DST, and takes no --to, --model-type or --layer-norm-eps")
    config = _either(config, ernie_config_path, "--config and --ernie_config_path")
    target = _either(target, output_dir, "DST and --output_dir")
    if source is None:
        to, target = to or "torch", target or _OUTPUT_DIR
        config = config or (_CONFIG if os.path.exists(_CONFIG) else None)
    source = _either(source, init_pretraining_params, "SRC and --init_pretraining_params") or _PARAMS
    if not target or target == "-":
        raise UsageError("name the folder to write: tensorferry ernie SRC DST")
    folder = os.path.join(target, "")

    with tf.Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        files = ModelFiles(source, config, vocab)
        stored = filter_names(files.weights, (), exclude) if exclude else files.weights
        with about(files.location):
            if reverse:
                model, settings = conversions.to_paddlenlp(stored, files, head)
                output.save(model, folder + "model_state.pdparams", to="paddle")
            else:
                model, settings = conversions.to_transformers(stored, files, head, model_type, layer_norm_eps)
                output.save(model.replace(tree=OrderedDict(model)) if to == "torch" else model, folder, to=to)
        output.write(_json(settings), folder + "config.json")
        if files.vocabulary is None:
            output.report.warn("no vocab.txt was found, so no tokenizer is written; pass one with --vocab")
        else:
            tokens = vocabulary.read(files.vocabulary, settings["vocab_size"], output.report.warn)
            output.write("".join(token + "\n" for token in tokens), folder + "vocab.txt")
            output.write(
                _json(_tokenizer_settings(files, settings, reverse)), folder + "tokenizer_config.json"
            )
        if files.has_sentence_pieces:
            output.report.warn("this model tokenizes with SentencePiece, which vocab.txt cannot express")
        if to == "torch" and os.path.exists(folder + "model.safetensors"):
            output.report.warn(
                f"transformers will load the older {folder}model.safetensors; remove that file"
            )
        output.protect(stored, *files.locations)
    return output.report


def _either(new: PathLike | None, old: PathLike | None, both: str) -> PathLike | None:
    if new is not None and old is not None:
        raise UsageError(f"{both} mean the same; give only one")
    return old if new is None else new


def _tokenizer_settings(files: ModelFiles, settings: dict[str, Any], reverse: bool) -> dict[str, Any]:
    return {
        "tokenizer_class": "ErnieTokenizer" if reverse else "BertTokenizer",
        "do_lower_case": files.lower_cases,
        "model_max_length": settings["max_position_embeddings"],
    }


def _json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, indent=4) + "\n"
