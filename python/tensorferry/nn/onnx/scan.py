"""Recurrences as ONNX Scan nodes, which loop over any number of frames.

A trace has no loops. So one step is recorded between two markers, and afterwards the nodes between them are
moved into the body of a Scan. They go on reading the weights from the graph around it.
"""

from __future__ import annotations

import json
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from tensorferry.nn import tracing
from tensorferry.nn.recurrence import Recurrence, Tensors

_DOMAIN = "tensorferry"


def marked_loop(recurrence: Recurrence) -> tuple[Tensors, Tensors]:
    """Record one step of a recurrence. What it gives has the right shapes, but not the right values."""
    kept = len(recurrence.state)
    inputs = [x.transpose(0, 1).unsqueeze(2) for x in recurrence.inputs]  # Scan walks along the first axis.
    begun = _mark("Begin", recurrence.state, inputs, [_sizes(x)[1:] for x in inputs])
    outputs, state = recurrence.step(begun[kept:], begun[:kept])
    ended = _mark("End", state, outputs, [[tracing.width(inputs[0], 0), *_sizes(y)] for y in outputs])
    return [y.squeeze(2).transpose(0, 1) for y in ended[kept:]], ended[:kept]


def close_loops(model: onnx.ModelProto) -> None:
    """Replace each pair of markers, and the nodes that depend on the first, by a Scan."""
    nodes: list[onnx.NodeProto] = []
    body: list[onnx.NodeProto] = []
    inside: set[str] = set()
    for node in model.graph.node:
        if (node.domain, node.op_type) == (_DOMAIN, "End"):
            nodes.append(_scan(body[0], body[1:], node))
            body, inside = [], set()
        elif node.domain == _DOMAIN or inside.intersection(node.input):
            body.append(node)
            inside.update(node.output)
        else:
            nodes.append(node)
    standard = [opset for opset in model.opset_import if opset.domain != _DOMAIN]
    del model.graph.node[:], model.opset_import[:]
    model.graph.node.extend(nodes)
    model.opset_import.extend(standard)


def _scan(begin: onnx.NodeProto, steps: list[onnx.NodeProto], end: onnx.NodeProto) -> onnx.NodeProto:
    def typed(names: list[str], marker: onnx.NodeProto) -> list[onnx.ValueInfoProto]:
        types = json.loads(helper.get_node_attr_value(marker, "types"))
        return [helper.make_tensor_value_info(name, *type) for name, type in zip(names, types, strict=True)]

    results = [f"{name}/step" for name in end.output]  # Each needs its own name, even if two are one value.
    copies = [
        helper.make_node("Identity", [value], [name]) for value, name in zip(end.input, results, strict=True)
    ]
    body = helper.make_graph(
        [*steps, *copies], f"{end.name}/step", typed(list(begin.output), begin), typed(results, end)
    )
    scanned = len(begin.input) - helper.get_node_attr_value(begin, "kept")
    return helper.make_node("Scan", begin.input, end.output, end.name, body=body, num_scan_inputs=scanned)


def _mark(kind: str, state: Tensors, frames: Tensors, new_sizes: list[list[int]]) -> Tensors:
    """Record one node that passes the state on, and gives the frames new sizes."""
    sizes = [*map(_sizes, state), *new_sizes]
    in_body = sizes if kind == "Begin" else [*map(_sizes, (*state, *frames))]
    types = [
        (onnx.TensorProto.BOOL if x.dtype == torch.bool else onnx.TensorProto.FLOAT, [None, *shape[1:]])
        for x, shape in zip((*state, *frames), in_body, strict=True)
    ]

    class Marker(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *values: Tensor) -> tuple[Tensor, ...]:
            return tuple(x.new_zeros(shape) for x, shape in zip(values, sizes, strict=True))

        @staticmethod
        def symbolic(graph: Any, *values: Any) -> list[Any]:
            results = graph.op(
                f"{_DOMAIN}::{kind}",
                *values,
                outputs=len(values),
                kept_i=len(state),
                types_s=json.dumps(types),
            )
            return [  # Only the last size is the same for every input.
                result.setType(value.type().with_sizes([None] * (len(shape) - 1) + shape[-1:]))
                for result, value, shape in zip(results, values, sizes, strict=True)
            ]

    return list(Marker.apply(*state, *frames))  # type: ignore[no-untyped-call]


def _sizes(x: Tensor) -> list[int]:
    """Those of the example that is being recorded."""
    return [tracing.width(x, axis) for axis in range(x.ndim)]
