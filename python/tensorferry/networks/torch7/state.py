"""From the module trees of a Lua graph to state dicts, with an account of every stored tensor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tensorferry import limits
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, listing, near_miss
from tensorferry.networks.torch7 import description
from tensorferry.networks.torch7.description import Description
from tensorferry.networks.torch7.graph import Node, Value, reachable
from tensorferry.networks.torch7.layouts import Layout
from tensorferry.networks.torch7.modules import COUNTER, Module, Outliner, is_gradient, is_module, is_scratch
from tensorferry.networks.torch7.tree import SMALL, SpanningTree
from tensorferry.tensor import Tensor
from tensorferry.tree import join

UNUSED = "not used by the forward pass"


class Stored(NamedTuple):
    """What the reader keeps beside the tree: the whole graph."""

    root: Value


def as_stored(root: Value) -> Checkpoint:
    tree = SpanningTree(root)
    unnamed = [
        node for node in reachable(root) if node.kind == "tensor" and node.tensor and node not in tree.paths
    ]
    reason = "held only by a function, or under a key that is neither a number nor a string"
    dropped = {f"(unnamed {number})": reason for number in range(1, len(unnamed) + 1)}
    checkpoint = Checkpoint(tree.root, format="t7", dropped=dropped, warnings=tree.warnings())
    checkpoint._native = Stored(root)
    return checkpoint


def interpret(checkpoint: Checkpoint) -> Checkpoint:
    """Each network becomes a state dict, where it stood. Any other checkpoint is returned as it is."""
    if not isinstance(checkpoint._native, Stored):
        return checkpoint
    root = checkpoint._native.root
    survey = Survey(root, checkpoint._inputs.size)
    if not survey.networks:
        return checkpoint
    result = checkpoint.replace(tree=survey.tree.root, warnings=survey.tree.warnings())
    _Account(root, survey, checkpoint, result).settle()
    return result


def choose_network(checkpoint: Checkpoint, path: str | None) -> Module:
    """The module at `path` of an interpreted checkpoint, by default its only network."""
    networks = Survey(description.restore(checkpoint)).networks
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
    node: Node
    layout: Layout
    tensor: Tensor


class Survey:
    """A graph's tree with state dicts in place of its `networks`, and the `uses` of nodes in that tree."""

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
        key = (node.tensor._identity, layout)
        if key not in self._converted:
            if layout.form == "inverse_std" and self._file_size:  # It is computed at once, in float64.
                self._computed += 32 * node.tensor.size
                limits.check_ratio("growth", self._computed, self._file_size, "the size of its running_std")
            self._converted[key] = layout.to_pytorch(node.tensor)
        self.uses.append(_Use(node, layout, self._converted[key]))
        return self._converted[key]


class _Account:
    """Fills in the `origins`, `dropped` and `network` of `result`."""

    def __init__(self, root: Value, survey: Survey, stored: Checkpoint, result: Checkpoint) -> None:
        self._root, self._survey, self._result = root, survey, result
        self._stored_names = {id(tensor): name for name, tensor in stored.items()}
        self._names: dict[int, list[str]] = {}
        for name, tensor in result.items():
            self._names.setdefault(id(tensor), []).append(name)
        self._kept = {use.node: use for use in survey.uses}
        self._by_identity = {use.node.tensor._identity: use for use in survey.uses if use.node.tensor}
        self._gradients, self._scratch = _gradients_and_scratch(root)
        self._shares: dict[Hashable, int] = {}

    def settle(self) -> None:
        result = self._result
        unclaimed = {key: iter(names) for key, names in self._names.items()}
        for node, layout, tensor in self._survey.uses:
            source = self._stored_names.get(id(node.tensor))
            if (name := next(unclaimed[id(tensor)], None)) is not None:
                result.origins[name] = ((source,) if source is not None else (), layout.operation)
        for counter in self._survey.counters:
            result.origins[self._names[id(counter)][0]] = ((), "zero")
        for node in reachable(self._root):
            if node not in self._kept and id(node.tensor) in self._stored_names:
                result.dropped[self._stored_names[id(node.tensor)]] = self._reason(node)
        ties = {name: names[0] for names in self._names.values() for name in names[1:]}
        result.network = description.describe(self._root, self._elements, ties)

    def _use_of(self, node: Node) -> _Use | None:
        """How a tensor is kept, if it is: by itself, as another view of the same elements, or as a replica."""
        use = self._kept.get(node) or self._kept.get(self._survey.outliner.replicas.get(node, node))
        return use or (self._by_identity.get(node.tensor._identity) if node.tensor else None)

    def _reason(self, node: Node) -> str:
        if self._use_of(node):
            return "a copy of a tensor that is kept"
        if node in self._gradients:
            return "a gradient"
        if node in self._scratch:
            return "a scratch buffer"
        return "a setting, kept in the network's description" if self._elements(node) else UNUSED

    def _elements(self, node: Node) -> Description:
        if node.tensor is None:
            return {}
        shape = list(node.tensor.shape)
        if use := self._use_of(node):
            entry: Description = {"shape": shape, "name": self._names[id(use.tensor)][0]}
            if use.layout.form == "inverse_std":
                return (
                    entry | {"form": "inverse_std", "eps": use.layout.eps} | description.inline(node.tensor)
                )
            return entry | {"form": "frames"} if use.layout.form == "frames" else entry
        if node in self._gradients:
            return {
                "shape": shape,
                "share": self._shares.setdefault(node.tensor._identity, len(self._shares)),
            }
        if node.tensor.size <= SMALL and node not in self._scratch:
            return description.inline(node.tensor)
        return {}


def _gradients_and_scratch(root: Value) -> tuple[set[Node], set[Node]]:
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
