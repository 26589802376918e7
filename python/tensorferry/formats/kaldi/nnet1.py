"""nnet1: a chain of components, each a marker, two dimensions, options and unlabelled weights."""

from __future__ import annotations

from tensorferry.errors import InputError
from tensorferry.formats.kaldi import fields
from tensorferry.formats.kaldi.reader import Reader
from tensorferry.formats.kaldi.writer import Writer
from tensorferry.networks.kaldi import Description, Item, option, values
from tensorferry.tree import join

_END = "<!EndOfComponent>"
_LSTM = "w_gifo_x:G,I w_gifo_r:G,R bias:G peephole_i_c:C peephole_f_c:C peephole_o_c:C w_r_m:R,C"

# The unlabelled values of each component: an item code, or a tensor's name and sizes (see `_sizes`).
_BODIES = {
    "AffineTransform": "weight:O,I bias:O",
    "LinearTransform": "weight:O,I",
    "BlockSoftmax": "iv",
    "ParametricRelu": "alpha:O beta:O",
    "Splice": "iv",
    "Copy": "iv",
    "AddShift": "shift:O",
    "Rescale": "scale:O",
    "Rbm": "w w vis_hid:O,I vis_bias:I hid_bias:O",
    "KlHmm": "kl_stats:O,I",
    "RecurrentComponent": "w_forward:O,I w_recurrent:O,O bias:O",
    "ConvolutionalComponent": "filters:?,K bias:?",
    "Convolutional2DComponent": "filters:?,? bias:?",
    "LstmProjected": _LSTM,
    "BlstmProjected": " ".join(f"{side}_{entry}" for side in "fb" for entry in _LSTM.split()),
    "Fsmn": "l_filter:L,O r_filter:A,O",
    **dict.fromkeys(
        [
            "Sigmoid",
            "Tanh",
            "Softmax",
            "HiddenSoftmax",
            "Dropout",
            "LengthNormComponent",
            "MaxPoolingComponent",
            "AveragePoolingComponent",
            "FramePoolingComponent",
            "SimpleSentenceAveragingComponent",
            "SentenceAveragingComponent",
            "ParallelComponent",
            "MultiBasisComponent",
            "MaxPooling2DComponent",
            "AveragePooling2DComponent",
            "ReLU",
            "RectifiedLinear",
        ],
        "",
    ),
}
_TYPES = {name.lower(): name for name in _BODIES} | {
    "lstmprojectedstreams": "LstmProjected",
    "blstmprojectedstreams": "BlstmProjected",
    "biasedlinearity": "AffineTransform",
    "expand": "Splice",
}
_NESTING = ("SentenceAveragingComponent", "ParallelComponent", "MultiBasisComponent")


def read(reader: Reader, prefix: str = "") -> Description:
    opened = reader.accept("<Nnet>")
    components: list[Description] = []
    while not (closed := reader.accept("</Nnet>")) and reader.stream.ahead() != "end":
        if not reader.accept("<Nnet>"):  # Kaldi skips a stray one, as where two files were joined.
            previous = components[-1]["output_dim"] if components else None
            components.append(_read_component(reader, join(prefix, len(components)), previous))
    if opened and not closed:
        reader.fail("the data ends before </Nnet>; the file may be cut off (if it is whole, add that token)")
    return {"kind": "nnet1", "opened": opened, "closed": closed, "components": components}


def write(writer: Writer, network: Description) -> None:
    if network["opened"]:
        writer.lines("<Nnet>")
    for component in network["components"]:
        writer.token(component["marker"])
        writer.integers(component["output_dim"], component["input_dim"])
        writer.newline()
        writer.items(component["items"], write)
        # Kaldi misreads these two if nothing closes them.
        if component["closed"] or (
            not writer.binary and component["type"] in ("Dropout", "MultiBasisComponent")
        ):
            writer.lines(_END)
        elif component["items"] and component["items"][-1][0] not in ("M", "V", "iv", "net"):
            writer.newline()
    if network["closed"]:
        writer.lines("</Nnet>")


def component_ahead(reader: Reader, input_dim: int | None) -> bool:
    """Whether the next token starts a component: a known marker, or any other with two fitting dimensions."""
    token = reader.peek_token() or ""
    if token.strip("<>").lower() in _TYPES:
        return True
    if not token or fields.codes("", token) is not None:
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


def _read_component(reader: Reader, name: str, previous_dim: int | None) -> Description:
    if reader.stream.ahead() != "token":
        reader.fail(f"expected the marker of component {name} but found {reader.cursor.lookahead(24)!r}")
    marker = reader.stream.token()
    output_dim, input_dim = reader.stream.integers(2)
    kind = _TYPES.get(marker.strip("<>").lower(), marker.strip("<>"))
    if min(output_dim, input_dim) < 0 or previous_dim not in (None, input_dim):
        before = "" if previous_dim is None else f", but the one before it gives {previous_dim}"
        reader.fail(f"component {name}, {marker}, takes {input_dim} inputs to {output_dim} outputs{before}")
    component: Description = {
        "type": kind,
        "marker": marker,
        "output_dim": output_dim,
        "input_dim": input_dim,
        "items": [],
    }
    try:
        _read_body(reader, component, name)
    except InputError as error:
        raise (
            error
            if " (in component " in str(error)
            else type(error)(f"{error} (in component {name}, {marker})")
        ) from None
    return {**component, "closed": reader.accept(_END)}


def _read_body(reader: Reader, component: Description, name: str) -> None:
    kind, items = component["type"], component["items"]
    pending = _BODIES.get(kind, "").split()
    start = reader.cursor.offset
    while True:
        ahead, token = reader.stream.ahead(), reader.peek_token()
        if kind == "Fsmn" and len(pending) == 1 and ahead != "array" and not option(items, "ROrder", 1):
            pending = []  # With no right context, its filter may be left out.
        if (
            token == "<Nnet>"
            and kind in _NESTING
            and (kind != _NESTING[0] or not items)
            and not _is_full(items)
        ):
            with reader.nested():
                items.append(["net", read(reader, join(name, _nested_name(kind, items)))])
        elif (
            ahead == "end"
            or token in (_END, "</Nnet>", "<Nnet>")
            or (
                token
                and component_ahead(reader, component["output_dim"])
                and not _is_option(kind, token, pending)
            )
        ):
            if pending:
                cause = "the data ends; the file may be cut off" if ahead == "end" else f"found {token}"
                reader.fail(f"expected {pending[0].split(':')[0]!r} but {cause}")
            return
        elif token:
            items += _read_option(reader, kind, name, pending)
        elif pending:
            items.append(_read_unlabelled(reader, pending.pop(0), component, name))
        elif kind == "FramePoolingComponent":
            items.append(reader.value("V", join(name, f"weight{len(values(items, 'V'))}")))
        elif kind in _BODIES and (reader.stream.binary or ahead != "array"):
            reader.fail(f"expected a token but found {reader.cursor.lookahead(24)!r}")
        else:
            label = ("weight", "bias", "data")[min(len(values(items, "M", "V")), 2)]
            items.append(reader.unknown_value(join(name, label), component["marker"], start))


def _is_full(items: list[Item]) -> bool:
    return bool(items) and items[-1][0] == "net"


def _is_option(kind: str, token: str, pending: list[str]) -> bool:
    """An unknown token before a component's weights is an option, whatever follows it."""
    return bool(pending) and token.strip("<>").lower() not in _TYPES


def _read_option(reader: Reader, kind: str, name: str, pending: list[str]) -> list[Item]:
    token = reader.peek_token() or ""
    if not pending or fields.codes(kind, token) is not None:
        return reader.field(kind, name)
    # The component's own weights come next, so an unknown option takes no array.
    start = reader.cursor.offset
    items: list[Item] = [reader.stream.token()]
    while reader.stream.ahead() not in ("token", "array", "end"):
        items.append(reader.unknown_value(name, token, start))
    return items


def _nested_name(kind: str, items: list[Item]) -> str:
    count = len(values(items, "net"))
    if kind != "MultiBasisComponent":
        return f"nested{count}"
    return f"basis{count - 1}" if count else "selector"


def _read_unlabelled(reader: Reader, entry: str, component: Description, name: str) -> Item:
    field, _, layout = entry.partition(":")
    if not layout:
        return reader.value(field)
    sizes = _sizes(component)
    shape = tuple(sizes[letter] for letter in layout.split(","))
    return reader.value("M" if len(shape) == 2 else "V", join(name, field), shape if shape[0] else None)


def _sizes(component: Description) -> dict[str, int]:
    """The sizes that the header and the options imply; -1 where they leave one open."""
    items, outputs, inputs = component["items"], component["output_dim"], component["input_dim"]
    cells, stride = option(items, "CellDim", -1), option(items, "PatchStride", 0)
    return {
        "?": -1,
        "O": outputs,
        "I": inputs,
        "C": cells,
        "G": 4 * cells if cells >= 0 else -1,  # the four gates
        "R": outputs // 2 if component["type"] == "BlstmProjected" else outputs,
        "K": inputs // stride * option(items, "PatchDim", 0) if stride > 0 else -1,  # a filter's length
        "L": option(items, "LOrder", -1),
        "A": option(items, "ROrder", -1),  # the frames ahead
    }
