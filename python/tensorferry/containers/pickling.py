"""Writing pickles that name nothing but containers, arrays and tensors."""

from __future__ import annotations

import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from tensorferry.checkpoint.objects import Global
from tensorferry.checkpoint.tree import Namer, Size, TorchConstant, is_plain_list, join, tensors_by_name
from tensorferry.errors import InputError
from tensorferry.tensors.many import find_ties
from tensorferry.tensors.tensor import Tensor, identity_of


class Call:
    """A call to write into the pickle, and the state to give its result."""

    def __init__(self, module: str, name: str, *arguments: Any, state: Any = None) -> None:
        self.function = Global(module, name)
        self.arguments = arguments
        self.state = state


class Pickler:
    """Writes a tree with the opcodes that `torch.load(weights_only=True)` accepts. Subclasses add tensors."""

    def __init__(self, protocol: int = 2) -> None:
        self.out = bytearray([0x80, protocol])
        self._namer = Namer()
        self._memo: dict[Hashable, int] = {}
        self._tied: set[Hashable] = set()

    def dump(self, root: Any) -> None:
        tensors = tensors_by_name(root, Namer())
        self._tied = {identity_of(tensors[name]) for name in find_ties(tensors)}
        self.value(root, "")
        self.out += b"."

    def take(self) -> bytes:
        """What has been written since the last call."""
        data = bytes(self.out)
        self.out.clear()
        return data

    def spell_tensor(self, name: str, tensor: Tensor) -> Any:
        """A `Call` that makes the tensor."""
        raise NotImplementedError

    def write_tensor(self, name: str, tensor: Tensor) -> None:
        self.value(self.spell_tensor(name, tensor))

    def value(self, node: Any, path: str | None = None) -> None:
        """Write any value. `path` is its place in the checkpoint's tree; the parts of calls have none."""
        kind, out = type(node), self.out
        if kind is float:
            out += struct.pack(">cd", b"G", node)
        elif kind is str:
            data = node.encode(errors="surrogatepass")
            out += struct.pack("<cI", b"X", len(data)) + data
        elif kind is int:
            self._integer(node)
        elif node is None or kind is bool:
            out += b"N" if node is None else b"\x88" if node else b"\x89"
        elif kind is Global:
            self._once(node, lambda: out.extend(f"c{node.module}\n{node.name}\n".encode()))
        elif kind is Call:
            self._call(node)
        elif isinstance(node, Tensor):
            self._tensor(self._namer(path or ""), node)
        elif kind in (tuple, list):
            out += b"(" if kind is tuple else b"]("
            path = None if is_plain_list(node) else path
            for index, item in enumerate(node):
                self.value(item, None if path is None else join(path, index))
            out += b"t" if kind is tuple else b"e"
        elif kind in (dict, OrderedDict):
            self._mapping(node, path)
        else:
            self.other(node, path)

    def other(self, node: Any, path: str | None) -> None:
        """Write a value that has no opcode of its own. Subclasses add their own kinds here."""
        if isinstance(node, Counter):
            self.value(Global("collections", "Counter"))
            self._mapping(dict(node), path)
            self.out += b"\x85R"
        elif isinstance(node, TorchConstant):
            self.value(
                Global("torch", node.name)
                if node.arguments is None
                else Call("torch", node.name, *node.arguments)
            )
        elif isinstance(node, Size):
            self._call(Call("torch", "Size", tuple(node)))
        elif isinstance(node, bytes):
            self._call(Call("_codecs", "encode", node.decode("latin-1"), "latin1"))
        elif isinstance(node, bytearray):
            self._call(Call("__builtin__", "bytearray", bytes(node)))
        elif isinstance(node, complex):
            self._call(Call("__builtin__", "complex", node.real, node.imag))
        else:
            self._call(Call("__builtin__", "set", sorted(node, key=repr)))

    def _tensor(self, name: str, tensor: Tensor) -> None:
        if self._tied and identity_of(tensor) in self._tied:
            self._once(identity_of(tensor), lambda: self.write_tensor(name, tensor))
        else:
            self.write_tensor(name, tensor)

    def _integer(self, number: int) -> None:
        if -(1 << 31) <= number < 1 << 31:
            self.out += (
                struct.pack("<cB", b"K", number) if 0 <= number < 256 else struct.pack("<ci", b"J", number)
            )
            return
        data = number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)
        if len(data) > 255:
            raise InputError(
                f"an integer of {len(data)} bytes is too long to be loaded safely; leave it out with --select"
            )
        self.out += bytes([0x8A, len(data)]) + data

    def _mapping(self, node: dict[Any, Any], path: str | None) -> None:
        if isinstance(node, OrderedDict):
            self._call(Call("collections", "OrderedDict"))
        else:
            self.out += b"}"
        if node:
            self.out += b"("
            for key, item in node.items():
                self.value(key)
                self.value(item, None if path is None else join(path, key))
            self.out += b"u"
        if hasattr(node, "_metadata"):
            self.value({"_metadata": node._metadata})
            self.out += b"b"

    def _call(self, call: Call) -> None:
        self.value(call.function)
        self.value(call.arguments)
        self.out += b"R"
        if call.state is not None:
            self.value(call.state)
            self.out += b"b"

    def _once(self, key: Hashable, write: Callable[[], object]) -> None:
        """Write a value and remember it, or refer to it if that has been done."""
        if key not in self._memo:
            write()
        opcodes = b"hj" if key in self._memo else b"qr"
        slot = self._memo.setdefault(key, len(self._memo))
        self.out += bytes([opcodes[0], slot]) if slot < 256 else struct.pack("<BI", opcodes[1], slot)
