"""The modules in a Lua graph: their children, their settings, and which of their tensors are state."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError
from tensorferry.formats.torch7.network.graph import Node, Value
from tensorferry.formats.torch7.network.tree import small_storage

BATCH_NORMS = ("BatchNormalization", "SpatialBatchNormalization", "VolumetricBatchNormalization")
CONVOLUTIONS = ("SpatialConvolution", "SpatialConvolutionMM", "SpatialDilatedConvolution")
COUNTER = "num_batches_tracked"

# Of these classes only the fields in `_STATE` are kept. Any other class keeps all but its scratch.
KNOWN = frozenset({
    *BATCH_NORMS, *CONVOLUTIONS,
    "Abs", "Add", "AddConstant", "CAdd", "CAddTable", "CDivTable", "CMul", "CMulTable", "CSubTable", "Concat",
    "ConcatTable", "Contiguous", "Copy", "DepthConcat", "DotProduct", "Dropout", "ELU", "Exp", "FlattenTable",
    "HardTanh", "Identity", "JoinTable", "LeakyReLU", "Linear", "Log", "LogSigmoid", "LogSoftMax",
    "LookupTable", "Mean", "Mul", "MulConstant", "Narrow", "Normalize", "PReLU", "ParallelTable",
    "PixelShuffle", "Power", "ReLU", "ReLU6", "Replicate", "Reshape", "Select", "SelectTable", "Sequential",
    "Sigmoid", "SoftMax", "SoftPlus", "SoftSign", "SpatialAdaptiveAveragePooling",
    "SpatialAdaptiveMaxPooling", "SpatialAveragePooling", "SpatialConvolutionMap", "SpatialCrossMapLRN",
    "SpatialDropout", "SpatialFullConvolution", "SpatialLPPooling", "SpatialLogSoftMax", "SpatialMaxPooling",
    "SpatialReflectionPadding", "SpatialReplicationPadding", "SpatialSoftMax", "SpatialSubSampling",
    "SpatialUpSamplingBilinear", "SpatialUpSamplingNearest", "SpatialZeroPadding", "SplitTable", "Sqrt",
    "Square", "Sum", "Tanh", "TemporalConvolution", "TemporalMaxPooling", "Threshold", "Transpose", "View",
    "VolumetricConvolution", "VolumetricMaxPooling", "WeightNorm", "gModule",
})  # fmt: skip
_STATE = ("weight", "bias", "running_mean", "running_var", "running_std", "connTable", "constant_scalar")
_WRAPPERS = ("nn.DataParallelTable", "nn.GPU")
_SCRATCH = re.compile(
    r"_.*|buffer.*|.*Buffer|grad[A-Z].*|(in|out)put(s|_slice)?|finput|fgradInput|indices|noise|ones"
    r"|save_mean|save_std|centered|normalized|flattenedParams|sharedClones"
)
_MODULE_COST = 50  # in objects. Shared children are walked once for each use, and can multiply.


class Module(NamedTuple):
    """One use of a module. `path` is its prefix in the state dict, and `state` has Torch7's field names."""

    node: Node
    path: str
    state: dict[str, Node]
    children: dict[str, Module]

    @property
    def kind(self) -> str:
        return _kind(self.node)

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def tensor_names(self) -> list[str]:
        """The short names of its own tensors in the state dict."""
        names = [self.renamed(field) for field in self.state]
        return [*names, COUNTER] if self.kind in BATCH_NORMS and "running_var" in names else names

    def renamed(self, field: str) -> str:
        """PyTorch's name for one of its fields."""
        return "running_var" if field == "running_std" and self.kind in BATCH_NORMS else field

    def eps(self) -> float:
        """What a batch norm adds to the variance."""
        eps = self.attributes()["eps"]
        if type(eps) not in (int, float):
            raise InputError(
                f"the {self.node.class_name} at {self.path!r} has the eps {eps!r}, which is no number"
            )
        return float(eps)

    def attributes(self) -> dict[str, Any]:
        """Its plain fields, with the defaults of those that old files lack."""
        found = {
            name: plain
            for name, value in self.node.fields.items()
            if isinstance(name, str) and not is_scratch(name) and (plain := _plain(value, 2)) is not None
        }
        defaults: dict[str, Any] = {"eps": 1e-5, "momentum": 0.1} if self.kind in BATCH_NORMS else {}
        if self.kind in KNOWN and "kW" in found:
            for axis in (axis for axis in "THW" if f"k{axis}" in found):
                defaults[f"d{axis}"] = found[f"k{axis}"] if "MaxPooling" in self.kind else 1
                defaults[f"pad{axis}"] = found.get("padding", 0)
            if self.kind == "SpatialAveragePooling":
                defaults["divide"] = self.node.class_name.startswith("cudnn.")
        return defaults | found


def is_module(node: Node) -> bool:
    if node.kind != "object" or "Criterion" in node.class_name:
        return False
    return node.class_name.startswith(("nn.", "cudnn.")) or {"output", "gradInput"} <= node.fields.keys()


def is_scratch(field: object) -> bool:
    """Whether a field only holds values of the last forward or backward pass."""
    return isinstance(field, str) and _SCRATCH.fullmatch(field) is not None


def is_gradient(field: object) -> bool:
    """Whether it holds a parameter's gradient, which Torch7 expects to have the parameter's shape."""
    return isinstance(field, str) and re.match(r"grad(?!Input|Output)[A-Z]", field) is not None


def graph_steps(graph: Node) -> list[Node]:
    """The `data` tables of an nngraph network, in running order."""
    return [data for node in graph.listed("forwardnodes") if (data := node.child("data"))]


class Outliner:
    """Finds the module trees of one file. `replicas` gives the original of each copy on a further GPU."""

    def __init__(self) -> None:
        self.replicas: dict[Node, Node] = {}
        self._seen: set[Node] = set()
        self._open: set[Node] = set()
        self._cost = 0
        self._depth, self._objects = _core.Limit("depth"), _core.Limit("objects")

    def outline(self, node: Node, path: str, depth: int = 0) -> Module:
        if node in self._open:
            raise InputError(f"the {node.class_name} at {path!r} contains itself; --raw reads it as stored")
        self._cost += _MODULE_COST + len(node.fields)
        self._objects.check(self._cost, "the network")
        self._depth.check(depth, "the network")
        self._seen.add(node)
        self._open.add(node)
        members = _members(node)
        if node.class_name in _WRAPPERS and members:
            module, *copies = (self.outline(member, path, depth + 1) for member in members)
            for copy in copies:
                self._note_replica(copy, module)
        else:
            children = {str(i): self.outline(m, join(path, i), depth + 1) for i, m in enumerate(members)}
            module = Module(node, path, _known_state(node), children)
            if module.kind not in KNOWN:
                self._gather(module, node, "", depth + 1)
        self._open.remove(node)
        return module

    def _gather(self, module: Module, holder: Node, prefix: str, depth: int) -> None:
        """Add the tensors and modules that an unknown class keeps in its fields, at any depth."""
        self._depth.check(depth, "the network")
        for key, value in holder.fields.items():
            name = join(prefix, key)
            if not isinstance(value, Node) or is_scratch(key) or name == "modules":
                continue
            if value.is_array:
                if value.tensor is not None and small_storage(value) is None:
                    module.state[name] = value
            elif value in self._seen or value.class_name.startswith(("nngraph.", "graph.")):
                continue
            elif is_module(value):
                module.children[name] = self.outline(value, join(module.path, name), depth)
            else:
                self._seen.add(value)
                self._gather(module, value, name, depth + 1)

    def _note_replica(self, copy: Module, original: Module) -> None:
        for ours, theirs in zip(copy.walk(), original.walk(), strict=False):
            for field, node in ours.state.items():
                if field in theirs.state:
                    self.replicas[node] = theirs.state[field]


def _kind(node: Node) -> str:
    """The class name less its package, as cudnn's classes have the fields of nn's."""
    package, _, name = node.class_name.partition(".")
    return name if package in ("nn", "cudnn") else f"{node.class_name} (foreign)"


def _members(node: Node) -> list[Node]:
    if "forwardnodes" in node.fields:  # Old nngraph networks have no `modules`.
        return [module for data in graph_steps(node) if (module := data.child("module"))]
    return node.listed("modules")


def _known_state(node: Node) -> dict[str, Node]:
    fields = ("g", "v") if _kind(node) == "WeightNorm" else _STATE
    state = {
        field: value
        for field in fields
        if (value := node.child(field)) and value.kind == "tensor" and value.tensor is not None
    }
    if "running_var" in state:
        state.pop("running_std", None)
    return state


def _plain(value: Value, levels: int) -> Any:
    """A scalar, or a list of plain values; otherwise None."""
    if not isinstance(value, Node):
        return value
    if value.kind != "table" or levels == 0:
        return small_storage(value)
    items = []
    for index, (key, item) in enumerate(value.fields.items(), 1):
        items.append(_plain(item, levels - 1) if key == index else None)
        if items[-1] is None:
            return None
    return items or None
