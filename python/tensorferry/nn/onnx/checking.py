"""Checking an exported model against its module, and accounting for its weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from torch import nn

from tensorferry.api.report import Entry
from tensorferry.errors import InputError
from tensorferry.nn.onnx import recording
from tensorferry.nn.onnx.interface import ExportError, Interface

_LARGEST_MODEL = (1 << 31) - (1 << 24)  # Protobuf's limit, less room for the graph.
_TOLERANCE = 1e-3  # of the largest output. Rounding stays far below it, and a wrong graph far above.


def checked_model(interface: Interface, threads: int | None) -> onnx.ModelProto:
    size = sum(tensor.nbytes for tensor in interface.network.state_dict().values())
    if size > _LARGEST_MODEL:
        raise InputError(f"its weights take {size} bytes, and an ONNX file holds at most 2 GiB")
    model = recording.record(interface)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        results = [
            check.run(lambda inputs: session.run(None, {name: x.numpy() for name, x in inputs.items()}))
            for check in interface.checks
        ]
    except Exception as error:  # onnxruntime's errors have no base of their own.
        raise ExportError(f"onnxruntime cannot run its export, so nothing was written: {error}") from error
    for check, found in zip(interface.checks, results, strict=True):
        for array, expected in zip(found, check.expected, strict=True):
            _compare(array, expected.numpy(), check.case)
    return model


def account(network: nn.Module, model: onnx.ModelProto) -> list[Entry]:
    """What became of each tensor of the module's state dict."""
    held = {tensor.name for tensor in model.graph.initializer}
    copies = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Identity"}
    state = network.state_dict(keep_vars=True)
    firsts = {id(tensor): name for name, tensor in state.items() if name in held}
    entries = []
    for name, tensor in state.items():
        dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
        if name in held:
            entries.append(Entry(name, "written", (name,), dtype, shape))
        elif first := copies.get(name, firsts.get(id(tensor))):
            entries.append(Entry(name, "tied", (name,), dtype, shape, tied_to=first))
        else:
            entries.append(Entry(name, "dropped", (name,), reason="no output depends on it"))
    return entries


def _compare(found: NDArray[Any], expected: NDArray[Any], case: str) -> None:
    if found.shape != expected.shape:
        problem = f"has the shape {list(found.shape)} and not {list(expected.shape)}"
    else:
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if np.allclose(found, expected, rtol=0, atol=_TOLERANCE * largest, equal_nan=True):
            return
        problem = f"is off by {np.abs(found - expected).max():.3g}"
    raise ExportError(f"for {case}, the output of its export {problem}, so nothing was written")
