"""What dill, cloudpickle, joblib and `copyreg` put into pickles."""

from __future__ import annotations

import math
from typing import Any

from tensorferry.checkpoint.objects import Global, Object
from tensorferry.containers import arrays
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.errors import InputError

_PYTHON_2_TYPES = {"SetType": "set", "FrozenSetType": "frozenset", "DictType": "dict", "ListType": "list"}


def builtin_type(unpickler: BaseUnpickler, name: str) -> Any:
    """dill names even the built-in types through a call."""
    return unpickler.name("builtins", _PYTHON_2_TYPES.get(name, name))


def reconstruct(unpickler: BaseUnpickler, kind: Any, base: Any, content: Any) -> Object:
    """How protocols 0 and 1 create an instance. `content` is its value as the built-in class `base`."""
    instance = unpickler.instance(kind, ())
    if isinstance(content, dict):
        instance.entries = content
    elif isinstance(content, list):
        instance.items = content
    elif content is not None:
        instance.arguments = (content,)
    return instance


def new_object(unpickler: BaseUnpickler, kind: Any, *arguments: Any) -> Any:
    return unpickler.call(kind, arguments)


def rebuild_array(
    unpickler: BaseUnpickler, function: Any, arguments: Any, state: Any, extra: Any = None
) -> Any:
    """dill and JAX wrap the three parts of NumPy's own recipe in one call."""
    unpickler.unplaced.append(("<attributes of an array>", extra))
    return unpickler.build(unpickler.call(function, arguments), state)


def joblib_array(unpickler: BaseUnpickler) -> arrays.Unfinished:
    """joblib pickles only a description of an array, and writes the data straight after it."""

    def finish(state: dict[str, Any]) -> Any:
        cursor, descr, shape = unpickler.cursor, state["dtype"].state, [int(n) for n in state["shape"][:65]]
        assert cursor is not None
        if arrays.holds_objects(descr):
            return unpickler.load(cursor)
        if state.get("numpy_array_alignment_bytes") is not None:
            cursor.take(cursor.take(1)[0])
        size = math.prod(shape) * arrays.item_size(descr)
        if not 0 <= size <= cursor.remaining:
            raise InputError(f"{cursor.place}: an array of {size} bytes is due; the file may be cut off")
        return arrays.make_array(descr, shape, state["order"] == "F", cursor.span(size))

    return arrays.Unfinished("a joblib array", finish)


# Calls that define a class or a function whose module could not be imported, with where its name is among
# their arguments.
_DEFINITIONS = {
    "_create_type": 1,
    "_create_function": 2,
    "_create_namedtuple": 0,
    "_import_module": 0,
    "_make_skeleton_class": 1,
    "_make_skeleton_enum": 1,
    "_make_function": 2,
    "_make_skel_func": None,
    "_fill_function": None,
    "subimport": 0,
}


def defined_name(call: Any) -> str | None:
    """The name of the class or function, if this call defines one by value."""
    function = call.type if isinstance(call, Object) else None
    if not isinstance(function, Global) or function.name not in _DEFINITIONS:
        return None
    if not any(part in ("dill", "cloudpickle") for part in function.module.split(".")):
        return None
    position = _DEFINITIONS[function.name]
    names = () if position is None else call.arguments[position : position + 1]
    return names[0] if names and isinstance(names[0], str) else "a function"
