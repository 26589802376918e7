"""Sparse tensors, in PyTorch's five layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorferry import _core, runtime
from tensorferry.errors import InputError
from tensorferry.files.spool import Spool
from tensorferry.tensors import dtypes, exporting
from tensorferry.tensors.encodings import Encoding, checked_shape

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
_SLAB = 1 << 21  # elements made dense at a time


class Sparse(Encoding):
    """The values that are not zero, and where they stand. `parts` are the indices and then the values."""

    refusal = "it is sparse, which only PyTorch files can store; pass --dense to write it out in full"

    def __init__(
        self, layout: str, parts: Sequence[_core.View], shape: Sequence[int], coalesced: bool = False
    ) -> None:
        if layout not in _LAYOUTS or len(parts) != (2 if layout == "sparse_coo" else 3):
            raise InputError(f"the sparse layout {layout!r} is not supported")
        self.kind = layout
        self.dtype = parts[-1].dtype
        self.shape = checked_shape(self.dtype, shape)
        self.nbytes = sum(part.nbytes for part in parts)
        self.parts = list(parts)
        self.coalesced = coalesced

    def cast(self, dtype: str, tally: _core.CastTally | None) -> Sparse:
        parts = [*self.parts[:-1], self.parts[-1].then("cast", dtype, tally=tally)]
        return Sparse(self.kind, parts, self.shape, self.coalesced)

    def checked_values(self) -> _core.View:
        return self.parts[-1]

    def to_torch(self, device: str | int | torch.device | None) -> torch.Tensor:
        parts = [exporting.to_torch(part, device) for part in self.parts]
        options = {"is_coalesced": self.coalesced} if self.kind == "sparse_coo" else {}
        try:
            tensor: torch.Tensor = getattr(exporting.import_torch(), f"{self.kind}_tensor")(
                *parts, self.shape, check_invariants=True, **options
            )
        except RuntimeError as error:
            raise InputError(f"a sparse tensor is damaged: {error}") from error
        return tensor

    def decode(self) -> _core.View:
        """Scatter the values into a temporary file, a slab at a time. Repeated indices add up."""
        import numpy as np

        size = math.prod(self.shape)
        self._check_growth(size * dtypes.item_size(self.dtype))
        positions, values = self.entries()
        with Spool("a sparse tensor") as spool:
            for start in range(0, size, _SLAB):
                slab = np.zeros(min(_SLAB, size - start), values.dtype)
                first, last = np.searchsorted(positions, [start, start + _SLAB])
                np.add.at(slab, positions[first:last] - start, values[first:last])
                spool.write(slab.tobytes())
            return _core.View(spool.finish(), self.dtype, self.shape)

    def side_by_side(self, other: Sparse) -> tuple[_core.View, _core.View, NDArray[Any]]:
        """Both tensors' values at each position that either stores, and those positions. The rest is zero."""
        import numpy as np

        sides = [self.entries(), other.entries()]
        positions = np.union1d(sides[0][0], sides[1][0])
        views = []
        for (own, values), dtype in zip(sides, (self.dtype, other.dtype), strict=True):
            filled = np.zeros(len(positions), values.dtype)
            np.add.at(filled, np.searchsorted(positions, own), values)
            views.append(_core.View(_core.Span.copy(filled.tobytes()), dtype, [len(filled)]))
        return views[0], views[1], positions

    def entries(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The positions in the dense C order, sorted, and the value stored for each."""
        import numpy as np

        self._check_growth(self.nbytes)
        try:
            positions, values = self._scattered()
        except (ValueError, IndexError, TypeError) as error:
            raise InputError(f"a sparse tensor's indices do not fit its shape {list(self.shape)}") from error
        order = np.argsort(positions, kind="stable")
        return positions[order], values[order]

    def _check_growth(self, size: int) -> None:
        stored = sum(part.source.size for part in self.parts)
        runtime.check_ratio("growth", size, stored, "a sparse tensor made dense")

    def _scattered(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Every stored value, and its position in the dense C order."""
        import numpy as np

        *indices, values = (exporting.to_numpy(part) for part in self.parts)
        if self.kind == "sparse_coo":
            coordinates = list(indices[0])
        else:
            coordinates, values = self._uncompressed(indices[0], indices[1], values)
        indexed, inner = self.shape[: len(coordinates)], int(np.prod(self.shape[len(coordinates) :]))
        starts = (
            np.ravel_multi_index(coordinates, indexed) if coordinates else np.zeros(len(values), np.int64)
        )
        positions = (starts[:, None] * inner + np.arange(inner)).reshape(-1)
        return positions, values.reshape(positions.shape)

    def _uncompressed(
        self, compressed: NDArray[Any], plain: NDArray[Any], values: NDArray[Any]
    ) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        import numpy as np

        *batch, entry = np.indices(plain.shape).reshape(plain.ndim, -1)
        lines = compressed.reshape(-1, compressed.shape[-1])
        entries = entry[: plain.shape[-1]]
        major = np.concatenate([np.searchsorted(line, entries, side="right") - 1 for line in lines])
        rows, columns = (major, plain.ravel()) if self.kind.endswith("r") else (plain.ravel(), major)
        if "_b" not in self.kind:
            return [*batch, rows, columns], values
        height, width = values.shape[plain.ndim : plain.ndim + 2]
        block, down, across = np.indices((len(rows), height, width)).reshape(3, -1)
        return [
            *(b[block] for b in batch),
            rows[block] * height + down,
            columns[block] * width + across,
        ], values
