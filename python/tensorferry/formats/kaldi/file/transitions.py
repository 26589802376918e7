"""The transition model at the start of a final.mdl. Its topology is the one part that differs between modes."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.formats.kaldi.file.reader import StreamReader
from tensorferry.formats.kaldi.file.writer import StreamWriter
from tensorferry.formats.kaldi.network.records import (
    TABLE_WIDTHS,
    HmmState,
    Integer,
    Real,
    TopologyEntry,
    TransitionModel,
)

_NO_CLASS = -1


def read(reader: StreamReader) -> TransitionModel:
    reader.expect("<TransitionModel>")
    reader.expect("<Topology>")
    topology = _read_binary_topology(reader) if reader.stream.binary else _read_text_topology(reader)
    reader.expect("</Topology>")
    table = "<Tuples>" if reader.peek_token() == "<Tuples>" else "<Triples>"
    reader.expect(table)
    rows = reader.stream.integers(reader.stream.integer() * TABLE_WIDTHS[table])
    reader.expect("</" + table[1:])
    reader.expect("<LogProbs>")
    log_probs = reader.bare_array()[0]
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    _core.Limit("objects").check(log_probs.size, "the transition model")
    return TransitionModel(topology, table, rows, log_probs)


def write(writer: StreamWriter, model: TransitionModel) -> None:
    table, rows, width = model.table, model.rows, TABLE_WIDTHS[model.table]
    writer.lines("<TransitionModel>", "<Topology>")
    (_write_binary_topology if writer.binary else _write_text_topology)(writer, model.topology)
    writer.lines("</Topology>")
    writer.items([table, Integer(len(rows) // width)])
    for start in range(0, len(rows), width):
        writer.newline()
        writer.integers(*rows[start : start + width])
    writer.newline()
    writer.lines("</" + table[1:], "<LogProbs>")
    writer.bare_array("LogProbs", model.log_probs)
    writer.lines("</LogProbs>", "</TransitionModel>")


def _has_self_loop_classes(topology: list[TopologyEntry]) -> bool:
    return any(state.forward_class != state.self_loop_class for entry in topology for state in entry.states)


def _read_transition(reader: StreamReader) -> tuple[int, float]:
    return reader.stream.integer(), reader.real().value


def _read_binary_topology(reader: StreamReader) -> list[TopologyEntry]:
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
                HmmState(classes[0], classes[-1], [_read_transition(reader) for _ in range(stream.integer())])
            )
        topology.append(TopologyEntry(phones_of_entry.get(entry, []), states))
    return topology


def _write_binary_topology(writer: StreamWriter, topology: list[TopologyEntry]) -> None:
    entry_of_phone = {phone: index for index, entry in enumerate(topology) for phone in entry.phones}
    table_size = max(entry_of_phone, default=-1) + 1
    _core.Limit("objects").check(table_size, "the number of the last phone")
    writer.int_vector(sorted(entry_of_phone))
    writer.int_vector([entry_of_phone.get(phone, -1) for phone in range(table_size)])
    two_classes = _has_self_loop_classes(topology)
    writer.integers(*([-1] if two_classes else []), len(topology))
    for entry in topology:
        writer.integers(len(entry.states))
        for forward, self_loop, arcs in entry.states:
            writer.integers(forward, *([self_loop] if two_classes else []), len(arcs))
            for destination, probability in arcs:
                writer.items([Integer(destination), Real(probability)])


def _read_text_topology(reader: StreamReader) -> list[TopologyEntry]:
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
            states.append(HmmState(forward, self_loop, arcs))
        reader.expect("</TopologyEntry>")
        topology.append(TopologyEntry(phones, states))
    return topology


def _write_text_topology(writer: StreamWriter, topology: list[TopologyEntry]) -> None:
    two_classes = _has_self_loop_classes(topology)
    for entry in topology:
        writer.lines("<TopologyEntry>", "<ForPhones>")
        writer.integers(*entry.phones)
        writer.newline()
        writer.lines("</ForPhones>")
        for number, (forward, self_loop, arcs) in enumerate(entry.states):
            writer.items(["<State>", Integer(number)])
            if forward != _NO_CLASS and two_classes:
                writer.items(
                    ["<ForwardPdfClass>", Integer(forward), "<SelfLoopPdfClass>", Integer(self_loop)]
                )
            elif forward != _NO_CLASS:
                writer.items(["<PdfClass>", Integer(forward)])
            for destination, probability in arcs:
                writer.items(["<Transition>", Integer(destination), Real(probability)])
            writer.lines("</State>")
        writer.lines("</TopologyEntry>")
