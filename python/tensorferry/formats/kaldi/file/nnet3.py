"""nnet3, and nnet2, whose components are framed the same way: tokens and values up to a closing token."""

from __future__ import annotations

from tensorferry.checkpoint.tree import join
from tensorferry.formats.kaldi.file import fields
from tensorferry.formats.kaldi.file.reader import StreamReader
from tensorferry.formats.kaldi.file.writer import StreamWriter
from tensorferry.formats.kaldi.network.records import Component, Integer, Item, Nnet2, Nnet3


def read(reader: StreamReader) -> Nnet2 | Nnet3:
    return _read_nnet3(reader) if reader.peek_token() == "<Nnet3>" else _read_nnet2(reader)


def read_suffix(reader: StreamReader, network: Nnet2 | Nnet3) -> list[Item]:
    """What follows the network in a final.mdl, up to its priors."""
    if isinstance(network, Nnet2):
        return [reader.value("vector", "priors")]
    suffix: list[Item] = []
    while reader.peek_token() and "<Priors>" not in suffix:
        suffix += reader.field("", "")
    if "<Priors>" not in suffix:
        reader.expect("<Priors>")
    return suffix


def write(writer: StreamWriter, network: Nnet2 | Nnet3, suffix: list[Item] | None) -> None:
    is_nnet3 = isinstance(network, Nnet3)
    writer.token("<Nnet3>" if is_nnet3 else "<Nnet>")
    if isinstance(network, Nnet3):
        writer.raw("\n" + "".join(line + "\n" for line in network.config) + "\n")
    writer.items(["<NumComponents>", Integer(len(network.components))])
    writer.newline() if is_nnet3 else writer.token("<Components>")
    for name, component in network.components.items():
        if is_nnet3:
            writer.items(["<ComponentName>", name])
        _write_component(writer, component)
        writer.newline()
    writer.items(["</Nnet3>"] if is_nnet3 else ["</Components>", "</Nnet>"])
    writer.newline() if suffix is None else writer.items(suffix)


def read_loose_fields(reader: StreamReader) -> list[Item]:
    """Any other object made of tokens and values, such as a GMM or a PLDA model."""
    items: list[Item] = []
    open_tags: list[str] = []
    gaussians = 0
    kind = (reader.peek_token() or "").strip("<>")
    reader.has_doubles = kind in fields.DOUBLE_OBJECTS
    while token := reader.peek_token():
        gaussians += token == "<DiagGMM>"
        if token in ("<DiagGMM>", "<Plda>") or not items:
            open_tags.append(token)
        elif token.replace("/", "") in open_tags:
            open_tags.remove(token.replace("/", ""))
        items += reader.field(kind, str(gaussians - 1) if gaussians else "")
    if unclosed := [tag for tag in open_tags if tag != "<DIMENSION>"]:
        reader.fail(f"{unclosed[-1]} is never closed, so this is not a Kaldi model or it is cut off")
    if reader.stream.ahead() != "end":
        reader.fail(f"expected a token but found {reader.cursor.lookahead(24)!r}")
    return items


def _read_nnet3(reader: StreamReader) -> Nnet3:
    reader.expect("<Nnet3>")
    config: list[str] = []
    reader.cursor.skip_space()
    # The config is plain text, even in a binary file.
    while not reader.cursor.lookahead(15).startswith(b"<NumComponents>"):
        config.append(reader.cursor.line().removesuffix("\r"))
        reader.cursor.skip_space()
    components = {}
    for _ in range(_count(reader)):
        reader.expect("<ComponentName>")
        name = reader.stream.token()
        if name in components:
            reader.fail(f"two components are named {name!r}")
        components[name] = _read_component(reader, name)
    reader.expect("</Nnet3>")
    return Nnet3(config, components)


def _read_nnet2(reader: StreamReader) -> Nnet2:
    reader.expect("<Nnet>")
    count = _count(reader)
    reader.expect("<Components>")
    components = {name: _read_component(reader, name) for name in map(str, range(count))}
    reader.expect("</Components>")
    reader.expect("</Nnet>")
    return Nnet2(components)


def _count(reader: StreamReader) -> int:
    reader.expect("<NumComponents>")
    return reader.stream.integer()


def _read_component(reader: StreamReader, name: str) -> Component:
    if reader.stream.ahead() != "token":
        reader.expect(f"the type of component {name!r}")
    kind = reader.stream.token().strip("<>")
    closing = f"</{kind}>"
    items: list[Item] = []
    # Old files close SumGroup with its opening token.
    while (token := reader.peek_token()) != closing and (token, kind) != (f"<{kind}>", "SumGroupComponent"):
        if token in (None, "<ComponentName>", "</Nnet3>", "</Components>"):
            reader.expect(closing)
        items += reader.field(kind, name)
        if token == "<NumComponents>" and isinstance(count := items[-1], Integer):
            with reader.nested():
                items += [_read_component(reader, join(name, index)) for index in range(count.value)]
    return Component(kind, items, reader.stream.token())


def _write_component(writer: StreamWriter, component: Component) -> None:
    writer.token(f"<{component.type}>")
    for item in component.items:
        _write_component(writer, item) if isinstance(item, Component) else writer.item(item)
    writer.token(component.closing)
