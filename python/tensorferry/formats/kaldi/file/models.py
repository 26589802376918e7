"""Reading and writing a whole Kaldi file: a network, a final.mdl, another object, or a bare array."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.formats.kaldi.file import nnet1, nnet3, transitions
from tensorferry.formats.kaldi.file.reader import StreamReader
from tensorferry.formats.kaldi.file.writer import StreamWriter
from tensorferry.formats.kaldi.network import stored
from tensorferry.formats.kaldi.network.records import Array, Model, Nnet1, OtherObject
from tensorferry.plugin import Target, Writer


def read(source: Source) -> Checkpoint:
    reader = StreamReader(source.span, 0 if source.head.startswith(b"\0B") else source.text_start)
    format_name = "kaldi" if reader.stream.binary else "kaldi-text"
    if reader.stream.ahead() == "array":
        tensor, is_packed = reader.bare_array()
        if not is_packed:
            reader.expect_end()
            return Checkpoint(tensor, format=format_name, warnings=reader.warnings)
        reader.tensors["data"] = tensor
        model = Model(OtherObject([Array("data", tensor.shape, tensor.dtype, is_packed)]))
    else:
        model = _read_model(reader)
    reader.expect_end()
    network = stored.describe(model)
    return Checkpoint(reader.tensors, format=format_name, network=network, warnings=reader.warnings)


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    writer = StreamWriter(checkpoint, target, binary=target.format == "kaldi")
    writer.header()
    if model := stored.model_of(checkpoint):
        _write_model(writer, model)
    elif len(checkpoint) == 1:
        writer.bare_array(*target.only_tensor(checkpoint, "use --to ark"))
    else:
        raise InputError(
            "a Kaldi network needs its layers described, and these are only tensors; pass --like with the "
            "Kaldi model that they belong in, or --to ark to write them as an archive of matrices"
        )
    return writer.finish()


def _read_model(reader: StreamReader) -> Model:
    hmms = transitions.read(reader) if reader.peek_token() == "<TransitionModel>" else None
    first, second = reader.peek_tokens(2)
    if first == "<NnetProto>":
        reader.fail("this is a prototype, a recipe for nnet-initialize that holds no weights")
    if first == "<Nnet3>" or (first, second) == ("<Nnet>", "<NumComponents>"):
        network = nnet3.read(reader)
        return Model(network, hmms, nnet3.read_suffix(reader, network) if hmms else None)
    if first == "<Nnet>" or (not hmms and nnet1.component_ahead(reader, None)):
        return Model(nnet1.read(reader), hmms)
    return Model(OtherObject(nnet3.read_loose_fields(reader)), hmms)


def _write_model(writer: StreamWriter, model: Model) -> None:
    if model.transitions:
        transitions.write(writer, model.transitions)
    if isinstance(model.body, Nnet1):
        nnet1.write(writer, model.body)
    elif isinstance(model.body, OtherObject):
        writer.items(model.body.items)
        writer.newline()
    else:
        nnet3.write(writer, model.body, model.suffix)


WRITER = Writer(write)
