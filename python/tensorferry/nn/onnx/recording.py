"""Recording a function as an ONNX model, with one of PyTorch's two exporters."""

from __future__ import annotations

import io
import logging
import threading
import warnings
from collections.abc import Mapping
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

from tensorferry import _core
from tensorferry.nn.onnx import scan
from tensorferry.nn.onnx.interface import ExportError, Inputs, Interface, Shape

_OPSET = 18
_exporting = threading.Lock()  # The exporters keep their settings in globals.


def record(interface: Interface) -> onnx.ModelProto:
    """The model, with the interface's names and shapes. Its weights keep their names and their bits."""
    with _exporting, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They say that the model may be wrong, which the checks find out.
        try:
            model = interface.exporter(interface)
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ExportError(f"PyTorch cannot export it: {cause[:300]}") from error
    _name_weights(model.graph)
    scan.close_loops(model)
    del model.graph.value_info[:]
    _declare(model.graph.input, interface.inputs, interface.example)
    _declare(model.graph.output, interface.outputs, {})
    model.producer_name, model.producer_version = "tensorferry", _core.version
    onnx.helper.set_model_props(model, {key: str(value) for key, value in interface.metadata.items()})
    return model


def by_tracing(interface: Interface) -> onnx.ModelProto:
    """It is many times faster than `by_torch_export`, and lets `scan` make loops."""
    file = io.BytesIO()
    # On a failure it prints its whole graph on standard output, and no setting stops that.
    with mock.patch("torch._C._jit_onnx_log"):
        torch.onnx.export(
            *_arguments(interface),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=list(interface.inputs),
            output_names=list(interface.outputs),
            dynamic_axes={
                name: _free_axes(shape) for name, shape in {**interface.inputs, **interface.outputs}.items()
            },
            do_constant_folding=False,
        )
    return onnx.load_from_string(file.getvalue())


def by_torch_export(interface: Interface) -> onnx.ModelProto:
    """For networks with layers that the tracing exporter does not know."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    free = [dict.fromkeys(_free_axes(shape), torch.export.Dim.DYNAMIC) for shape in interface.inputs.values()]
    program = torch.onnx.export(
        *_arguments(interface),
        dynamo=True,
        opset_version=_OPSET,
        input_names=list(interface.inputs),
        output_names=list(interface.outputs),
        dynamic_shapes=(tuple(free),),
        optimize=False,
        verbose=False,
    )
    assert program
    model: onnx.ModelProto = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.initializer):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    return model


def _arguments(interface: Interface) -> tuple[nn.Module, tuple[Tensor, ...]]:
    return _Recorded(interface).eval(), tuple(interface.example[name] for name in interface.inputs)


def _free_axes(shape: Shape) -> dict[int, str]:
    return {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}


class _Recorded(nn.Module):
    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.network = interface.network
        self._function, self._names = interface.function, list(interface.inputs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._function(dict(zip(self._names, inputs, strict=True))))


def _name_weights(graph: onnx.GraphProto) -> None:
    """Give them the names that they have in the network's own state dict."""
    for tensor in graph.initializer:
        tensor.name = tensor.name.removeprefix("network.")
    for node in graph.node:
        node.input[:] = [name.removeprefix("network.") for name in node.input]
        node.output[:] = [name.removeprefix("network.") for name in node.output]


def _declare(values: Any, shapes: Mapping[str, Shape], example: Inputs) -> None:
    """Set the shapes of a graph's inputs or outputs. The exporter guesses some, and leaves out unused inputs."""
    types = {name: onnx.helper.np_dtype_to_tensor_dtype(x.numpy().dtype) for name, x in example.items()}
    types |= {value.name: value.type.tensor_type.elem_type for value in values}
    del values[:]
    values.extend(
        onnx.helper.make_tensor_value_info(name, types[name], shape) for name, shape in shapes.items()
    )
