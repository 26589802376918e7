"""nnet1: a chain of components, each a marker, two dimensions, options and unlabelled weights."""

from __future__ import annotations

from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError
from tensorferry.formats.kaldi.file import fields
from tensorferry.formats.kaldi.file.reader import StreamReader
from tensorferry.formats.kaldi.file.writer import StreamWriter
from tensorferry.formats.kaldi.network.layers import nested_name
from tensorferry.formats.kaldi.network.nnet1 import BODIES, NESTING, Slot, Weights, shape_of
from tensorferry.formats.kaldi.network.records import (
    Array,
    IntegerVector,
    Item,
    Nnet1,
    Nnet1Component,
    integer_after,
)

_END = "<!EndOfComponent>"
_TYPES = {name.lower(): name for name in BODIES} | {
    "lstmprojectedstreams": "LstmProjected",
    "blstmprojectedstreams": "BlstmProjected",
    "biasedlinearity": "AffineTransform",
    "expand": "Splice",
}


def read(reader: StreamReader, prefix: str = "") -> Nnet1:
    opened = reader.accept("<Nnet>")
    components: list[Nnet1Component] = []
    while not (closed := reader.accept("</Nnet>")) and reader.stream.ahead() != "end":
        if not reader.accept("<Nnet>"):  # Kaldi skips a stray one, as where two files were joined.
            previous = components[-1].output_dim if components else None
            components.append(_read_component(reader, join(prefix, len(components)), previous))
    if opened and not closed:
        reader.fail("the data ends before </Nnet>; the file may be cut off (if it is whole, add that token)")
    return Nnet1(components, opened, closed)


def write(writer: StreamWriter, network: Nnet1) -> None:
    if network.opened:
        writer.lines("<Nnet>")
    for component in network.components:
        writer.token(component.marker)
        writer.integers(component.output_dim, component.input_dim)
        writer.newline()
        for item in component.items:
            write(writer, item) if isinstance(item, Nnet1) else writer.item(item)
        # Kaldi misreads these two if nothing closes them.
        if component.closed or (not writer.binary and component.type in ("Dropout", "MultiBasisComponent")):
            writer.lines(_END)
        elif component.items and not isinstance(component.items[-1], Array | IntegerVector | Nnet1):
            writer.newline()
    if network.closed:
        writer.lines("</Nnet>")


def component_ahead(reader: StreamReader, input_dim: int | None) -> bool:
    """Whether the next token starts a component: a known marker, or any other with two fitting dimensions."""
    token = reader.peek_token() or ""
    if token.strip("<>").lower() in _TYPES:
        return True
    if not token or fields.types_after("", token) is not None:
        return False
    with reader.looking_ahead():
        reader.stream.token()
        if reader.stream.ahead() != "number":
            return False
        reader.stream.integer() if reader.stream.binary else reader.stream.token()
        if reader.stream.ahead() != "number":
            return False
        second = str(reader.stream.integer()) if reader.stream.binary else reader.stream.token()
    return second.isdigit() and input_dim in (None, int(second))


def _read_component(reader: StreamReader, name: str, previous_dim: int | None) -> Nnet1Component:
    if reader.stream.ahead() != "token":
        reader.fail(f"expected the marker of component {name} but found {reader.cursor.lookahead(24)!r}")
    marker = reader.stream.token()
    output_dim, input_dim = reader.stream.integers(2)
    kind = _TYPES.get(marker.strip("<>").lower(), marker.strip("<>"))
    if min(output_dim, input_dim) < 0 or previous_dim not in (None, input_dim):
        before = "" if previous_dim is None else f", but the one before it gives {previous_dim}"
        reader.fail(f"component {name}, {marker}, takes {input_dim} inputs to {output_dim} outputs{before}")
    component = Nnet1Component(kind, marker, output_dim, input_dim, [], closed=False)
    try:
        _read_body(reader, component, name)
    except InputError as error:
        raise (
            error
            if " (in component " in str(error)
            else type(error)(f"{error} (in component {name}, {marker})")
        ) from None
    return component._replace(closed=reader.accept(_END))


def _read_body(reader: StreamReader, component: Nnet1Component, name: str) -> None:
    kind, items = component.type, component.items
    pending = list(BODIES.get(kind, ()))
    start = reader.cursor.offset
    while True:
        ahead, token = reader.stream.ahead(), reader.peek_token()
        if (
            kind == "Fsmn"
            and len(pending) == 1
            and ahead != "array"
            and not integer_after(items, "ROrder", 1)
        ):
            pending = []  # With no right context, its filter may be left out.
        if (
            token == "<Nnet>"
            and kind in NESTING
            and (kind != "SentenceAveragingComponent" or not items)
            and not _ends_in_network(items)
        ):
            with reader.nested():
                items.append(read(reader, join(name, nested_name(kind, _count(items, Nnet1)))))
        elif (
            ahead == "end"
            or token in (_END, "</Nnet>", "<Nnet>")
            or (
                token
                and component_ahead(reader, component.output_dim)
                and not _is_option(kind, token, pending)
            )
        ):
            if pending:
                cause = "the data ends; the file may be cut off" if ahead == "end" else f"found {token}"
                wanted = pending[0].name if isinstance(pending[0], Weights) else pending[0]
                reader.fail(f"expected {wanted!r} but {cause}")
            return
        elif token:
            items += _read_option(reader, kind, name, pending)
        elif pending:
            items.append(_read_unlabelled(reader, pending.pop(0), component, name))
        elif kind == "FramePoolingComponent":
            items.append(reader.value("vector", join(name, f"weight{_count(items, Array)}")))
        elif kind in BODIES and (reader.stream.binary or ahead != "array"):
            reader.fail(f"expected a token but found {reader.cursor.lookahead(24)!r}")
        else:
            label = ("weight", "bias", "data")[min(_count(items, Array), 2)]
            items.append(reader.unknown_value(join(name, label), component.marker, start))


def _ends_in_network(items: list[Item]) -> bool:
    return bool(items) and isinstance(items[-1], Nnet1)


def _is_option(kind: str, token: str, pending: list[Slot]) -> bool:
    """An unknown token before a component's weights is an option, whatever follows it."""
    return bool(pending) and token.strip("<>").lower() not in _TYPES


def _read_option(reader: StreamReader, kind: str, name: str, pending: list[Slot]) -> list[Item]:
    token = reader.peek_token() or ""
    if not pending or fields.types_after(kind, token) is not None:
        return reader.field(kind, name)
    # The component's own weights come next, so an unknown option takes no array.
    start = reader.cursor.offset
    items: list[Item] = [reader.stream.token()]
    while reader.stream.ahead() not in ("token", "array", "end"):
        items.append(reader.unknown_value(name, token, start))
    return items


def _read_unlabelled(reader: StreamReader, slot: Slot, component: Nnet1Component, name: str) -> Item:
    if not isinstance(slot, Weights):
        return reader.value(slot)
    shape = shape_of(slot, component)
    kind = "matrix" if len(shape) == 2 else "vector"
    return reader.value(kind, join(name, slot.name), shape if shape[0] else None)


def _count(items: list[Item], kind: type) -> int:
    return sum(isinstance(item, kind) for item in items)
