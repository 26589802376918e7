"""The modules of a file's Torch7 networks, for `inspect --network`."""

from __future__ import annotations

from collections.abc import Iterator

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import join
from tensorferry.formats.torch7.network.description import KIND, has_network
from tensorferry.formats.torch7.network.graph import Node
from tensorferry.formats.torch7.network.modules import BATCH_NORMS, Module, graph_steps
from tensorferry.formats.torch7.network.restoring import restore
from tensorferry.formats.torch7.network.state import Survey
from tensorferry.plugin import Outline, OutlineLayer
from tensorferry.tensors.tensor import Tensor, identity_of

_NOT_TRAINED = ("running_mean", "running_var", "running_std", "connTable", "constant_scalar")
_SIZE_FIELDS = (("nInputPlane", "nOutputPlane"), ("inputFrameSize", "outputFrameSize"))
_WINDOW_FIELDS = {"k": "kernel", "d": "stride", "pad": "padding"}


def outline(checkpoint: Checkpoint) -> Outline | None:
    if not has_network(checkpoint):
        return None
    networks = Survey(restore(checkpoint)).networks
    rows = [row for network in networks for row in _rows(network, ["input"])]
    trained = (tensor for network in networks for module in network.walk() for tensor in _trained(module))
    return Outline(KIND, rows, sum({identity_of(tensor): tensor.size for tensor in trained}.values()))


def _rows(module: Module, inputs: list[str]) -> Iterator[OutlineLayer]:
    """A module's row, and then those of its children. A container's name stands for its output."""
    settings = module.attributes()
    windows = {
        label: "x".join(str(settings[field + axis]) for axis in "THW" if field + axis in settings)
        for field, label in _WINDOW_FIELDS.items()
    }
    yield OutlineLayer(
        module.path or "(root)",
        module.node.class_name,
        inputs,
        *_sizes(module),
        sum(tensor.size for tensor in _trained(module)),
        [join(module.path, name) for name in module.tensor_names()],
        ", ".join(f"{label} {sizes}" for label, sizes in windows.items() if sizes),
    )
    wiring = _graph_inputs(module, inputs) if module.kind == "gModule" else []
    for index, child in enumerate(module.children.values()):
        yield from _rows(child, wiring[index] if index < len(wiring) else inputs)
        if module.kind == "Sequential":
            inputs = [child.path]


def _graph_inputs(graph: Module, inputs: list[str]) -> list[list[str]]:
    """What feeds each module of an nngraph network. Nodes without a module only pass values on."""
    gives: dict[Node, list[str]] = {}
    wiring = []
    for step in graph_steps(graph.node):
        sources = [name for source in step.listed("mapindex") for name in gives.get(source, ())]
        gives[step] = list(dict.fromkeys(sources)) or inputs
        if step.child("module"):
            wiring.append(gives[step])
            gives[step] = [join(graph.path, len(wiring) - 1)]
    return wiring


def _trained(module: Module) -> list[Tensor]:
    return [node.tensor for field, node in module.state.items() if node.tensor and field not in _NOT_TRAINED]


def _sizes(module: Module) -> tuple[int | None, int | None]:
    settings = module.attributes()
    for first, second in _SIZE_FIELDS:
        if type(settings.get(first)) is int and type(settings.get(second, settings[first])) is int:
            return settings[first], settings.get(second, settings[first])
    shapes = {field: node.tensor.shape for field, node in module.state.items() if node.tensor}
    if module.kind in BATCH_NORMS and len(shapes.get("running_mean", ())) == 1:
        return shapes["running_mean"][0], shapes["running_mean"][0]
    if module.kind in ("Linear", "LookupTable") and len(shapes.get("weight", ())) == 2:
        rows, columns = shapes["weight"]
        return (columns, rows) if module.kind == "Linear" else (rows, columns)
    return None, None
