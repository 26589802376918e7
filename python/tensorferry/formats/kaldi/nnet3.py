"""nnet3, and nnet2, whose components are framed the same way: tokens and values up to a closing token."""

from __future__ import annotations

from tensorferry.errors import InputError
from tensorferry.formats.kaldi.reader import Reader
from tensorferry.formats.kaldi.writer import Writer
from tensorferry.networks.kaldi import Description, Item
from tensorferry.tree import join


def read(reader: Reader, has_suffix: bool) -> Description:
    """In a final.mdl, priors follow the network."""
    is_nnet3 = reader.peek_token() == "<Nnet3>"
    network = _read_nnet3(reader) if is_nnet3 else _read_nnet2(reader)
    if has_suffix and is_nnet3:
        network["suffix"] = []
        while reader.peek_token() and "<Priors>" not in network["suffix"]:
            network["suffix"] += reader.field("", "")
        if "<Priors>" not in network["suffix"]:
            reader.expect("<Priors>")
    elif has_suffix:
        network["suffix"] = [reader.value("V", "priors")]
    return network


def write(writer: Writer, network: Description) -> None:
    is_nnet3 = network["kind"] == "nnet3"
    writer.token("<Nnet3>" if is_nnet3 else "<Nnet>")
    if is_nnet3:
        if not all(line.strip() and "\n" not in line for line in network["config"]):
            raise InputError("the network's description has a config line that is not one line")
        writer.raw("\n" + "".join(line + "\n" for line in network["config"]) + "\n")
    writer.items(["<NumComponents>", ["i", len(network["components"])]])
    writer.newline() if is_nnet3 else writer.token("<Components>")
    for component in network["components"]:
        if is_nnet3:
            writer.items(["<ComponentName>", component["name"]])
        _write_component(writer, component)
        writer.newline()
    writer.items(["</Nnet3>"] if is_nnet3 else ["</Components>", "</Nnet>"])
    writer.items(network.get("suffix", []))
    if "suffix" not in network:
        writer.newline()


def read_loose_fields(reader: Reader) -> list[Item]:
    """Any other object made of tokens and values, such as a GMM or a PLDA model."""
    items: list[Item] = []
    open_tags: list[str] = []
    gaussians = 0
    while token := reader.peek_token():
        gaussians += token == "<DiagGMM>"
        if token in ("<DiagGMM>", "<Plda>") or not items:
            open_tags.append(token)
        elif token.replace("/", "") in open_tags:
            open_tags.remove(token.replace("/", ""))
        items += reader.field("", str(gaussians - 1) if gaussians else "")
    if unclosed := [tag for tag in open_tags if tag != "<DIMENSION>"]:
        reader.fail(f"{unclosed[-1]} is never closed, so this is not a Kaldi model or it is cut off")
    if reader.stream.ahead() != "end":
        reader.fail(f"expected a token but found {reader.cursor.lookahead(24)!r}")
    return items


def _read_nnet3(reader: Reader) -> Description:
    reader.expect("<Nnet3>")
    config: list[str] = []
    reader.cursor.skip_space()
    # The config is plain text, even in a binary file.
    while not reader.cursor.lookahead(15).startswith(b"<NumComponents>"):
        config.append(reader.cursor.line().removesuffix("\r"))
        reader.cursor.skip_space()
    components = []
    names = set()
    for _ in range(_count(reader)):
        reader.expect("<ComponentName>")
        name = reader.stream.token()
        if name in names:
            reader.fail(f"two components are named {name!r}")
        names.add(name)
        components.append({"name": name, **_read_component(reader, name)})
    reader.expect("</Nnet3>")
    return {"kind": "nnet3", "config": config, "components": components}


def _read_nnet2(reader: Reader) -> Description:
    reader.expect("<Nnet>")
    count = _count(reader)
    reader.expect("<Components>")
    components = [_read_component(reader, str(index)) for index in range(count)]
    reader.expect("</Components>")
    reader.expect("</Nnet>")
    return {"kind": "nnet2", "components": components}


def _count(reader: Reader) -> int:
    reader.expect("<NumComponents>")
    return reader.stream.integer()


def _read_component(reader: Reader, name: str) -> Description:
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
        if token == "<NumComponents>":
            with reader.nested():
                items += [
                    ["component", _read_component(reader, join(name, index))] for index in range(items[-1][1])
                ]
    return {"type": kind, "items": items, "closing": reader.stream.token()}


def _write_component(writer: Writer, component: Description) -> None:
    writer.token(f"<{component['type']}>")
    writer.items(component["items"], _write_component)
    writer.token(component["closing"])
