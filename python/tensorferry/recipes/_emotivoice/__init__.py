"""Preparing an EmotiVoice fine-tuning experiment: label files, config and checkpoints."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tensorferry.api import reading
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, about, check_choice, near_miss
from tensorferry.files.source import PathLike
from tensorferry.recipes._emotivoice import checkpoints, speakers, template

if TYPE_CHECKING:
    from tensorferry.runtime import Progress

INITS = ("random", "mean")
OPTIMIZER_MODES = ("copy", "grow", "strip")

_LABELS = ("emotion", "energy", "pitch", "speed", "tokenlist")
_LABEL_FOLDER = "data/youdao/text"
_RELEASE_FOLDER = "outputs/prompt_tts_open_source_joint/ckpt"
_TEMPLATE = "config/template.py"


def emotivoice(
    data_dir: PathLike,
    exp_dir: PathLike,
    *,
    root: PathLike | None = None,
    base_speakers: PathLike | None = None,
    generator: PathLike | None = None,
    discriminator: PathLike | None = None,
    init: str = "random",
    init_speaker: str | None = None,
    seed: int = 0,
    optimizer: str = "copy",
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Prepare an EmotiVoice fine-tuning experiment, in which each new speaker has a row of the embedding.

    Args:
        data_dir: The folder that holds train/datalist.jsonl.
        exp_dir: The folder that gets info/, config/ and ckpt/.
        root: The EmotiVoice checkout, where all relative paths start; by default the working directory.
        base_speakers: The list of speakers that the generator has now; by default the released one.
        generator: The g_XXXXXXXX file to start from.
        discriminator: The do_XXXXXXXX file to start from.
        init: How new rows start: "random", or the "mean" of the existing ones.
        init_speaker: Start new rows as copies of this speaker's instead.
        seed: Varies the random rows.
        optimizer: Whether to "copy" the optimizer's state, "grow" it for resuming, or "strip" it.
        force: Replace targets that exist.
        dry_run: Check and report everything, and write nothing.
        threads: How many threads to use; by default all cores, up to 8.
        progress: Called with the bytes written so far and their total.
    """
    check_choice("--init", init, INITS)
    check_choice("--optimizer", optimizer, OPTIMIZER_MODES)
    if init_speaker is not None and init != "random":
        raise UsageError("--init and --init-speaker both say how new rows start; pass one of them")
    if not (os.fspath(data_dir) and os.fspath(exp_dir)):
        raise UsageError("--data_dir and --exp_dir cannot be empty")

    def locate(*parts: PathLike) -> str:
        return os.path.join(root or "", *parts)

    if not os.path.isfile(locate(_TEMPLATE)):
        raise InputError(
            f"{locate(_TEMPLATE)} is missing; run this in an EmotiVoice checkout, or name one with --root"
        )
    base_list = locate(base_speakers or f"{_LABEL_FOLDER}/speaker2")
    generator = locate(generator or f"{_RELEASE_FOLDER}/g_00140000")
    discriminator = locate(discriminator or f"{_RELEASE_FOLDER}/do_00140000")
    train, valid = (locate(data_dir, part, "datalist.jsonl") for part in ("train", "valid"))
    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress) as output:
        output.protect(base_list, generator, discriminator, train, valid, locate(_TEMPLATE))
        warn = output.report.warn
        base = speakers.read_base(base_list)
        added = speakers.find_new(base, train, valid, warn)
        if added:
            output.report.notes.append(
                f"new speakers: {speakers.with_ids(added, speakers.ids(base + added))}"
            )
        for label in _LABELS:
            output.copy(locate(_LABEL_FOLDER, label), locate(exp_dir, "info", label))
        output.write("".join(f"{name}\n" for name in (*base, *added)), locate(exp_dir, "info", "speaker"))
        config = template.fill(locate(_TEMPLATE), root or ".", data_dir, exp_dir, warn)
        output.write(config, locate(exp_dir, "config", "config.py"))

        model = reading.open(generator)
        with about(generator):
            embedding = checkpoints.find_embedding(model, len(base), base_list)
        if init_speaker is not None:
            rows = checkpoints.copied_rows(embedding, _row_of(str(init_speaker), base, base_list), len(added))
        elif init == "mean":
            rows = checkpoints.mean_rows(embedding, len(added))
        else:
            rows = checkpoints.random_rows(embedding, added, seed)
        grown = checkpoints.with_rows(model, {checkpoints.EMBEDDING: rows})
        output.save(grown, locate(exp_dir, "ckpt", "pretrained_generator"), to="torch")
        _save_discriminator(
            output,
            discriminator,
            locate(exp_dir, "ckpt", "pretrained_discriminator"),
            optimizer,
            model,
            len(added),
        )
    return output.report


def _row_of(name: str, base: list[str], base_list: str) -> int:
    rows = speakers.ids(base)
    if name not in rows:
        raise UsageError(f"--init-speaker {name!r} is not in {base_list}{near_miss(name, rows)}")
    return rows[name]


def _save_discriminator(
    output: Output, source: str, target: str, optimizer: str, generator: Checkpoint, added: int
) -> None:
    state = reading.open(source)
    with about(source):
        if not isinstance(state.tree, dict) or "discriminator" not in state.tree:
            raise InputError("it has no 'discriminator' entry; --discriminator takes a do_XXXXXXXX file")
        if optimizer == "copy":
            output.copy(source, target)
        elif optimizer == "strip":
            output.save(checkpoints.without_optimizers(state), target, to="torch")
        else:
            output.save(checkpoints.with_grown_moments(state, generator, added), target, to="torch")
