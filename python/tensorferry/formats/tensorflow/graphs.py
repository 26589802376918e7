"""Graphs, in which weights are the values of Const nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorferry.containers.protobuf import Message
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.formats.tensorflow import tensors
from tensorferry.formats.tensorflow.tensors import NOT_NUMBERS, Variables
from tensorferry.tensors import dtypes

_NAME, _OPERATION, _INPUTS, _ATTRIBUTES = 1, 2, 3, 5  # the fields of a node
_SHAPE, _TENSOR = 7, 8  # the fields of an attribute's value
_VARIABLE_OPERATIONS = ("Variable", "VariableV2", "VarHandleOp")
# A SavedModel with a constant of this many bytes keeps weights in its graph, and not only in variables.
_LARGE = 4096


def read_frozen(source: Source, found: Variables) -> None:
    graph = Message(source.span)
    _check_inputs(graph.messages(1))
    _read_constants(graph, found, "its weights are in the checkpoint that was saved with it, so open that")


def read_saved_model(source: Source, found: Variables, *, has_index: bool) -> None:
    """Add the constants of its graph to the variables that `found` has already."""
    graphs = [meta_graph.message(2) for meta_graph in Message(source.span).messages(2)]
    if not graphs:
        raise InputError("this SavedModel has no graph; the file may be cut off")
    if not has_index:
        _read_constants(
            graphs[0], found, "their values belong in variables/variables.index, which is missing"
        )
        return
    weights = {}
    for name, node in _nodes(graphs[0]):
        if node.text(_OPERATION) == "Const":
            tensor = _attribute(node, "value").message(_TENSOR)
            with about(f"tensor {name!r}"):
                if tensor.integer(1) not in NOT_NUMBERS and _may_be_weight(name, tensor):
                    weights[name] = tensors.constant(tensor)
    is_frozen = not found.tensors or any(values.nbytes >= _LARGE for values in weights.values())
    for name, values in weights.items():
        if is_frozen:
            found.add(name, values)
        else:
            found.dropped[name] = "it is a small constant in a graph that has variables"


def _may_be_weight(name: str, tensor: Message) -> bool:
    """Whether a constant is more than a shape, a single setting, a fill or a variable's first value."""
    code, shape = tensor.integer(1), tensors.shape_of(tensor.message(2))
    dtype, size = tensors.dtype_of(code), tensors.stored_values(tensor, code).size
    is_spelled_out = size >= math.prod(shape) * dtypes.item_size(dtype) > 0
    is_real = bool(shape) and ("float" in dtype or dtype.endswith("int8"))
    return size >= _LARGE or (is_real and is_spelled_out and "/Initializer/" not in name)


def _read_constants(graph: Message, found: Variables, advice: str) -> None:
    variables: dict[str, int] = {}
    weights = 0
    for name, node in _nodes(graph):
        operation = node.text(_OPERATION)
        if operation in _VARIABLE_OPERATIONS:
            variables[name] = abs(math.prod(tensors.shape_of(_attribute(node, "shape").message(_SHAPE))))
        elif operation == "Const":
            with about(f"tensor {name!r}"):
                tensor = _attribute(node, "value").message(_TENSOR)
                if (code := tensor.integer(1)) in NOT_NUMBERS:
                    found.dropped[name] = f"it holds {NOT_NUMBERS[code]}"
                    continue
                found.add(name, values := tensors.constant(tensor))
                is_weight = "float" in values.dtype or values.dtype.endswith("int8")
                weights += values.count if is_weight and tensor.has(4) and "/Initializer/" not in name else 0
    # A frozen graph may keep a few variables, such as a step counter or the state of an RNN.
    if sum(variables.values()) > weights:
        raise InputError(
            f"this TensorFlow graph is not frozen: it has the variables {listing(variables, 3)}; {advice}"
        )
    found.dropped.update(dict.fromkeys(variables, "it is a variable, whose value a graph does not store"))


def _nodes(graph: Message) -> Iterator[tuple[str, Message]]:
    """Every node with its name. Those inside a function have the function's name in front."""
    for node in graph.messages(1):
        yield node.text(_NAME), node
    for function in graph.message(2).messages(1):
        owner = function.message(1).text(1)
        for node in function.messages(3):
            yield f"{owner}/{node.text(_NAME)}", node


def _attribute(node: Message, key: str) -> Message:
    for entry in node.messages(_ATTRIBUTES):
        if entry.text(1) == key:
            return entry.message(2)
    raise InputError(f"it is damaged: the node {node.text(_NAME)!r} has no {key!r}")


def _check_inputs(nodes: list[Message]) -> None:
    """A graph has no checksum and no end mark, so a node that others need is the only sign of a loss."""
    needed = {name.removeprefix("^").partition(":")[0] for node in nodes for name in node.texts(_INPUTS)}
    if missing := needed - {node.text(_NAME) for node in nodes}:
        raise InputError(
            f"the graph lacks nodes that it uses, {listing(sorted(missing), 3)}; it is cut off or damaged"
        )
