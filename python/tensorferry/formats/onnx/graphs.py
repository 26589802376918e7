"""Finding every tensor of a model: in its graph, the graphs inside that, and its functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import Namer
from tensorferry.containers.protobuf import Message, repeated_numbers
from tensorferry.errors import InputError, about, listing
from tensorferry.files.source import Source
from tensorferry.formats.onnx.tensors import NAME, TensorReader
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, exact_view

_IR_VERSION, _GRAPH, _OPERATOR_SETS, _TRAINING, _FUNCTIONS = 1, 7, 8, 20, 25  # the fields of a model
_NODES, _INITIALIZERS, _INPUTS, _SPARSE_INITIALIZERS = 1, 5, 11, 15  # of a graph
_ATTRIBUTES, _DOMAIN, _METADATA = 5, 7, 9  # of a node
_TENSOR, _SUBGRAPH, _TENSORS, _SUBGRAPHS, _REFERENCE, _SPARSE = 5, 6, 10, 11, 21, 22  # of an attribute
# A Constant's attributes that hold plain numbers: the field, its dtype, and whether it is a list.
_NUMBERS = {
    "value_float": (2, "float32", False),
    "value_int": (3, "int64", False),
    "value_floats": (7, "float32", True),
    "value_ints": (8, "int64", True),
}
_STANDARD_DOMAINS = ("", "ai.onnx")
_CLASSICAL_DOMAIN = "ai.onnx.ml"  # Trees and linear models keep their weights in lists of numbers.


class Node(NamedTuple):
    operation: str
    name: str
    inputs: list[str]
    outputs: list[str]
    metadata: dict[str, str]


class Model(Checkpoint):
    """A model's tensors as they are stored, with the nodes that tell what they were before the export."""

    nodes: list[Node]


def read_model(source: Source) -> Model:
    model = Message(source.span)
    if not model.has(_GRAPH) or (model.integer(_IR_VERSION) >= 3 and not model.has(_OPERATOR_SETS)):
        raise InputError("this ONNX model lacks its graph or its operator sets; the file may be cut off")
    walk = _Walk(source)
    walk.graph(model.message(_GRAPH), "", 0)
    walk.check_inputs()
    nodes = list(walk.nodes)
    for training in model.messages(_TRAINING):
        walk.graph(training.message(1), "", 0)
        walk.graph(training.message(2), "", 0)
    for function in model.messages(_FUNCTIONS):
        for node in function.messages(7):
            walk.node(node, function.text(1) + "/", 0)

    checkpoint = Model(walk.tensors, dropped=dict.fromkeys(walk.strings, "it holds strings"))
    checkpoint.nodes = nodes
    if walk.strings:
        checkpoint.warn(f"these hold no numbers, and are left out: {listing(walk.strings)}")
    if walk.namer.renamed:
        checkpoint.warn(
            f"several graphs use the same names; the later ones are {listing(walk.namer.renamed)}"
        )
    return checkpoint


class _Walk:
    def __init__(self, source: Source) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.strings: list[str] = []
        self.nodes: list[Node] = []
        self.namer = Namer()
        self._defined = {""}  # An optional input that is left out has no name.
        self._reader = TensorReader(source)

    def graph(self, graph: Message, prefix: str, depth: int) -> None:
        _core.Limit("depth").check(depth, "the graph")
        self._defined.update(value.text(1) for value in graph.messages(_INPUTS))
        for tensor in graph.messages(_INITIALIZERS):
            self._add(prefix + tensor.text(NAME), self._reader.dense, tensor)
        for tensor in graph.messages(_SPARSE_INITIALIZERS):
            self._add(prefix + tensor.message(1).text(NAME), self._reader.sparse, tensor)
        for node in graph.messages(_NODES):
            self.node(node, prefix, depth)

    def node(self, stored: Message, prefix: str, depth: int) -> None:
        operation = stored.text(4)
        metadata = {e.text(1): e.text(2) for e in stored.messages(_METADATA)} if operation == "MatMul" else {}
        node = Node(operation, stored.text(3), stored.texts(1), stored.texts(2), metadata)
        self.nodes.append(node)
        self._defined.update(node.outputs)
        name, domain = prefix + "".join(node.outputs[:1]), stored.text(_DOMAIN)
        for attribute in stored.messages(_ATTRIBUTES):
            if domain not in _STANDARD_DOMAINS:
                self._add_attribute(f"{name}.{attribute.text(1)}", attribute, domain)
            elif operation == "Constant" and not attribute.text(_REFERENCE):
                self._add(name, self._constant, attribute)
            for graph in attribute.messages(_SUBGRAPH) + attribute.messages(_SUBGRAPHS):
                self.graph(graph, prefix, depth + 1)

    def check_inputs(self) -> None:
        """A model has no checksum, so a value that a node needs is the only sign of a loss."""
        if missing := {name for node in self.nodes for name in node.inputs} - self._defined:
            raise InputError(
                f"it is damaged: its graph uses {listing(sorted(missing), 3)} without defining them"
            )

    def _add(self, name: str, read: Callable[[Message], Tensor | None], stored: Message) -> None:
        self._defined.add(name)
        with about(f"tensor {name!r}"):
            tensor = read(stored)
        if tensor is None:
            self.strings.append(self.namer(name))
        else:
            self.tensors[self.namer(name)] = tensor

    def _constant(self, attribute: Message) -> Tensor | None:
        key = attribute.text(1)
        if key in _NUMBERS:
            return _numbers(attribute, *_NUMBERS[key])
        if key in ("value_string", "value_strings"):
            return None
        if attribute.has(_SPARSE):
            return self._reader.sparse(attribute.message(_SPARSE))
        return self._reader.dense(attribute.message(_TENSOR))

    def _add_attribute(self, name: str, attribute: Message, domain: str) -> None:
        """Operators outside the standard may hold weights themselves."""
        for tensor in attribute.messages(_TENSOR) + attribute.messages(_TENSORS):
            self._add(name, self._reader.dense, tensor)
        for field, dtype, is_list in _NUMBERS.values():
            if domain == _CLASSICAL_DOMAIN and is_list and attribute.has(field):
                self.tensors[self.namer(name)] = _numbers(attribute, field, dtype, is_list)


def _numbers(attribute: Message, field: int, dtype: str, is_list: bool) -> Tensor:
    if not is_list and not attribute.has(field):
        return Tensor.full([], 0, dtype)
    stored = repeated_numbers(attribute, field, dtype, varints=dtype == "int64")
    return Tensor(exact_view(stored, dtype, [stored.size // dtypes.item_size(dtype)] if is_list else []))
