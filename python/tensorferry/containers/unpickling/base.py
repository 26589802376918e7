"""Answering the native pickle machine: Python's own names, containers and strings. Nothing is imported."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from tensorferry import _core
from tensorferry.checkpoint.objects import Blob, Global, Object, decode_string
from tensorferry.checkpoint.simplifying import is_plain_key
from tensorferry.containers.arrays import Unfinished
from tensorferry.errors import InputError
from tensorferry.tensors.tensor import Tensor

Functions = Mapping[str, Callable[..., Any]]

_MODERN_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg", "dill.dill": "dill._dill"}
_MAPPINGS: dict[str, type[dict[Any, Any]]] = {
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "collections.defaultdict": dict,
}
_SETS = ("builtins.set", "builtins.frozenset")
_DEEPEST = 10
_SHORTEST_BLOB = 64  # Shorter bytes cannot hold an array.


class BaseUnpickler:
    """Builds the graph of one file's pickles. `Unpickler` adds what libraries put into them.

    Attributes:
        foreign: The names that were met and are not interpreted, in order.
        warnings: What the user should hear about.
        unplaced: Values that the pickles made and that their results may not lead to, each with a name.
        doubts: Data that is not understood, in words. If no tensor is found, it may be the weights.
        script_source: Gives the code of a TorchScript module, or "" if there is none.
        depth: How many pickles enclose the one that is being read.
        cursor: Where the pickle that is being read has got to.
        resolve: Gives the storage or tensor for a persistent id.
        records: The zip archive and the folder in it where storages are, if the machine may take them itself.
    """

    FUNCTIONS: ClassVar[Functions] = {}
    # The machine recognises these two by identity, and makes their usual calls itself.
    ORDERED_DICT = Global("collections", "OrderedDict")
    REBUILD_TENSOR = Global("torch._utils", "_rebuild_tensor_v2")
    TENSOR = Tensor

    def __init__(self) -> None:
        self.foreign: dict[str, None] = {}
        self.warnings: list[str] = []
        self.unplaced: list[tuple[str, Any]] = []
        self.doubts: list[str] = []
        self.script_source: Callable[[str], str] = lambda module: ""
        self.depth = 0
        self.cursor: _core.Cursor | None = None
        self.resolve: Callable[[Any], Any] | None = None
        self.records: tuple[_core.ZipArchive, str] | None = None
        self._symbols = {symbol: symbol for symbol in (self.ORDERED_DICT, self.REBUILD_TENSOR)}
        self._objects = _core.Limit("objects")
        self._copied = 0

    def load(
        self,
        cursor: _core.Cursor,
        resolve: Callable[[Any], Any] | None = None,
        records: tuple[_core.ZipArchive, str] | None = None,
    ) -> Any:
        """Read one pickle, and leave the cursor after it. This may be called while another is being read."""
        self.check_depth(cursor.place)
        outer = self.cursor, self.resolve, self.records, self.depth
        self.cursor, self.resolve, self.records, self.depth = cursor, resolve, records, self.depth + 1
        try:
            return _core.unpickle(cursor, self)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            # A pickle can pass any value to any function, so these all mean that it passed a wrong one.
            cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
            raise InputError(f"{cursor.place}: the pickle is damaged ({cause})") from error
        finally:
            self.cursor, self.resolve, self.records, self.depth = outer

    def check_depth(self, place: str) -> None:
        if self.depth > _DEEPEST:
            raise InputError(f"{place}: saved objects are nested in each other too deeply")

    def spend(self, count: int) -> None:
        """Count copies against the limit on objects: a few opcodes can copy a large container many times."""
        self._copied += count
        self._objects.check(self._copied, "the pickle")

    def doubt(self, message: str) -> None:
        """Warn of data that is not understood."""
        self.warnings.append(message)
        self.doubts.append(message)

    def knows(self, name: str) -> bool:
        """Whether a global is interpreted."""
        plain = (
            "builtins.list",
            "builtins.object",
            "builtins.bytes",
            "builtins.bytearray",
            "builtins.complex",
        )
        return name in self.FUNCTIONS or name in _MAPPINGS or name in (*_SETS, *plain, "_codecs.encode")

    def blob(self, kind: str, span: _core.Span) -> Blob:
        return Blob(kind, span)

    def instance(self, function: Any, arguments: tuple[Any, ...]) -> Object:
        """The stand-in for a call that is not interpreted."""
        return Object(function, arguments)

    # What follows is called by the machine.

    def long_integer(self, data: bytes) -> int:
        return int.from_bytes(data, "little", signed=True)

    def decimal_integer(self, digits: bytes) -> int:
        return int(digits)

    def string(self, spelling: str, data: bytes) -> str | bytes | Blob:
        if spelling == "python2_escaped":
            spelling, data = "python2", _core.Span.copy(data, "the pickle").unescape("python_repr").read()
        if spelling == "bytes" and len(data) >= _SHORTEST_BLOB:
            return self.blob(spelling, _core.Span.copy(data, "the pickle"))
        return decode_string(spelling, data)

    def span(self, spelling: str, span: _core.Span) -> Blob:
        if spelling == "python2_escaped":
            return self.blob("python2", span.unescape("python_repr"))
        return self.blob(spelling, span)

    def name(self, module: Any, name: Any) -> Any:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError("a global's name is not text")
        symbol = Global(_MODERN_MODULES.get(module, module.replace("numpy._core", "numpy.core")), name)
        if symbol not in self._symbols and not self.knows(str(symbol)):
            self.foreign[str(symbol)] = None
        return self._symbols.setdefault(symbol, symbol)

    def call(self, function: Any, arguments: Any) -> Any:
        if type(arguments) is not tuple:
            raise TypeError("a call's arguments are not a tuple")
        name = str(function) if isinstance(function, Global) else ""
        if name in self.FUNCTIONS:
            return self.FUNCTIONS[name](*arguments)
        if name in ("builtins.bytes", "builtins.bytearray", "_codecs.encode"):
            return self._bytes(name == "builtins.bytearray", *arguments)
        if name == "builtins.complex":
            return complex(*arguments)
        content = arguments[0] if arguments and name != "collections.defaultdict" else ()
        if name in _MAPPINGS:
            self.spend(len(content))
            mapping = _MAPPINGS[name]()
            pairs = content.items() if isinstance(content, dict) else content
            self.update(mapping, [part for key, value in pairs for part in (key, value)])
            return mapping
        if name in _SETS:
            self.spend(len(content))
            return {self._key(item) for item in content}
        return self.instance(function, arguments)

    def build(self, target: Any, state: Any) -> Any:
        if isinstance(target, Unfinished):
            return target.finish(state)
        if isinstance(target, Object):
            target.state = state if target.state is None else (target.state, state)
        elif isinstance(target, OrderedDict) and isinstance(state, dict):
            if "_metadata" in state:
                target._metadata = state["_metadata"]  # type: ignore[attr-defined]
            self.unplaced += [(str(key), value) for key, value in state.items() if key != "_metadata"]
        else:
            self.unplaced.append(("<state>", state))
        return target

    def extend(self, target: Any, items: list[Any]) -> None:
        if isinstance(target, set):
            target.update(map(self._key, items))
        elif isinstance(target, Object):
            target.items = target.items or []
            target.items += items
        else:
            raise TypeError(f"items are appended to a {type(target).__name__}")

    def update(self, target: Any, keys_and_values: list[Any]) -> None:
        if isinstance(target, Object):
            target.entries = target.entries or {}
            target = target.entries
        if not isinstance(target, dict):
            raise TypeError(f"keys are set on a {type(target).__name__}")
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            target[key if type(key) is str else self._key(key)] = value

    def discard(self, value: Any) -> None:
        """Take a value that the pickle makes and then drops. Usually it is a call that fills in an object."""
        if isinstance(value, Object) and len(value.arguments) > 1 and type(value.arguments[0]) is not Global:
            target, *rest = value.arguments
            if isinstance(target, Object) and not isinstance(target, Unfinished):
                if value.class_name == "builtins.setattr" and len(rest) == 2:
                    rest = [{self._key(rest[0]): rest[1]}]
                self.build(target, rest[0] if len(rest) == 1 else tuple(rest))
                return
        self.unplaced.append((f"<{value.class_name if isinstance(value, Object) else 'discarded'}>", value))

    def persistent(self, identifier: Any) -> Any:
        if self.resolve is None:
            raise InputError(
                "the pickle refers to data outside itself; "
                "if it is a data.pkl, open the whole PyTorch file, or the folder that it was unzipped into"
            )
        return self.resolve(identifier)

    def _bytes(self, mutable: bool, data: Any = b"", encoding: Any = None) -> bytes | bytearray | Blob:
        """Protocols below 3 have no bytes, so Python 3 spells them as a call that encodes a string."""
        if encoding not in (None, "latin1", "latin-1"):
            raise InputError(f"a pickle encodes a string as {encoding!r}, where only latin1 is expected")
        if encoding and isinstance(data, Blob):
            data = self.blob("bytes", data.span.unescape("utf8" if data.kind == "text" else "raw_unicode"))
        elif encoding:
            data = self.string("bytes", data.encode("latin-1"))
        if not isinstance(data, bytes | Blob):
            raise TypeError(f"expected bytes, not {type(data).__name__}")
        if not mutable:
            return data
        return self.blob("bytearray", data.span) if isinstance(data, Blob) else bytearray(data)

    def _key(self, key: Any) -> Any:
        """A key that is safe to hash: a deeply nested or widely shared tuple could take forever."""
        if isinstance(key, Blob):
            self.spend(key.span.size // 64)
            return key.value()
        is_unsafe = isinstance(key, tuple | set) and not (is_plain_key(key) or isinstance(key, Global))
        return Object("a key", (key,)) if is_unsafe else key
