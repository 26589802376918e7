"""ERNIE from any of Paddle's three generations to a Hugging Face folder, and back to PaddleNLP."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Sequence

from tensorferry.api import reading
from tensorferry.api.companions import save_model
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint.companions import CONFIG
from tensorferry.checkpoint.selection import filter_names
from tensorferry.errors import TargetExistsError, UsageError, about, check_choice
from tensorferry.files.source import PathLike
from tensorferry.recipes._ernie import conversions
from tensorferry.recipes._ernie.model_files import ModelFiles
from tensorferry.recipes._ernie.weights import HEADS

# The original script's defaults.
_PARAMS = "./ERNIE_1.0_max-len-512/params"
_CONFIG = "./ERNIE_1.0_max-len-512/ernie_config.json"
_OUTPUT_DIR = "./ERNIE-converted"
_VOCABULARY = "./ERNIE/config/vocab.txt"  # in the clone that it made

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
) -> Report:
    """Convert ERNIE to a folder that transformers loads, with its weights, config and vocabulary.

    Args:
        source: A folder, archive or weight file from fluid, ERNIE's dygraph code or PaddleNLP.
            Without it, the original script's defaults apply.
        target: The folder to write.
        config: The model's config, if it is not with the weights.
        vocab: Its vocabulary, if that is not with the weights.
        to: The weights' format: "safetensors", or "torch", which is the default without `source`.
        head: Keep only what this head's class loads, such as "masked-lm". By default all is kept.
        model_type: Which of transformers' classes to write for, "bert" or "ernie".
        layer_norm_eps: The epsilon to declare, instead of the one in the source's code.
        exclude: Globs of tensors to leave out.
        reverse: Convert a Hugging Face folder to a PaddleNLP folder instead.
        init_pretraining_params: The original script's name for `source`.
        ernie_config_path: Its name for `config`.
        output_dir: Its name for `target`.
        force: Replace targets that exist.
        dry_run: Check and report everything, and write nothing.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes written so far and their total.
    """
    check_choice("--to", to, FORMATS, optional=True)
    check_choice("--head", head, HEADS, optional=True)
    check_choice("--model-type", model_type, MODEL_TYPES, optional=True)
    if layer_norm_eps is not None and not (type(layer_norm_eps) in (int, float) and 0 < layer_norm_eps < 1):
        raise UsageError(f"--layer-norm-eps must be a number between 0 and 1, not {layer_norm_eps!r}")
    if reverse and (to or model_type or layer_norm_eps or source is None):
        raise UsageError("--reverse needs SRC and DST, and takes no --to, --model-type or --layer-norm-eps")
    has_old_flags = source is None or ernie_config_path is not None or output_dir is not None
    config = _new_or_old(config, ernie_config_path, "--config and --ernie_config_path")
    target = _new_or_old(target, output_dir, "DST and --output_dir")
    if source is None:
        to, target = to or "torch", target or _OUTPUT_DIR
        config = config or (_CONFIG if os.path.exists(_CONFIG) else None)
    source = _new_or_old(source, init_pretraining_params, "SRC and --init_pretraining_params") or _PARAMS
    if not target or target == "-":
        raise UsageError("name the folder to write: tensorferry ernie SRC DST")
    folder = os.path.join(target, "")

    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        weights = reading.open(source)
        files = ModelFiles(weights.companions, config, vocab)
        if files.vocabulary is None and has_old_flags and os.path.isfile(_VOCABULARY):
            files.use_vocabulary(_VOCABULARY)
            output.report.warn(
                f"the model has no vocab.txt, so {_VOCABULARY} was used; --vocab names another"
            )
        stored = filter_names(weights, (), exclude) if exclude else weights
        with about(os.fspath(source)):
            if reverse:
                model, settings = conversions.to_paddlenlp(stored, files, head)
            else:
                model, settings = conversions.to_transformers(stored, files, head, model_type, layer_norm_eps)
        model = files.accompany(model, settings, "ErnieTokenizer" if reverse else "BertTokenizer")
        output.protect(stored, *files.locations)
        # A config that is there already would be Paddle's, and is of no use to keep.
        if not force and output.exists(folder + CONFIG):
            raise TargetExistsError(folder + CONFIG)
        if reverse:
            save_model(output, model, folder + "model_state.pdparams", to="paddle", companions=True)
        else:
            model = model.replace(tree=OrderedDict(model)) if to == "torch" else model
            save_model(output, model, folder, to=to, companions=True)
    return output.report


def _new_or_old(new: PathLike | None, old: PathLike | None, both: str) -> PathLike | None:
    if new is not None and old is not None:
        raise UsageError(f"{both} mean the same; give only one")
    return old if new is None else new
