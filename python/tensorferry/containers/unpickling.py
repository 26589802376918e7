"""The meaning of a pickle's names and calls. Only exact, known names are interpreted; nothing is imported."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers import arrays
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.objects import Blob, Global, Object, decode_string
from tensorferry.simplifying import is_plain_key

_MODERN_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_PROTOCOL_0_OR_1 = re.compile(
    rb"\([dlt][p.(SVIc]|[}\]][qr(.]|c[a-z_][\w.]*\r?\n\w+\r?\n|\(+[SVI]['\w].*\r?\n[pt]"
)


def is_pickle(source: Source) -> bool:
    head = source.head
    return (head[:1] == b"\x80" and b"\2" <= head[1:2] <= b"\5") or bool(_PROTOCOL_0_OR_1.match(head))


def load(source: Source) -> tuple[Any, Unpickler]:
    """The object in a file that is one pickle, parsed once however many formats ask."""
    if "pickle" not in source.cache:
        unpickler = Unpickler()
        cursor = _core.Cursor(source.span)
        source.cache["pickle"] = unpickler.load(cursor), unpickler
        if cursor.lookahead(64).strip():
            unpickler.warnings.append(
                f"the {cursor.remaining} bytes after the end of the pickle were ignored"
            )
    loaded: tuple[Any, Unpickler] = source.cache["pickle"]
    return loaded


def _bytes(*arguments: Any) -> Any:
    return b"" if not arguments else _latin1(*arguments) if len(arguments) == 2 else _as_bytes(arguments[0])


def _as_bytes(value: Any) -> bytes | Blob:
    if not isinstance(value, bytes | Blob):
        raise TypeError(f"expected bytes, not {type(value).__name__}")
    return value


def _latin1(text: str | Blob, encoding: str) -> bytes | Blob:
    """Protocols below 3 have no bytes, so Python 3 spells them as a call that encodes a string."""
    if encoding not in ("latin1", "latin-1"):
        raise InputError(f"a pickle encodes a string as {encoding!r}, where only latin1 is expected")
    if isinstance(text, Blob):
        return Blob("bytes", text.span.unescape("utf8" if text.kind == "text" else "raw_unicode"))
    return text.encode("latin-1")


def _instance(kind: Any, base: Any, content: Any) -> Object:
    return Object(kind, () if content is None else (content,))


def _bytearray(*arguments: Any) -> bytearray | Blob:
    data = _bytes(*arguments)
    return data if isinstance(data, Blob) else bytearray(data)


class Unpickler:
    """Builds the graph for the native pickle machine. Formats extend it with names of their own."""

    FUNCTIONS: ClassVar[dict[str, Callable[..., Any]]] = {
        "builtins.bytes": _bytes,
        "builtins.bytearray": _bytearray,
        "builtins.complex": complex,
        "_codecs.encode": _latin1,
        "copyreg._reconstructor": _instance,
        **arrays.PICKLE_FUNCTIONS,
    }
    MAPPINGS: ClassVar[dict[str, type[dict[Any, Any]]]] = {
        "builtins.dict": dict,
        "collections.OrderedDict": OrderedDict,
        "collections.Counter": Counter,
        "collections.defaultdict": dict,
    }
    _OTHER_KNOWN = frozenset(
        {"builtins.set", "builtins.frozenset", "builtins.list", "builtins.object", "numpy.ndarray"}
    )

    def __init__(self) -> None:
        self.foreign: dict[str, None] = {}  # names that are not interpreted, in order
        self.warnings: list[str] = []
        self._objects = _core.Limit("objects")
        self._copied = 0

    def load(self, cursor: _core.Cursor) -> Any:
        try:
            return _core.unpickle(cursor, self)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
            raise InputError(f"{cursor.place}: the pickle is damaged ({cause})") from error

    def checkpoint(self, root: Any, **attributes: Any) -> Checkpoint:
        checkpoint = Checkpoint(root, warnings=self.warnings, **attributes)
        checkpoint._globals = list(self.foreign)
        return checkpoint

    def spend(self, count: int) -> None:
        """A few opcodes can copy one large container again and again, so copies count as objects."""
        self._copied += count
        self._objects.check(self._copied, "the pickle")

    # What follows is called by the machine.

    def long_integer(self, data: bytes) -> int:
        return int.from_bytes(data, "little", signed=True)

    def decimal_integer(self, digits: bytes) -> int:
        return int(digits)

    def string(self, spelling: str, data: bytes) -> str | bytes:
        if spelling == "python2_escaped":
            spelling, data = "python2", _core.Span.copy(data, "the pickle").unescape("python_repr").read()
        return decode_string(spelling, data)

    def span(self, spelling: str, span: _core.Span) -> Blob:
        return (
            Blob("python2", span.unescape("python_repr"))
            if spelling == "python2_escaped"
            else Blob(spelling, span)
        )

    def name(self, module: Any, name: Any) -> Any:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError("a global's name is not text")
        module = _MODERN_MODULES.get(module, module.replace("numpy._core", "numpy.core"))
        symbol = Global(module, name)
        if not self.knows(str(symbol)):
            self.foreign[str(symbol)] = None
        return symbol

    def knows(self, name: str) -> bool:
        return (
            name in self.FUNCTIONS
            or name in self.MAPPINGS
            or name in self._OTHER_KNOWN
            or name in arrays.ML_DTYPES
        )

    def call(self, function: Any, arguments: Any) -> Any:
        if type(arguments) is not tuple:
            raise TypeError("a call's arguments are not a tuple")
        name = str(function) if isinstance(function, Global) else ""
        if name in self.FUNCTIONS:
            return self.FUNCTIONS[name](*arguments)
        content = arguments[0] if arguments and name != "collections.defaultdict" else ()
        if name in self.MAPPINGS:
            mapping = self.MAPPINGS[name]()
            if content:
                self.spend(len(content))
                pairs = content.items() if isinstance(content, dict) else content
                self.update(mapping, [part for key, value in pairs for part in (key, value)])
            return mapping
        if name in ("builtins.set", "builtins.frozenset"):
            self.spend(len(content))
            return {self._key(item) for item in content}
        return Object(function, arguments)

    def build(self, target: Any, state: Any) -> Any:
        if isinstance(target, arrays.Unfinished):
            return target.finish(state)
        if isinstance(target, Object):
            target.state = state if target.state is None else (target.state, state)
        elif isinstance(target, OrderedDict) and isinstance(state, dict) and "_metadata" in state:
            target._metadata = state["_metadata"]  # type: ignore[attr-defined]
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
            target = target.entries = target.entries or {}
        if not isinstance(target, dict):
            raise TypeError(f"keys are set on a {type(target).__name__}")
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            target[key if type(key) is str else self._key(key)] = value

    def persistent(self, identifier: Any) -> Any:
        raise InputError(
            "the pickle refers to data outside itself; if it is a data.pkl, open the whole PyTorch file"
        )

    def _key(self, key: Any) -> Any:
        """Hashing a deeply nested or widely shared tuple could overflow the stack or never end."""
        if isinstance(key, Blob):
            self.spend(key.span.size // 64)
            return key.value()
        return (
            Object("a key", (key,))
            if isinstance(key, tuple | set) and not (is_plain_key(key) or isinstance(key, Global))
            else key
        )
