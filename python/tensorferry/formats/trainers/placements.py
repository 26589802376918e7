"""Which part of a whole tensor one rank's DTensor or ShardedTensor holds. Both come here as plain data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate, product
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint.tree import paths
from tensorferry.errors import InputError
from tensorferry.tensors.pieces import Index
from tensorferry.tensors.tensor import Tensor


class Shard(NamedTuple):
    """The shape of a whole tensor, and the pieces of it that a rank holds, each with the place where it starts."""

    shape: Index
    pieces: list[tuple[Index, Tensor]]


class _Cut(NamedTuple):
    """A placement that cuts an axis into `parts`, of which this rank has one. It does so in each of `factor` blocks."""

    axis: int
    parts: int
    part: int
    factor: int


def shard_of(node: Any) -> Shard | None:
    """What a value in a rank's file holds of a tensor, or None if it is no tensor."""
    if isinstance(node, Tensor):
        return Shard(node.shape, [((0,) * node.ndim, node)])
    if isinstance(node, dict) and node.keys() >= {"_local_tensor", "_spec"}:
        return _dtensor(_plain(node["_local_tensor"]), node["_spec"])
    if (
        isinstance(node, tuple)
        and len(node) > 3
        and isinstance(node[1], dict)
        and "shards_metadata" in node[1]
    ):
        pieces = [(tuple(shard["metadata"]["shard_offsets"]), _plain(shard["tensor"])) for shard in node[0]]
        return Shard(tuple(node[1]["size"]), pieces)
    return None


def _plain(local: Any) -> Tensor:
    if not isinstance(local, Tensor):
        raise InputError("its local piece is a tensor subclass whose layout is not known")
    return local


def _dtensor(local: Tensor, spec: dict[str, Any]) -> Shard:
    shape, mesh = tuple(spec["tensor_meta"][0]), spec["mesh"]
    coordinate, placements = mesh["_coordinate_on_dim"], spec["placements"]
    if coordinate is None:  # This rank is not on the tensor's mesh.
        return Shard(shape, [])
    counts = _mesh_shape(mesh)
    if not len(counts) == len(coordinate) == len(placements):
        raise InputError(f"it has {len(placements)} placements on a mesh of shape {counts}")
    cuts = _cuts(spec, counts, coordinate)
    kept = _kept(shape, _in_order_of_strides(cuts))
    if math.prod(_lengths(kept)) != local.size:
        kept = _kept(shape, cuts)
    expected = _lengths(kept)
    if local.shape != expected and (local.size or math.prod(expected)):
        raise InputError(
            f"its placements give this rank the shape {list(expected)}, but it has {list(local.shape)}"
        )
    return Shard(
        shape, list(_boxes(local, kept)) if local.size else [((0,) * len(shape), local.reshape(expected))]
    )


def _cuts(spec: dict[str, Any], counts: list[int], coordinate: list[int]) -> list[_Cut]:
    """The placements other than Replicate, in the order in which they apply."""
    cuts = []
    stated = [mesh_axis for _, mesh_axes in spec.get("shard_order") or () for mesh_axis in mesh_axes]
    for mesh_axis in dict.fromkeys([*stated, *range(len(counts))]):
        placement = {key.lstrip("_"): value for key, value in spec["placements"][mesh_axis].items()}
        if "reduce_op" in placement:
            raise InputError("its placement is Partial, so the ranks hold values that were never reduced")
        if placement and placement.keys() - {"split_factor"} != {"dim"}:
            raise InputError(f"its placement {placement} is none of Replicate, Shard and _StridedShard")
        if placement:
            factor = placement.get("split_factor", 1)
            _core.Limit("objects").check(factor, "a split factor")
            cuts.append(_Cut(placement["dim"], counts[mesh_axis], coordinate[mesh_axis], factor))
    return cuts


def _in_order_of_strides(cuts: list[_Cut]) -> list[_Cut]:
    """The cuts as FSDP makes them: its _StridedShard means that tensor parallelism had cut the axis already.

    `distribute_tensor` goes from left to right instead. The two differ only if the pieces are unequal, and then
    so do the ranks' shapes.
    """
    for place, cut in enumerate(cuts):
        later = cuts[place + 1 :]
        if 1 < cut.factor == math.prod(other.parts for other in later if other.axis == cut.axis):
            return [*cuts[:place], *_in_order_of_strides(later), cut._replace(factor=1)]
    return cuts


def _kept(shape: Index, cuts: list[_Cut]) -> list[list[range]]:
    """For each axis, the runs of indices that the cuts leave to this rank."""
    kept = [[range(size)] for size in shape]
    for cut in cuts:
        blocks = [_chunk(kept[cut.axis], cut.factor, index) for index in range(cut.factor)]
        kept[cut.axis] = [run for block in blocks for run in _chunk(block, cut.parts, cut.part)]
    return kept


def _lengths(kept: list[list[range]]) -> Index:
    return tuple(sum(map(len, runs)) for runs in kept)


def _mesh_shape(mesh: dict[str, Any]) -> list[int]:
    """PyTorch used to store a tensor of the ranks, and now stores a layout, whose axes may be nested."""
    layout = mesh.get("_layout")
    if layout is None:
        return list(mesh["mesh"].shape)
    axes = [axis["shape"] for axis in layout["axes"]] if "axes" in layout else layout["shape"]
    return [
        math.prod(size for _, size in paths(axis)) for axis in ([axes] if isinstance(axes, int) else axes)
    ]


def _chunk(runs: list[range], count: int, index: int) -> list[range]:
    """`torch.chunk` on the indices in `runs`. The last chunks may be short or empty."""
    length = -(-sum(map(len, runs)) // count)
    chunk, skip = [], index * length
    for run in runs:
        chunk.append(run[max(skip, 0) : max(skip + length, 0)])
        skip -= len(run)
    return [run for run in chunk if run]


def _boxes(local: Tensor, kept: list[list[range]]) -> Iterator[tuple[Index, Tensor]]:
    """Cut a local tensor wherever its neighbouring elements are not neighbours in the whole."""
    places = [list(zip(runs, accumulate(map(len, runs), initial=0), strict=False)) for runs in kept]
    for box in product(*places):
        piece = local
        for axis, (run, offset) in enumerate(box):
            piece = piece if len(kept[axis]) == 1 else piece.narrow(axis, offset, len(run))
        yield tuple(run.start for run, _ in box), piece
