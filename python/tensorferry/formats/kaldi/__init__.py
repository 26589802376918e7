"""Kaldi models, in binary and text: nnet1, nnet2, nnet3, final.mdl, and bare matrices and vectors."""

from __future__ import annotations

import re

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.formats import Target
from tensorferry.formats.kaldi import nnet1, nnet3, transitions
from tensorferry.formats.kaldi.reader import Reader
from tensorferry.formats.kaldi.writer import Writer
from tensorferry.networks import kaldi as networks
from tensorferry.networks.kaldi import Description
from tensorferry.templates import check_described, replace_weights

_TEXT_START = re.compile(rb"<(?!(?i:html|head|body))[A-Za-z]\w*>(\s|$)|\[\s*(\]|[-+.\d]|(?i:nan|inf))[^,]*$")


def recognise(source: Source) -> bool:
    return source.head.startswith(b"\0B") or bool(_TEXT_START.match(source.text_head[:200]))


def read(source: Source) -> Checkpoint:
    reader = Reader(source.span, 0 if source.head.startswith(b"\0B") else source.text_start)
    format_name = "kaldi" if reader.stream.binary else "kaldi-text"
    if reader.stream.ahead() == "array":
        tensor = reader.bare_array()
        reader.expect_end()
        return Checkpoint(tensor, format=format_name, warnings=reader.warnings)
    network = _read_model(reader)
    reader.expect_end()
    return Checkpoint(reader.tensors, format=format_name, network=network, warnings=reader.warnings)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    writer = Writer(checkpoint, target, binary=target.format == "kaldi")
    writer.header()
    network = checkpoint.network
    if network and network["kind"] in networks.KINDS:
        check_described(checkpoint)
        _write_model(writer, network)
    elif len(checkpoint) == 1:
        writer.bare_array(*target.only_tensor(checkpoint, "use --to ark"))
    else:
        raise InputError(
            "a Kaldi network needs its layers described, and these are only tensors; pass --like with the "
            "Kaldi model that they belong in, or --to ark to write them as an archive of matrices"
        )
    return writer.finish()


def adopt(weights: Checkpoint, template: Checkpoint) -> Checkpoint:
    """An FSMN's module and recipe use FunASR's or WeKWS's names, not Kaldi's."""
    from tensorferry.networks.fsmn import under_kaldi_names

    return replace_weights(under_kaldi_names(weights, template) or weights, template)


def _read_model(reader: Reader) -> Description:
    model: Description = {}
    if reader.peek_token() == "<TransitionModel>":
        model["transitions"] = transitions.read(reader)
    first, second = reader.peek_tokens(2)
    if first == "<NnetProto>":
        reader.fail("this is a prototype, a recipe for nnet-initialize that holds no weights")
    if first == "<Nnet3>" or (first, second) == ("<Nnet>", "<NumComponents>"):
        return {**nnet3.read(reader, has_suffix=bool(model)), **model}
    if first == "<Nnet>" or (not model and nnet1.component_ahead(reader, None)):
        return {**nnet1.read(reader), **model}
    return {"kind": "kaldi-object", "items": nnet3.read_loose_fields(reader), **model}


def _write_model(writer: Writer, model: Description) -> None:
    if "transitions" in model:
        transitions.write(writer, model["transitions"])
    if model["kind"] == "nnet1":
        nnet1.write(writer, model)
    elif model["kind"] == "kaldi-object":
        writer.items(model["items"])
        writer.newline()
    else:
        nnet3.write(writer, model)
