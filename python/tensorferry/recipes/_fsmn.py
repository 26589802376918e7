"""FunASR's and WeKWS's FSMN models: PyTorch <-> Kaldi text."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from tensorferry.api import reading
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.errors import InputError, UsageError, about, check_choice, listing
from tensorferry.files.source import PathLike, Source
from tensorferry.formats import registry
from tensorferry.formats.fsmn.network import config as configs
from tensorferry.formats.fsmn.network import loading, nnet1, state_dict
from tensorferry.formats.fsmn.network.model import CTC_LAYERS, MEAN, Fsmn
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import Model
from tensorferry.tensors.tensor import Tensor

if TYPE_CHECKING:
    from tensorferry.runtime import Progress

_DIRECTIONS = ("kaldi", "pytorch")
_NAMES = ("funasr", "wekws")
_TEXTS = ("convert.kaldi.txt", "convert.kaldi2.txt")
_ORIGINAL_TEXTS = ("origin.kaldi.txt", "origin.kaldi2.txt")
_ORIGINAL_CHECKPOINT = "origin.torch.pt"


class _Job(NamedTuple):
    """The files of one conversion. Under FunASR's flags there is a `folder`, which also gets copies of the model."""

    source: str
    target: str
    second: str | None
    cmvn: str | None
    folder: str | None
    second_name: str | None

    def texts(self) -> list[str]:
        """Where the original's flags put each head's text."""
        return [os.path.join(self.folder or "", name) for name in (_TEXTS[0], self.second_name or _TEXTS[1])]

    def reads(self, path: str) -> bool:
        """Whether a copy would land on an input, as when a model goes there and back in one folder."""
        inputs = (self.source, self.second, self.cmvn or self.source + loading.NORMALISATION_SUFFIX)
        return os.path.realpath(path) in [os.path.realpath(other) for other in inputs if other]


def fsmn(
    source: PathLike | None = None,
    target: PathLike | None = None,
    *,
    second: PathLike | None = None,
    config: PathLike | None = None,
    cmvn: PathLike | None = None,
    names: str | None = None,
    network_file: PathLike | None = None,
    model_dir: PathLike | None = None,
    model_name: str | None = None,
    model_name2: str | None = None,
    convert_to: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Convert an FSMN between PyTorch and Kaldi text, in the direction that the source implies.

    Give either `source` and `target`, or FunASR's `network_file`, `model_dir`, `model_name` and `convert_to`.

    Args:
        source: A state dict, or the Kaldi text of the first head.
        target: The Kaldi text or state dict to write.
        second: The second head's Kaldi text, read or written.
        config: FunASR's or WeKWS's YAML, which has the strides.
        cmvn: The feature normalisation, read or written; by default the text's name with .mvn added.
        names: Whose names the state dict gets, "funasr" or "wekws".
        network_file: The source.
        model_dir: The folder for the result, and for the copies that FunASR's script makes.
        model_name: The result's name in that folder.
        model_name2: The name of the second head's text in that folder.
        convert_to: The direction, "kaldi" or "pytorch".
        force: Replace targets that exist.
        dry_run: Check and report everything, and write nothing.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes written so far and their total.
    """
    check_choice("--convert_to", convert_to, _DIRECTIONS, optional=True)
    check_choice("--names", names, _NAMES, optional=True)
    if source is None and target is None and network_file and model_dir and model_name and convert_to:
        source, target = network_file, os.path.join(model_dir, model_name)
    elif source is None or target is None or network_file or model_dir or model_name or model_name2:
        raise UsageError(
            "pass either SRC and DST, or all of --network_file, --model_dir, --model_name and --convert_to"
        )
    job = _Job(
        os.fspath(source),
        os.fspath(target),
        _as_string(second),
        _as_string(cmvn),
        _as_string(model_dir),
        model_name2,
    )
    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        checkpoint = _open(output, job.source)
        is_kaldi = loading.is_kaldi(checkpoint)
        if convert_to == ("kaldi" if is_kaldi else "pytorch"):
            raise InputError(
                f"{job.source}: --convert_to is {convert_to}, but it is a {checkpoint.format} file"
            )
        output.protect(*([] if config is None else [config]))
        settings = None if config is None else configs.read(Source.open(config))
        if is_kaldi:
            _to_pytorch(output, checkpoint, job, settings, names)
        elif names:
            raise UsageError("--names is for the way to PyTorch; a state dict's own names are recognised")
        else:
            _to_kaldi(output, checkpoint, job, settings)
    return output.report


def _as_string(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _open(output: Output, path: str) -> Checkpoint:
    checkpoint = reading.open(path)
    output.protect(checkpoint)
    return checkpoint


def _to_kaldi(output: Output, checkpoint: Checkpoint, job: _Job, config: configs.Config | None) -> None:
    by_name = registry.for_name(job.target)
    if job.folder is None and by_name and not by_name.name.startswith("kaldi"):
        raise UsageError(
            f"{job.source} becomes Kaldi text, but {job.target} is named like a {by_name.name} file"
        )
    with about(job.source):
        model = loading.with_config(state_dict.read(checkpoint), config, checkpoint.warn)
    targets = [job.target]
    if model.sizes.output_dim2:
        if job.second is None and job.folder is None:
            raise UsageError(f"{job.source} has two heads; name the second one's file with --second")
        targets.append(job.second or job.texts()[1])
    elif job.second:
        raise UsageError(f"{job.source} has one head, so there is nothing for --second")
    if job.cmvn and MEAN not in model.tensors:
        raise UsageError(f"{job.source} has no global_cmvn, so there is nothing for --cmvn")
    if ctc := [source for name, source in model.sources.items() if name.startswith(CTC_LAYERS)]:
        checkpoint.warn(f"the text gives the encoder's output, without the layer after it: {listing(ctc)}")
    _save_texts(output, checkpoint, model, targets, job)
    if job.folder is not None:
        _copy_original(output, job, job.source, os.path.join(job.folder, _ORIGINAL_CHECKPOINT))


def _copy_original(output: Output, job: _Job, source: str, target: str) -> None:
    if not job.reads(target):
        output.copy(source, target)


def _save_texts(output: Output, source: Checkpoint, model: Fsmn, targets: list[str], job: _Job) -> None:
    files = [(target, nnet1.write(model, head)) for head, target in enumerate(targets)]
    is_written_back = loading.is_kaldi(source)
    if MEAN in model.tensors:
        beside = targets[0] + loading.NORMALISATION_SUFFIX
        if targets[0] == "-" and not job.cmvn:
            raise UsageError("the feature normalisation needs a file of its own; name one with --cmvn")
        files.append((beside if is_written_back else job.cmvn or beside, nnet1.write_normalisation(model)))
    if job.second_name and len(targets) == 1:
        source.warn("the model has one head, so --model_name2 was not used")
    reasons = dict.fromkeys(source, "not part of the model")
    reasons |= dict.fromkeys(model.sources.values(), "Kaldi's text holds the encoder alone")
    for target, (names, tensors, network) in files:
        if is_written_back and job.reads(target):
            continue
        description = stored.describe(Model(network))
        parts = {key: _part(model, names[key], tensor) for key, tensor in tensors.items()}
        output.save(derive(source, parts, dropped=reasons, network=description), target, to="kaldi-text")


def _part(model: Fsmn, name: str, tensor: Tensor) -> Part:
    return Part(tensor, (model.sources[name],)).then(tensor, nnet1.operations(name))


def _to_pytorch(
    output: Output, checkpoint: Checkpoint, job: _Job, config: configs.Config | None, names: str | None
) -> None:
    by_name = registry.for_name(job.target)
    to = "safetensors" if by_name and by_name.name == "safetensors" else "torch"
    if job.folder is None and by_name and by_name.name != to:
        raise UsageError(
            f"{job.source} becomes a state dict, but {job.target} is named like a {by_name.name} file"
        )
    model = _read_texts(output, checkpoint, job, config)
    with about(job.source):
        model = loading.with_config(loading.with_naming(model, config, names), config, checkpoint.warn)
    if config and config.has_ctc_layer:
        checkpoint.warn(
            f"{config.location} asks for a ctc_lo layer (extra_linear), which Kaldi's text does not hold"
        )
    naming = state_dict.Naming.usual(model.is_wekws)
    parts = {naming.stored(name): _part(model, name, tensor) for name, tensor in model.tensors.items()}
    tree = parts if model.is_wekws or to != "torch" else {"state_dict": parts}
    result = derive(checkpoint, tree, network=state_dict.describe(model))
    output.save(result, job.target, to=to)
    if job.folder is not None:
        inputs = [job.source, *([job.second] if job.second else [])]
        _save_texts(output, checkpoint, model, job.texts()[: len(inputs)], job)
        for path, name in zip(inputs, _ORIGINAL_TEXTS, strict=False):
            _copy_original(output, job, path, os.path.join(job.folder, name))
    written = os.path.splitext(job.target)[0] + ".yaml"
    is_given = config and (
        job.folder is not None or os.path.realpath(config.location) == os.path.realpath(written)
    )
    if not is_given and job.target != "-":
        output.write(configs.text(model), written)


def _read_texts(output: Output, first: Checkpoint, job: _Job, config: configs.Config | None) -> Fsmn:
    with about(job.source):
        model = nnet1.read(first)
    if job.second:
        with about(job.second):
            second = _open(output, job.second)
            model = nnet1.with_second_head(model, nnet1.read(second))
        first.warnings += second.warnings
    elif config and "output_dim2" in config.numbers:
        raise InputError(
            f"{config.location} has output_dim2, so there are two heads; pass the other text as --second"
        )
    beside = job.source + loading.NORMALISATION_SUFFIX
    if cmvn := job.cmvn or (beside if os.path.isfile(beside) else None):
        with about(cmvn):
            model = nnet1.with_normalisation(model, _open(output, cmvn))
    return model
