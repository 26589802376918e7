"""Writing pickles of NumPy arrays."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Global
from tensorferry.checkpoint.tree import Size, TorchConstant
from tensorferry.containers.arrays import byte_order
from tensorferry.containers.pickling import Call, Pickler
from tensorferry.errors import InputError, UsageError
from tensorferry.files.spool import Spool
from tensorferry.plugin import Target
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, bytes_of


class _Data:
    """An array's values, which go from the source to the file without passing through the pickler."""

    def __init__(self, name: str, values: _core.View) -> None:
        self.name = name
        self.values = values


class ArrayPickler(Pickler):
    """Tensors become NumPy arrays, under the module names that every NumPy release loads.

    Protocol 2 is for Python 2, and costs a pass through a temporary file. By default the protocol is 3,
    or 4 where an array needs it. `codes` gives NumPy's type code for each dtype that may be written.
    """

    def __init__(
        self, target: Target, tensors: Iterable[Tensor], codes: dict[str, str] | None = None
    ) -> None:
        needed = 4 if any(tensor.nbytes >= 1 << 32 for tensor in tensors) else 3
        self._protocol = target.pickle_protocol or needed
        if self._protocol not in (2, 3, 4):
            raise UsageError(f"the pickle protocol must be 2, 3 or 4, not {self._protocol}")
        super().__init__(self._protocol)
        self._target = target
        self._codes = codes or dtypes.NUMPY_CODES
        self._plan = _core.Plan()

    def plan(self, root: Any) -> _core.Plan:
        self.dump(root)
        self._plan.add_bytes(self.take())
        return self._plan

    def spell_tensor(self, name: str, tensor: Tensor) -> Call:
        values = self._target.values(name, tensor, self._codes)
        code = self._codes[values.dtype]
        size = int(code[1:]) if code[0] == "V" else -1
        order = byte_order(code)
        dtype = Call(
            "numpy", "dtype", code, False, True, state=(3, order, None, None, None, size, min(size, 1), 0)
        )
        state = (1, values.shape, dtype, False, _Data(name, values))
        return Call(
            "numpy.core.multiarray", "_reconstruct", Global("numpy", "ndarray"), (0,), b"b", state=state
        )

    def other(self, node: Any, path: str | None) -> None:
        if isinstance(node, _Data) and self._protocol == 2:
            self.value(Global("_codecs", "encode"))
            self._payload(b"X", _Data(node.name, bytes_of(_as_utf8(node))))
            self.value("latin1")
            self.out += b"\x86R"
        elif isinstance(node, _Data):
            self._payload(b"B", node)
        elif isinstance(node, bytes) and self._protocol > 2:
            self.out += struct.pack("<cI", b"B", len(node)) + node
        elif isinstance(node, TorchConstant):  # These files must load without PyTorch.
            self.value(":".join(map(str, node.arguments)) if node.arguments else node.name)
        elif isinstance(node, Size):
            self.value(tuple(node))
        else:
            super().other(node, path)

    def _payload(self, opcode: bytes, data: _Data) -> None:
        size = data.values.nbytes
        if size >= 1 << 32 and self._protocol < 4:
            raise InputError(f"tensor {data.name!r} is too large for pickle protocol {self._protocol}")
        self.out += struct.pack("<cI", opcode, size) if size < 1 << 32 else struct.pack("<cQ", b"\x8e", size)
        self._plan.add_bytes(self.take())
        self._plan.add_tensor(data.values, data.name)


def _as_utf8(data: _Data) -> _core.Span:
    """The values as protocol 2 spells bytes: Latin-1 text, encoded as UTF-8."""
    with Spool(f"tensor {data.name!r}") as spool:
        _core.stream(data.values, lambda piece: spool.write(str(piece, "latin-1").encode()))
        # A small span is kept in memory, so that a model of many arrays does not hold as many descriptors.
        return spool.finish() if spool.size > 1 << 16 else _core.Span.copy(spool.finish().read())
