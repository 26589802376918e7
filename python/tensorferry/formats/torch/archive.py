"""Reading the zip format, the default since PyTorch 1.6, and TorchScript's variant of it."""

from __future__ import annotations

from typing import Any

from tensorferry import _core, document, dtypes
from tensorferry.checkpoint import Checkpoint
from tensorferry.containers.zips import Archive
from tensorferry.errors import InputError
from tensorferry.formats.torch.tensors import Storage, storage_type
from tensorferry.formats.torch.unpickler import TorchUnpickler
from tensorferry.objects import Object

DOCUMENT_RECORD = f"{document.KEY}.json"


def find_root(archive: Archive) -> str | None:
    """The folder that every record's name starts with."""
    roots = [name[: -len("data.pkl")] for name in archive if ("/" + name.lower()).endswith("/data.pkl")]
    return min(roots, key=len, default=None)


def read(archive: Archive) -> Checkpoint:
    reader = ArchiveReader(archive)
    root = reader.load("data")
    # A frozen TorchScript model keeps its weights as constants.
    if reader.find("constants.pkl") and isinstance(root, Object) and isinstance(root.state, dict):
        root.state.update((f"constants.{i}", value) for i, value in enumerate(reader.load("constants")))
    checkpoint = reader.unpickler.checkpoint(root)
    if reader.lacks_data():
        checkpoint.warn(
            "it seems to have been saved under torch.serialization.skip_data, with zeros for its weights"
        )
    description = reader.find(DOCUMENT_RECORD)
    return document.restore(checkpoint, archive.verified(description).read() if description else None)


class ArchiveReader:
    def __init__(self, archive: Archive) -> None:
        root = find_root(archive)
        if root is None:
            raise InputError("the zip archive has no data.pkl, so it is not a PyTorch file")
        self.unpickler = TorchUnpickler()
        self._archive = archive
        self._root = root
        self._used: list[str] = []
        order = self.find("byteorder")
        byte_order = archive.verified(order).read().strip() if order else b"little"
        if byte_order not in (b"little", b"big"):
            raise InputError(f"the byteorder record says {byte_order[:20]!r}, not little or big")
        self._big_endian = byte_order == b"big"

    def find(self, name: str) -> str | None:
        """PyTorch finds records whatever their case."""
        name = self._root + name
        return (
            name
            if name in self._archive
            else next((n for n in self._archive if n.lower() == name.lower()), None)
        )

    def load(self, stem: str) -> Any:
        self.unpickler.resolve = lambda identifier: self._storage(stem, identifier)
        root = self.unpickler.load(_core.Cursor(self._archive.verified(self.find(f"{stem}.pkl") or "")))
        self.unpickler.resolve = None  # The cycle would keep the archive's whole directory in memory.
        return root

    def lacks_data(self) -> bool:
        crc = self._archive.crc
        filled = [name for name in self._used if self._archive[name].size]
        return bool(filled and crc(self.find("data.pkl") or "") and not any(map(crc, filled)))

    def _storage(self, folder: str, identifier: tuple[Any, ...]) -> Storage:
        _, kind, key, _, count = identifier
        early = f"{self._root}tensors/{key}"  # PyTorch 1.4's place for it
        record = early if early in self._archive else self.find(f"{folder}/{key}")
        if record is None:
            raise InputError(f"the record {folder}/{key} is missing from the archive")
        dtype, span = storage_type(kind), self._archive[record]
        if span.size != int(count) * dtypes.item_size(dtype):
            raise InputError(
                f"the record {record!r} has {span.size} bytes but should hold {count} values of {dtype}"
            )
        self._used.append(record)
        return Storage(span, dtype, self._big_endian)
