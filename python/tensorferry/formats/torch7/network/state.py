"""Turning the module trees of a Lua graph into state dicts, and saying what became of every stored tensor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tensorferry import runtime
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.fitting import check_weights
from tensorferry.checkpoint.tree import join, transform
from tensorferry.errors import InputError, UsageError, listing, near_miss
from tensorferry.formats.torch7.network import description
from tensorferry.formats.torch7.network.description import Elements
from tensorferry.formats.torch7.network.graph import Node, Value, reachable
from tensorferry.formats.torch7.network.layouts import Layout
from tensorferry.formats.torch7.network.modules import (
    COUNTER,
    Module,
    Outliner,
    is_gradient,
    is_module,
    is_scratch,
)
from tensorferry.formats.torch7.network.restoring import restore
from tensorferry.formats.torch7.network.tree import SMALL, SpanningTree
from tensorferry.tensors.tensor import Tensor, identity_of

UNUSED = "not used by the forward pass"


class Stored(Checkpoint):
    """A file as it was read. Beside the tree it has the whole graph, of which a tree cannot show everything."""

    root: Value = None

    def close(self) -> None:
        super().close()
        self.root = None


def as_stored(root: Value) -> Stored:
    """A graph as a checkpoint, with modules left as the tables that they are."""
    tree = SpanningTree(root)
    unnamed = [
        node for node in reachable(root) if node.kind == "tensor" and node.tensor and node not in tree.paths
    ]
    reason = "held only by a function, or under a key that is neither a number nor a string"
    dropped = {f"(unnamed {number})": reason for number in range(1, len(unnamed) + 1)}
    checkpoint = Stored(tree.root, format="t7", dropped=dropped, warnings=tree.warnings())
    checkpoint.root = root
    return checkpoint


def interpret(checkpoint: Checkpoint) -> Checkpoint:
    """Each network becomes a state dict, where it stood. Any other checkpoint is returned as it is."""
    if not isinstance(checkpoint, Stored):
        return checkpoint
    survey = Survey(checkpoint.root, checkpoint.provenance.inputs.size)
    return _Account(checkpoint, survey).as_state_dicts() if survey.networks else checkpoint


def choose_network(checkpoint: Checkpoint, path: str | None) -> Module:
    """The module at `path` of an interpreted checkpoint, by default its only network."""
    survey = Survey(restore(checkpoint))
    shapes = {name: tensor.shape for name, tensor in Checkpoint(survey.tree.root).items()}
    check_weights(checkpoint, shapes, "the modules of the Torch7 network")
    networks = survey.networks
    if path is None and len(networks) == 1:
        return networks[0]
    paths = [network.path for network in networks]
    if path is None:
        raise InputError(f"it holds {len(networks)} networks; select one of {listing(paths)}")
    for module in (module for network in networks for module in network.walk()):
        if module.path == path:
            return module
    raise UsageError(f"there is no module at {path!r}{near_miss(path, paths)}; it has {listing(paths)}")


class _Use(NamedTuple):
    """A stored tensor's node, and the `tensor` that stands for it in PyTorch's layout."""

    node: Node
    layout: Layout
    tensor: Tensor


class Survey:
    """Finds the networks in a graph.

    Attributes:
        tree: The graph as a tree, with a state dict in place of each network.
        networks: The root module of each.
        uses: Each place in the tree where a stored tensor appears, and in what layout.
        counters: The `num_batches_tracked` that were made up for PyTorch.
    """

    def __init__(self, root: Value, file_size: int = 0) -> None:
        self.networks: list[Module] = []
        self.uses: list[_Use] = []
        self.counters: list[Tensor] = []
        self.outliner = Outliner()
        self._converted: dict[tuple[Hashable, Layout], Tensor] = {}
        self._file_size, self._computed = file_size, 0
        self.tree = SpanningTree(root, self._state_dict)
        self.uses += [_Use(node, Layout(), node.tensor) for node in self.tree.paths if node.tensor]

    def node_at(self, path: str) -> Node | None:
        modules = ((module.node, module.path) for network in self.networks for module in network.walk())
        return next((node for node, found in (*self.tree.paths.items(), *modules) if found == path), None)

    def _state_dict(self, node: Node, path: str) -> dict[str, Tensor] | None:
        if not is_module(node):
            return None
        self.networks.append(self.outliner.outline(node, path))
        state = {}
        for module in self.networks[-1].walk():
            prefix = module.path.removeprefix(path).removeprefix(".")
            for field in module.state:
                state[join(prefix, module.renamed(field))] = self._convert(module, field)
            if len(module.tensor_names()) > len(module.state):
                self.counters.append(Tensor.full((), 0, "int64"))
                state[join(prefix, COUNTER)] = self.counters[-1]
        return state

    def _convert(self, module: Module, field: str) -> Tensor:
        node = module.state[field]
        assert node.tensor is not None
        layout = Layout.of(module, field, node.tensor)
        key = (identity_of(node.tensor), layout)
        if key not in self._converted:
            if layout.form == "inverse_std" and self._file_size:  # It is computed at once, in float64.
                self._computed += 32 * node.tensor.size
                runtime.check_ratio("growth", self._computed, self._file_size, "the size of its running_std")
            self._converted[key] = layout.to_pytorch(node.tensor)
        self.uses.append(_Use(node, layout, self._converted[key]))
        return self._converted[key]


class _Account:
    """Works out where each tensor of the state dicts came from, and why the others are left out."""

    def __init__(self, stored: Stored, survey: Survey) -> None:
        root, result = stored.root, Checkpoint(survey.tree.root, warnings=survey.tree.warnings())
        self._stored, self._survey, self._result = stored, survey, result
        self._stored_names = {id(tensor): name for name, tensor in stored.items()}
        self._names: dict[int, list[str]] = {}
        for name, tensor in result.items():
            self._names.setdefault(id(tensor), []).append(name)
        self._kept = {use.node: use for use in survey.uses}
        self._by_identity = {identity_of(use.node.tensor): use for use in survey.uses if use.node.tensor}
        self._gradients, self._scratch = _gradients_and_scratch(root)
        self._shares: dict[Hashable, int] = {}

    def as_state_dicts(self) -> Checkpoint:
        parts = {name: Part(tensor, (name,)) for name, tensor in self._result.items()}
        unclaimed = {key: iter(names) for key, names in self._names.items()}
        for node, layout, tensor in self._survey.uses:
            source = self._stored_names.get(id(node.tensor))
            if (name := next(unclaimed[id(tensor)], None)) is not None:
                parts[name] = Part(tensor, () if source is None else (source,)).then(tensor, layout.operation)
        for counter in self._survey.counters:
            parts[self._names[id(counter)][0]] = Part(counter, (), ("zero",))
        reasons = {
            self._stored_names[id(node.tensor)]: self._reason(node)
            for node in reachable(self._stored.root)
            if id(node.tensor) in self._stored_names
        }
        ties = {name: names[0] for names in self._names.values() for name in names[1:]}
        result = derive(
            self._stored,
            transform(self._result.tree, lambda name, _: parts[name]),
            dropped=reasons,
            network=description.describe(self._stored.root, self._elements, ties),
        )
        result.warnings = self._result.warnings  # Those about the modules' own tables no longer hold.
        return result

    def _use_of(self, node: Node) -> _Use | None:
        """How a tensor is kept, if it is: by itself, as another view of the same elements, or as a replica."""
        use = self._kept.get(node) or self._kept.get(self._survey.outliner.replicas.get(node, node))
        return use or (self._by_identity.get(identity_of(node.tensor)) if node.tensor else None)

    def _reason(self, node: Node) -> str:
        if self._use_of(node):
            return "a copy of a tensor that is kept"
        if node in self._gradients:
            return "a gradient"
        if node in self._scratch:
            return "a scratch buffer"
        return "a setting, kept in the network's description" if self._elements(node) else UNUSED

    def _elements(self, node: Node) -> Elements | None:
        """Where an array's values will come from when the graph is restored. None leaves it empty."""
        if node.tensor is None:
            return None
        shape = node.tensor.shape
        if use := self._use_of(node):
            name, layout = self._names[id(use.tensor)][0], use.layout
            if layout.form == "inverse_std":
                return Elements(shape, name, layout.form, layout.eps, node.tensor)
            return Elements(shape, name, "frames" if layout.form == "frames" else None)
        if node in self._gradients:
            return Elements(shape, share=self._shares.setdefault(identity_of(node.tensor), len(self._shares)))
        if node.tensor.size <= SMALL and node not in self._scratch:
            return Elements(shape, data=node.tensor)
        return None


def _gradients_and_scratch(root: Value) -> tuple[set[Node], set[Node]]:
    """The nodes that hold gradients, and those that only hold the last pass's values."""
    fields = [
        (name, value)
        for node in reachable(root)
        if node.kind == "table"
        for name, value in node.fields.items()
        # nn.Add asks for the size of `_ones` before it fills it, so that one cannot be emptied.
        if isinstance(value, Node) and value.kind in ("tensor", "table") and name != "_ones"
    ]
    queue = [value for name, value in fields if is_scratch(name)]
    scratch = set(queue)
    for holder in queue:
        for value in holder.values:
            if isinstance(value, Node) and value.kind in ("tensor", "table") and value not in scratch:
                scratch.add(value)
                queue.append(value)
    return {value for name, value in fields if is_gradient(name)}, scratch
