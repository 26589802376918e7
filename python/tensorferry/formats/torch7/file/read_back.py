"""`--verify`: undoing what writing a Torch7 file does to names and shapes."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.checkpoint import Checkpoint
from tensorferry.formats.torch7.file.tables import Builder, stored_graph
from tensorferry.formats.torch7.network import description
from tensorferry.formats.torch7.network.modules import COUNTER
from tensorferry.formats.torch7.network.restoring import restore
from tensorferry.formats.torch7.network.state import Stored, as_stored, interpret
from tensorferry.formats.torch7.network.tree import SpanningTree
from tensorferry.tensors.tensor import Tensor, same_values


def read_back(written: Checkpoint, source: Checkpoint) -> Mapping[str, Tensor]:
    if not isinstance(written, Stored) or stored_graph(source) is not None:
        return written
    if description.has_network(source):
        return _network_as_read_back(written, source)
    # Lists count from 1 in the file, and scalars have one dimension.
    builder = Builder()
    expected = SpanningTree(builder.value(source.tree, "")).paths
    found = [node.tensor for node in SpanningTree(written.root).paths if node.tensor]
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
    for name, tensor in interpret(as_stored(restore(source))).items():
        is_derived = name.endswith((COUNTER, "running_var")) and name in source and name in found
        if is_derived and same_values(found[name], tensor):
            found[name] = source[name]
    return found
