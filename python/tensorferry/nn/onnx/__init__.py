"""Networks as ONNX models, which are checked in onnxruntime before they are published.

`speech` and `general` describe a model's `interface`, `recording` exports it, `scan` turns its recurrences into
loops, and `checking` runs it. Only those modules import PyTorch.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec

from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.errors import UsageError, about, listing
from tensorferry.files.names import split_compression
from tensorferry.files.source import PathLike
from tensorferry.nn import families
from tensorferry.runtime import Progress


def onnx(
    source: PathLike,
    target: PathLike,
    *,
    output: str | int | Sequence[str | int] | None = None,
    frame_subsampling: int = 1,
    priors: bool = False,
    chunk: int | None = None,
    lengths: bool = False,
    input_shape: str | Sequence[str] | None = None,
    select: str | None = None,
    config: PathLike | None = None,
    activation: str | None = None,
    cfg: PathLike | None = None,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Export a network that `to_module` runs to ONNX, for any batch size and length.

    Args:
        source: A Kaldi, FSMN, PDNN or Torch7 network, or a file that was converted from one.
        target: The ONNX file.
        output: Kaldi: the node to compute, or several.
        frame_subsampling: Kaldi: give only every n-th frame.
        priors: Kaldi: subtract the model's log priors, as its decoders do.
        chunk: Export one step of a stream, which takes this many frames and has state in and out.
        lengths: Add the input `lengths`, for padded batches.
        input_shape: Torch7: the shape of one example, such as "3,224,224", or a list for several inputs.
        select: Torch7: the dotted path of the network in the file.
        config: FSMN: the YAML file with its strides.
        activation: PDNN: the activation of the hidden layers.
        cfg: PDNN: its .cfg file.
        force: Replace the target if it exists.
        dry_run: Export and check, but write nothing.
        threads: How many threads to use.
        progress: Called with the bytes written and the total.
    """
    if chunk is not None and (not isinstance(chunk, int) or chunk < 1):
        raise UsageError(f"chunk must be a positive number of frames, not {chunk!r}")
    if chunk and lengths:
        raise UsageError(
            "--lengths is for whole utterances; a step of --chunk frames has its own input `length`"
        )
    if ending := split_compression(os.fspath(target))[1]:
        raise UsageError(f"ONNX runtimes read no compressed model; leave out {ending}")
    _require_extra()
    from tensorferry.nn.onnx import checking, general, speech

    given = {"output": output, "select": select, "config": config, "activation": activation, "cfg": cfg}
    given |= {
        "frame_subsampling": None if frame_subsampling == 1 else frame_subsampling,
        "priors": priors or None,
    }
    options = {name: value for name, value in given.items() if value is not None}
    protected = [path for path in (config, cfg) if path is not None]
    with Output(force=force, dry_run=dry_run, threads=threads, progress=progress, protect=protected) as files:
        module, checkpoint, family = families.build(source, options)
        files.protect(checkpoint)
        misplaced = (
            {"chunk": chunk, "lengths": lengths} if family == "torch7" else {"input_shape": input_shape}
        )
        if names := [name for name, value in misplaced.items() if value]:
            raise UsageError(f"a {family} network has no option {listing(names)}")
        if family != "kaldi":  # Kaldi's modules compute in the dtype of their input.
            if any(weight.element_size() > 4 for weight in module.parameters()):
                checkpoint.warn("its float64 weights become float32, which is what ONNX runtimes support")
            module.float()
        with about(os.fspath(source)):
            if family == "torch7":
                model = general.export(module, input_shape, threads, checkpoint.warn)
            else:
                model = checking.checked_model(speech.interface(module, chunk, lengths), threads)
        files.write(model.SerializeToString(), target)
        files.report.source_format, files.report.target_format = checkpoint.format, "onnx"
        files.report.tensors += checking.account(module, model)
        for message in checkpoint.warnings:
            files.report.warn(message)
    return files.report


def _require_extra() -> None:
    if missing := [name for name in ("torch", "onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise UsageError(f"exporting to ONNX needs {', '.join(missing)}: install the [onnx] extra")
