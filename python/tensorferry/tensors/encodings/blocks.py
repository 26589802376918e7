"""Tensors whose rows are blocks of small integers with their scales, as ggml stores them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.tensors import exporting
from tensorferry.tensors.encodings import Encoding

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Blocks(Encoding):
    """Its dtype is the name of the block type, such as Q4_K. It decodes to float32, if we know the type."""

    kind = "block-quantized"

    def __init__(self, block_type: str, shape: tuple[int, ...], blocks: _core.View) -> None:
        self.dtype, self.shape, self.nbytes = block_type, shape, blocks.nbytes
        self._blocks = blocks
        self.values: _core.View | None = None
        try:
            self.values = _core.decode_blocks(block_type, blocks)
            self.refusal = f"it is stored as {block_type} blocks; pass --dequantize for float32"
        except InputError as error:
            self.refusal = str(error)

    def decode(self) -> _core.View:
        if self.values is None:
            raise InputError(self.refusal)
        return self.values

    def hashed_values(self) -> _core.View | None:
        return self.values

    def checked_values(self) -> _core.View:
        return self.values or self._blocks

    def to_numpy(self) -> NDArray[Any]:
        return exporting.to_numpy(self.decode())
