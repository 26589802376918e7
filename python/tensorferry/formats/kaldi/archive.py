"""Kaldi's tables: archives of keyed matrices, vectors or integer lists, and scripts that point into them."""

from __future__ import annotations

import os
import re
from functools import cache

from tensorferry import _core, dtypes
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about, listing
from tensorferry.files.names import is_command, is_url
from tensorferry.files.source import Source
from tensorferry.files.text import read_text
from tensorferry.formats import Target
from tensorferry.formats.kaldi.writer import Writer
from tensorferry.tensor import Tensor, to_list
from tensorferry.tree import Namer

_KEY = rb"[^\x00-\x20<\[{#\x80-\xbf][^\x00-\x20]*"
_ARCHIVE = re.compile(
    _KEY + rb"(?: \x00B|[ \t]+(?:\[(?:\s|\]|[-\d.]+\s)|(?:-?\d+[ \t]*)(?:[ \t][-\d \t]*)?(?:\r?\n|$)))"
)
_SCRIPT = re.compile(
    _KEY + rb"[ \t]+([^\r\n\x00]+(?::\d+|\||\.(?:mat|vec|ark))(?:\[[\d:,]*\])?)[ \t]*(?:\r?\n|$)"
)
_LOCATION = re.compile(r"(?P<path>.*?)(?::(?P<offset>\d{1,18}))?(?:\[(?P<ranges>[\d:,]*)\])?")


def recognise(source: Source) -> bool:
    return bool(_ARCHIVE.match(source.text_head) or _SCRIPT.match(source.text_head))


def read(source: Source) -> Checkpoint:
    if not _ARCHIVE.match(source.text_head) and _SCRIPT.match(source.text_head):
        return _checkpoint(_read_script(source), "ark")
    stream = _core.KaldiReader(source.span, source.text_start)
    objects = _core.Limit("objects")
    entries = []
    while stream.cursor.remaining:
        key = stream.token()
        with about(f"entry {key!r}"):
            entries.append((key, _read_object(stream)))
        objects.check(len(entries), source.location)
        stream.cursor.skip_space()
    return _checkpoint(entries, "ark" if stream.binary else "ark-text")


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan:
    target.warn_if_flattened(checkpoint)
    writer = Writer(checkpoint, target, binary=target.format == "ark")
    for name, tensor in checkpoint.items():
        writer.token(name or "data")
        writer.header()
        if tensor.ndim == 1 and dtypes.kind(tensor.dtype) in ("int", "uint"):
            with about(f"tensor {name!r}"):
                numbers = to_list(tensor.cast("int32"))
            writer.integers(*([len(numbers)] if writer.binary else []), *numbers)
            writer.newline()
        else:
            writer.bare_array(name, tensor)
    return writer.finish()


def _checkpoint(entries: list[tuple[str, Tensor]], format_name: str) -> Checkpoint:
    namer = Namer()
    checkpoint = Checkpoint({namer(key): tensor for key, tensor in entries}, format=format_name)
    if namer.renamed:
        checkpoint.warn(f"keys are repeated; the later entries are {listing(namer.renamed)}")
    return checkpoint


def _read_object(stream: _core.KaldiReader) -> Tensor:
    """An archive does not say what its entries are, so each is judged by how it starts."""
    stream.read_header()
    is_array = (
        stream.ahead() == "array"
        if stream.binary
        else stream.cursor.lookahead(64).lstrip(b" \t").startswith(b"[")
    )
    if not is_array:
        return Tensor(stream.alignment())
    view, ragged = stream.array("float32")
    if ragged:
        raise InputError(f"{stream.cursor.place}: the matrix that ends here has rows of different lengths")
    return Tensor(view)


def _read_script(script: Source) -> list[tuple[str, Tensor]]:
    @cache
    def open_file(path: str) -> _core.Span:
        if is_command(path):
            raise InputError(
                f"{path!r} is a shell command, and tensorferry runs none; use copy-feats to make an archive"
            )
        if path == "-" or is_url(path):
            raise InputError(f"{path!r} is not a file")
        # Kaldi looks in the working directory. A script that was moved with its archives means its own folder.
        beside = os.path.join(os.path.dirname(script.location), path)
        if script.is_local and (os.path.isfile(path) or os.path.isfile(beside)):
            return Source.open(path if os.path.isfile(path) else beside, script.inputs).span
        if found := script.sibling(os.path.basename(path) if script.is_local else path):
            return found.span
        raise InputError(f"{path!r} is neither in the working directory nor beside the script")

    entries = []
    for number, line in enumerate(read_text(script).split("\n"), 1):
        if not line.strip():
            continue
        with about(f"{script.location}, line {number}"):
            key, *rest = line.split(None, 1)
            location = _LOCATION.fullmatch(rest[0].strip()) if rest else None
            if location is None:
                raise InputError(f"the key {key!r} has no file name")
            tensor = _read_object(
                _core.KaldiReader(open_file(location["path"]), int(location["offset"] or 0))
            )
            entries.append((key, _cut(tensor, location["ranges"] or "")))
    return entries


def _cut(tensor: Tensor, ranges: str) -> Tensor:
    """Both ends of a range are inclusive. Like Kaldi, allow the rows to end up to three frames late."""
    for axis, bounds in enumerate(ranges.split(",")):
        if bounds not in ("", ":"):
            first, last = map(int, bounds.split(":"))
            if axis == 0 and tensor.shape[0] <= last < tensor.shape[0] + 3:
                last = tensor.shape[0] - 1
            tensor = tensor.narrow(axis, first, last - first + 1)
    return tensor
