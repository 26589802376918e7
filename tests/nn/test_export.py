"""PyTorch's tracer, exporters and compiler keep the length open, or refuse."""

import io

import pytest
import torch

import tensorferry as tf
from support.graphs import random_graph
from support.models import MDL
from support.nnet3 import write_model
from support.speech import NETWORKS, RECURRENT, assert_same, in_onnxruntime, inputs_for, module_of

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*stride 1 was assumed"),
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
]

FEED_FORWARD = [(name, 1) for name in NETWORKS if name not in RECURRENT]
SUBSAMPLED = [(f"kaldi/{name}", 3) for name in ("nnet3_tdnnf.mdl", "nnet3_zoo.raw", "nnet1_transform.nnet")]


def open_axes(inputs, batch, frames):
    return ({0: batch, 1: frames}, {0: batch})[: len(inputs)]


def trace(module, inputs):
    return torch.jit.trace(module, inputs, check_trace=False)


def onnx_by_tracing(module, inputs):
    file, names = io.BytesIO(), ["feats", "ivector"][: len(inputs)]
    axes = dict(zip(names, open_axes(inputs, "batch", "T"), strict=True))
    torch.onnx.export(module, inputs, file, dynamo=False, input_names=names, dynamic_axes=axes)
    return in_onnxruntime(file.getvalue())


def export(module, inputs, strict=False):
    axes = open_axes(inputs, torch.export.Dim("batch"), torch.export.Dim("T"))
    return torch.export.export(module, inputs, dynamic_shapes=axes, strict=strict).module()


def export_strictly(module, inputs):
    return export(module, inputs, strict=True)


def onnx_by_export(module, inputs):
    program = torch.onnx.export(module, inputs, dynamic_shapes=open_axes(inputs, "batch", "T"), verbose=False)
    return in_onnxruntime(program.model_proto.SerializeToString())


def compile_whole(module, inputs):
    torch.compiler.reset()
    return torch.compile(module, backend="eager", fullgraph=True)


def check(tool, module, shapes=((3, 101), (2, 17), (1, 2))):
    recorded = tool(module, inputs_for(module, 2, 30))
    for batch, frames in shapes:
        inputs = inputs_for(module, batch, frames)
        if getattr(module, "whole_utterance", False) and frames < 15:
            with pytest.raises(Exception, match=r"(?i)index|indices"):
                recorded(*inputs)
        else:
            assert_same(recorded(*inputs), module(*inputs))


@pytest.mark.parametrize(("name", "subsampling"), FEED_FORWARD + SUBSAMPLED)
def test_tracing(name, subsampling):
    check(trace, module_of(name, **({"frame_subsampling": subsampling} if subsampling > 1 else {})))


@pytest.mark.parametrize(
    ("tool", "name", "subsampling"),
    [
        (onnx_by_tracing, "kaldi/nnet3_xvector.raw", 1),
        (export, "kaldi/nnet3_xvector.raw", 1),
        (export, "kaldi/nnet1_transform.nnet", 3),
        (export, "fsmn/wekws/model.pt", 1),
    ],
)
def test_tools(tool, name, subsampling):
    check(tool, module_of(name, **({"frame_subsampling": subsampling} if subsampling > 1 else {})))


@pytest.mark.parametrize("tool", [onnx_by_tracing, export, export_strictly, onnx_by_export, compile_whole])
def test_every_tool_with_subsampling(tool, tmp_path):
    (tmp_path / "final.mdl").write_text(MDL)
    check(tool, tf.to_module(tmp_path / "final.mdl", frame_subsampling=3).requires_grad_(False))


def test_blocks_of_a_frame_with_subsampling(tmp_path):
    config = """input-node name=input dim=4
        component-node name=blocks component=blocks input=input
        output-node name=output input=Append(Offset(blocks, -1), Offset(blocks, 3))"""
    fields = "<LearningRate> 0.1 <NumRepeats> 2 <LinearParams> [\n 1 -2\n 3 0.5 ]\n <BiasParams> [ 0.1 2 ]\n"
    path = write_model(tmp_path, config, blocks=("RepeatedAffine", fields))
    check(export, tf.to_module(path, frame_subsampling=3).requires_grad_(False))


@pytest.mark.slow
@pytest.mark.parametrize("tool", [onnx_by_tracing, export, onnx_by_export, compile_whole])
@pytest.mark.parametrize(("name", "subsampling"), FEED_FORWARD + SUBSAMPLED)
def test_every_tool_on_every_sample(tool, name, subsampling):
    test_tools(tool, name, subsampling)


@pytest.mark.parametrize("seed", range(12))
def test_tracing_random_graphs(seed, tmp_path):
    path = random_graph(tmp_path, seed, recurrent=False)
    check(trace, tf.to_module(path, frame_subsampling=1 + seed % 3).requires_grad_(False), [(3, 41), (1, 14)])


def test_lengths_stay_open_too():
    module = module_of("kaldi/public_tflite_stats_windowed.raw", frame_subsampling=2)
    example = {"feats": inputs_for(module, 2, 30)[0], "lengths": torch.tensor([30, 9])}
    batch, frames = torch.export.Dim("batch"), torch.export.Dim("T")
    axes = {"feats": {0: batch, 1: frames}, "lengths": {0: batch}}
    exported = torch.export.export(module, (), example, dynamic_shapes=axes).module()
    other = {"feats": inputs_for(module, 3, 12)[0], "lengths": torch.tensor([5, 12, 1])}
    assert_same(exported(**other), module(**other))


@pytest.mark.parametrize("tool", [trace, onnx_by_tracing, export])
@pytest.mark.parametrize("name", ["nnet1_rnn.nnet", "public_tract_lstm.raw"])
def test_a_recurrence_is_never_unrolled_for_one_length(tool, name):
    module = module_of(f"kaldi/{name}")
    with pytest.raises(tf.UsageError, match="would hold for one length only; `tensorferry onnx`"):
        tool(module, inputs_for(module, 2, 5))


def test_a_recurrence_exports_for_a_declared_length_and_compiles_for_any():
    module = module_of("kaldi/nnet1_rnn.nnet")
    inputs = inputs_for(module, 2, 5)
    exported = torch.export.export(module, inputs).module()
    assert_same(exported(*inputs), module(*inputs))
    with pytest.raises(Exception, match=r"Guard failed|Expected input"):
        exported(*inputs_for(module, 2, 6))
    check(lambda module, inputs: torch.compile(module, backend="eager"), module, [(2, 9), (2, 4)])
