"""The transition model at the start of a final.mdl. Its topology is the one part that differs between modes.

A topology entry is {"phones", "states"}, and a state is [pdf class, self-loop class, [[destination, probability]]].
"""

from __future__ import annotations

import base64
from typing import Any

from tensorferry import _core, dtypes
from tensorferry.formats.kaldi.reader import Reader
from tensorferry.formats.kaldi.writer import Writer
from tensorferry.networks.kaldi import Description
from tensorferry.tensor import Tensor

_WIDTHS = {"<Triples>": 3, "<Tuples>": 4}
_NO_CLASS = -1


def read(reader: Reader) -> Description:
    reader.expect("<TransitionModel>")
    reader.expect("<Topology>")
    topology = _read_binary_topology(reader) if reader.stream.binary else _read_text_topology(reader)
    reader.expect("</Topology>")
    table = "<Tuples>" if reader.peek_token() == "<Tuples>" else "<Triples>"
    reader.expect(table)
    rows = reader.stream.integers(reader.stream.integer() * _WIDTHS[table])
    reader.expect("</" + table[1:])
    reader.expect("<LogProbs>")
    log_probs = reader.bare_array()
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    _core.Limit("objects").check(log_probs.size, "the transition model")
    # These belong to the decoder, not the network, so they travel in the description and are never cast.
    stored = {"dtype": log_probs.dtype, "base64": base64.b64encode(log_probs.tobytes()).decode()}
    return {"topology": topology, "table": table, "rows": rows, "log_probs": stored}


def write(writer: Writer, model: Description) -> None:
    table, rows = model["table"], model["rows"]
    width = _WIDTHS[table]
    writer.lines("<TransitionModel>", "<Topology>")
    (_write_binary_topology if writer.binary else _write_text_topology)(writer, model["topology"])
    writer.lines("</Topology>")
    writer.items([table, ["i", len(rows) // width]])
    for start in range(0, len(rows), width):
        writer.newline()
        writer.integers(*rows[start : start + width])
    writer.newline()
    writer.lines("</" + table[1:], "<LogProbs>")
    data, dtype = base64.b64decode(model["log_probs"]["base64"]), model["log_probs"]["dtype"]
    writer.bare_array(
        "LogProbs", Tensor(_core.View(_core.Span.copy(data), dtype, [len(data) // dtypes.item_size(dtype)]))
    )
    writer.lines("</LogProbs>", "</TransitionModel>")


def _has_self_loop_classes(topology: list[Description]) -> bool:
    return any(state[0] != state[1] for entry in topology for state in entry["states"])


def _read_transition(reader: Reader) -> list[Any]:
    return [reader.stream.integer(), reader.value("f")[1]]


def _read_binary_topology(reader: Reader) -> list[Description]:
    stream = reader.stream
    stream.int_vector(1)  # the phones, which the next vector tells as well
    phones_of_entry: dict[int, list[int]] = {}
    for phone, entry in enumerate(stream.int_vector(1)):
        phones_of_entry.setdefault(entry, []).append(phone)
    count = stream.integer()
    two_classes = count == -1
    topology = []
    for entry in range(stream.integer() if two_classes else count):
        states = []
        for _ in range(stream.integer()):
            classes = stream.integers(2 if two_classes else 1)
            states.append(
                [classes[0], classes[-1], [_read_transition(reader) for _ in range(stream.integer())]]
            )
        topology.append({"phones": phones_of_entry.get(entry, []), "states": states})
    return topology


def _write_binary_topology(writer: Writer, topology: list[Description]) -> None:
    entry_of_phone = {phone: index for index, entry in enumerate(topology) for phone in entry["phones"]}
    table_size = max(entry_of_phone, default=-1) + 1
    _core.Limit("objects").check(table_size, "the number of the last phone")
    writer.int_vector(sorted(entry_of_phone))
    writer.int_vector([entry_of_phone.get(phone, -1) for phone in range(table_size)])
    two_classes = _has_self_loop_classes(topology)
    writer.integers(*([-1] if two_classes else []), len(topology))
    for entry in topology:
        writer.integers(len(entry["states"]))
        for forward, self_loop, arcs in entry["states"]:
            writer.integers(forward, *([self_loop] if two_classes else []), len(arcs))
            writer.items(
                item for destination, probability in arcs for item in (["i", destination], ["f", probability])
            )


def _read_text_topology(reader: Reader) -> list[Description]:
    stream = reader.stream
    topology = []
    while reader.accept("<TopologyEntry>"):
        reader.expect("<ForPhones>")
        phones, states = [], []
        while not reader.accept("</ForPhones>"):
            phones.append(stream.integer())
        while reader.accept("<State>"):
            stream.integer()
            forward = (
                stream.integer()
                if reader.accept("<PdfClass>") or reader.accept("<ForwardPdfClass>")
                else _NO_CLASS
            )
            self_loop = stream.integer() if reader.accept("<SelfLoopPdfClass>") else forward
            arcs = []
            while reader.accept("<Transition>"):
                arcs.append(_read_transition(reader))
            reader.expect("</State>")
            states.append([forward, self_loop, arcs])
        reader.expect("</TopologyEntry>")
        topology.append({"phones": phones, "states": states})
    return topology


def _write_text_topology(writer: Writer, topology: list[Description]) -> None:
    two_classes = _has_self_loop_classes(topology)
    for entry in topology:
        writer.lines("<TopologyEntry>", "<ForPhones>")
        writer.integers(*entry["phones"])
        writer.newline()
        writer.lines("</ForPhones>")
        for number, (forward, self_loop, arcs) in enumerate(entry["states"]):
            writer.items(["<State>", ["i", number]])
            if forward != _NO_CLASS and two_classes:
                writer.items(["<ForwardPdfClass>", ["i", forward], "<SelfLoopPdfClass>", ["i", self_loop]])
            elif forward != _NO_CLASS:
                writer.items(["<PdfClass>", ["i", forward]])
            for destination, probability in arcs:
                writer.items(["<Transition>", ["i", destination], ["f", probability]])
            writer.lines("</State>")
        writer.lines("</TopologyEntry>")
