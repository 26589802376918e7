"""Saved objects that follow each other in one file, or that a pickle holds as bytes."""

from __future__ import annotations

from typing import Any

from tensorferry import _core
from tensorferry.checkpoint.objects import Blob, holds_tensors
from tensorferry.containers.signatures import COMPRESSIONS, kind_of
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.errors import InputError, LimitError
from tensorferry.tensors.encodings.unread import Unread
from tensorferry.tensors.tensor import Tensor

_HEAD = 256
_SEQUENTIAL = ("pickle", "stream", "npy")  # They can be written one after another into an open file.
_UNKNOWN: Any = object()


def read_sequence(unpickler: BaseUnpickler, span: _core.Span, first: str | None = None) -> Any:
    """The first object in `span`, or a list of them all if later ones hold tensors.

    `first` is the kind that the first must be, as `kind_of` calls it.
    """
    cursor = _core.Cursor(span)
    kind = first or kind_of(cursor.lookahead(_HEAD))
    values = [_read_next(unpickler, cursor, kind)]
    end_of_first = cursor.offset
    while (next_kind := kind_of(cursor.lookahead(_HEAD))) in _SEQUENTIAL:
        unpickler.spend(4)
        kind = next_kind
        values.append(_read_next(unpickler, cursor, kind))
    if kind == "npy":
        from tensorferry.containers import npy

        npy.expect_end(cursor)
    if cursor.remaining > _HEAD or cursor.lookahead(_HEAD).strip():
        rest = Bytes("bytes", cursor.span(cursor.remaining), unpickler)
        message = f"the {rest.span.size} bytes after the end of the pickle were ignored"
        if rest.content() is not None:
            values.append(rest.content())
        elif rest.span.read(0, _HEAD).strip(b"\0 \r\n")[16:]:
            unpickler.doubt(message)
        else:
            unpickler.warnings.append(message)
    if holds_tensors(values[1:]):
        unpickler.warnings.append(
            f"{len(values)} objects were saved one after another, and are read as a list"
        )
        return values
    if len(values) > 1:
        unpickler.warnings.append(
            f"the {span.size - end_of_first} bytes after the first object hold no tensors, and were ignored"
        )
    return values[0]


def _read_next(unpickler: BaseUnpickler, cursor: _core.Cursor, kind: str | None) -> Any:
    if kind == "npy":
        from tensorferry.containers import npy

        return npy.read(cursor, unpickler.load)
    if kind == "stream":
        from tensorferry.containers.unpickling.torch_stream import read_stream

        return read_stream(unpickler, cursor)
    return unpickler.load(cursor)


class Bytes(Blob):
    """Bytes in a pickle. Unless an array takes them for its data, they are searched for a checkpoint."""

    __slots__ = ("_content", "_depth", "_unpickler")

    def __init__(self, kind: str, span: _core.Span, unpickler: BaseUnpickler) -> None:
        super().__init__(kind, span)
        self._unpickler, self._depth = unpickler, unpickler.depth
        self._content = _UNKNOWN

    def content(self) -> Any:
        if self._content is _UNKNOWN:
            self._content = None
            unpickler, outer = self._unpickler, self._unpickler.depth
            said = len(unpickler.warnings), len(unpickler.doubts)
            unpickler.depth = self._depth + 1
            try:
                found = _open(unpickler, self.span)
            finally:
                unpickler.depth = outer
            if holds_tensors(found):
                self._content = found
            else:
                del unpickler.warnings[said[0] :], unpickler.doubts[said[1] :]
        return self._content


def _open(unpickler: BaseUnpickler, span: _core.Span, may_unpack: bool = True) -> Any:
    """What the bytes hold, or None if they are no saved object. Weights that cannot be read give a marker."""
    head = span.read(0, _HEAD)
    kind = kind_of(head)
    try:
        if kind:
            unpickler.check_depth(span.label)
        if kind in COMPRESSIONS:
            return _open(unpickler, unpack(span, kind), False) if may_unpack else None
        if kind in _SEQUENTIAL:
            return read_sequence(unpickler, span)
        if kind == "zip":
            return _open_zip(unpickler, span)
        if kind == "safetensors":
            return _core.read_safetensors(span, Tensor)[1]
    except LimitError:
        raise
    except InputError as error:
        # The signatures of compressions and of pickles are short, and other data can start with them.
        is_pickle = head.startswith(b"\x80") and span.read(span.size - 1) == b"."
        if kind in COMPRESSIONS or (kind == "pickle" and not is_pickle):
            return None
        return Tensor(Unread(f"it is saved data that cannot be read ({error})"))
    return kind and Tensor(Unread(f"it is an embedded {kind} file, which is read only as a file of its own"))


def unpack(span: _core.Span, compression: str) -> _core.Span:
    from tensorferry.files.unpacking import decompress

    if compression == "lz4":
        raise InputError("it is compressed with lz4, as joblib can do; unpack it with `lz4 -d` first")
    return decompress(span, span.label, compression)


def _open_zip(unpickler: BaseUnpickler, span: _core.Span) -> Any:
    from tensorferry.containers import npy, zips
    from tensorferry.containers.unpickling.torch_archive import ArchiveReader, find_root

    archive = zips.Archive(None, span)
    if find_root(archive) is not None:
        return ArchiveReader(archive, unpickler).read()
    if weights := [name for name in archive if name.endswith(zips.CHECKPOINT_SUFFIXES)]:
        return Tensor(Unread(f"it is an embedded zip archive with the file {weights[0]!r}"))
    return npy.read_members(archive, unpickler.load)
