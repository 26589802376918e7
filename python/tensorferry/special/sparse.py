from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorferry import _core, interop, limits
from tensorferry.errors import InputError
from tensorferry.files.spool import Spool
from tensorferry.special.valueless import Placeholder
from tensorferry.tensor import Tensor

if TYPE_CHECKING:
    import torch as pytorch
    from numpy.typing import NDArray

_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
_SLAB = 1 << 21  # elements made dense at a time


class SparseTensor(Placeholder):
    """One of PyTorch's sparse layouts. `parts` are the index tensors and then the values."""

    refusal = "it is sparse, which only PyTorch files can store; pass --dense to write it out in full"

    def __init__(
        self, layout: str, parts: Sequence[Tensor], shape: Sequence[int], coalesced: bool = False
    ) -> None:
        if layout not in _LAYOUTS or len(parts) != (2 if layout == "sparse_coo" else 3):
            raise InputError(f"the sparse layout {layout!r} is not supported")
        super().__init__(parts[-1].dtype, shape)
        self.kind = layout
        self.parts = list(parts)
        self.coalesced = coalesced

    @staticmethod
    def from_torch(tensor: Any) -> SparseTensor:
        layout = str(tensor.layout).removeprefix("torch.")
        if layout == "sparse_coo":
            parts = [tensor._indices(), tensor._values()]
        elif layout.endswith("r"):
            parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
        else:
            parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
        coalesced = layout == "sparse_coo" and tensor.is_coalesced()
        return SparseTensor(layout, [Tensor.from_array(part) for part in parts], tensor.shape, coalesced)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def _cast(self, dtype: str, tally: _core.CastTally | None) -> Tensor:
        parts = [*self.parts[:-1], self.parts[-1]._cast(dtype, tally)]
        return SparseTensor(self.kind, parts, self.shape, self.coalesced)

    def sha256(self) -> str | None:
        return self.dense().sha256()

    def torch(self, device: str | pytorch.device | None = None) -> pytorch.Tensor:
        torch = interop.import_torch()
        parts = [part.torch(device) for part in self.parts]
        options = {"is_coalesced": self.coalesced} if self.kind == "sparse_coo" else {}
        try:
            tensor: pytorch.Tensor = getattr(torch, f"{self.kind}_tensor")(
                *parts, self.shape, check_invariants=True, **options
            )
        except RuntimeError as error:
            raise InputError(f"a sparse tensor is damaged: {error}") from error
        return tensor

    def dense(self) -> Tensor:
        """Scatter the values into a temporary file, a slab at a time. Repeated indices add up."""
        import numpy as np

        stored = sum(part._view.source.size for part in self.parts)
        limits.check_ratio(
            "growth", max(self._stored.nbytes, self.nbytes), stored, "a sparse tensor made dense"
        )
        try:
            positions, values = self._scattered()
        except (ValueError, IndexError, TypeError) as error:
            raise InputError(f"a sparse tensor's indices do not fit its shape {list(self.shape)}") from error
        order = np.argsort(positions, kind="stable")
        positions, values = positions[order], values[order]
        with Spool("a sparse tensor") as spool:
            for start in range(0, self.size, _SLAB):
                slab = np.zeros(min(_SLAB, self.size - start), values.dtype)
                first, last = np.searchsorted(positions, [start, start + _SLAB])
                np.add.at(slab, positions[first:last] - start, values[first:last])
                spool.write(slab.tobytes())
            return Tensor(_core.View(spool.finish(), self.dtype, self.shape))

    def _scattered(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Every stored value, and its position in the dense C order."""
        import numpy as np

        *indices, values = (part.numpy() for part in self.parts)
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
