"""What `--select`, `--like` and `--verify` need to know about Torch7."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry import selection, templates
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import listing
from tensorferry.formats.torch7.tables import Builder
from tensorferry.networks.torch7 import description
from tensorferry.networks.torch7.graph import reachable
from tensorferry.networks.torch7.modules import COUNTER
from tensorferry.networks.torch7.state import UNUSED, Stored, Survey, as_stored, interpret
from tensorferry.networks.torch7.tree import SpanningTree
from tensorferry.tensor import Tensor, same_values
from tensorferry.tree import join


def select(checkpoint: Checkpoint, path: str) -> Checkpoint:
    """A network, a module of one, or a table that holds some keeps its own description."""
    node = Survey(description.restore(checkpoint)).node_at(path) if checkpoint.network else None
    if node is None:
        return selection.select(checkpoint, path)
    part = interpret(as_stored(node))
    selected = selection.select(checkpoint.replace(network=None), path)
    if selected.keys() != part.keys():  # It shares modules with what lies outside it.
        return selection.select(checkpoint, path)
    return selected.replace(network=part.network)


def adopt(weights: Mapping[str, Tensor], template: Checkpoint) -> Checkpoint:
    """Take the whole of a table, or just the state dict of a network in it."""
    if not template.network:
        return _adopt_into_tables(weights, template)
    weights = _with_rest_of_table(weights, template)
    counters = {name: tensor for name, tensor in template.items() if name.endswith(COUNTER)}
    result = templates.replace_weights({**counters, **weights}, template)
    if lost := [name for name, reason in template.dropped.items() if reason == UNUSED]:
        result.warn(f"tensors that the forward pass does not use are left empty: {listing(lost)}")
    return result


def _with_rest_of_table(weights: Mapping[str, Tensor], template: Checkpoint) -> Mapping[str, Tensor]:
    paths = [network.path for network in Survey(description.restore(template)).networks]
    if paths == [""] or any(name in template for name in weights):
        return weights
    fitting = [path for path in paths if all(join(path, name) in template for name in weights)]
    if len(paths) > 1 and len(fitting) != 1:
        return weights
    path = (fitting or paths)[0]
    placed = {join(path, name): tensor for name, tensor in weights.items()}
    tuned = {template[name]._identity: tensor for name, tensor in placed.items() if name in template}
    rest = {
        name: tuned.get(tensor._identity, tensor)
        for name, tensor in template.items()
        if not name.startswith(path + ".")
    }
    return rest | placed


def _adopt_into_tables(weights: Mapping[str, Tensor], template: Checkpoint) -> Checkpoint:
    """Keep the classes, functions and references that the tree does not show."""
    result = templates.replace_weights(weights, template)
    replacements = {id(tensor): result[name] for name, tensor in template.items()}
    if all(result[name].dtype == tensor.dtype for name, tensor in template.items()):
        for node in reachable(template._native.root):
            node.tensor = replacements.get(id(node.tensor), node.tensor)
        result._native = template._native
    return result


def as_read_back(written: Checkpoint, source: Checkpoint) -> Mapping[str, Tensor]:
    if isinstance(source._native, Stored):
        return written
    if description.has_network(source):
        return _network_as_read_back(written, source)
    # Lists count from 1 in the file, and scalars have one dimension.
    builder = Builder()
    expected = SpanningTree(builder.value(source.tree, "")).paths
    found = [node.tensor for node in SpanningTree(written._native.root).paths if node.tensor]
    positions = {node: index for index, node in enumerate(node for node in expected if node.tensor)}
    if len(found) != len(positions):
        return written
    tensors = (found[positions[node]] for node in builder.paths)
    return {
        name: tensor.reshape(()) if source[name].ndim == 0 and tensor.shape == (1,) else tensor
        for name, tensor in zip(source, tensors, strict=True)
    }


def _network_as_read_back(written: Checkpoint, source: Checkpoint) -> Mapping[str, Tensor]:
    """Counters are not stored, and a variance that is stored as `running_std` is rounded twice."""
    found = dict(interpret(written))
    for name, tensor in interpret(as_stored(description.restore(source))).items():
        is_derived = name.endswith((COUNTER, "running_var")) and name in source and name in found
        if is_derived and same_values(found[name], tensor):
            found[name] = source[name]
    return found
