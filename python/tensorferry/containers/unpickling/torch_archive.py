"""PyTorch's archive layout: pickles and storages as named records, in a zip file or unpacked into a folder.

`torch.save`, TorchScript and `torch.package` each have a variant of it.
"""

from __future__ import annotations

import re
from functools import cache, partial
from typing import Any

from tensorferry import _core
from tensorferry.checkpoint import description
from tensorferry.checkpoint.objects import Object, holds_tensors
from tensorferry.containers.signatures import kind_of
from tensorferry.containers.unpickling.base import BaseUnpickler
from tensorferry.containers.unpickling.torch_tensors import make_storage, storage_type
from tensorferry.containers.zips import CHECKPOINT_SUFFIXES, Archive, Records
from tensorferry.errors import InputError, listing
from tensorferry.tensors import dtypes

DESCRIPTION_RECORD = f"{description.KEY}.json"
_PICKLE = "data.pkl"
_PACKAGE_MARK = ".data/extern_modules"
# Most archives have only these, and then the pattern below need not be compiled.
_USUAL_BOOKKEEPING = {
    "version",
    "byteorder",
    ".format_version",
    ".storage_alignment",
    ".data/serialization_id",
}
_BOOKKEEPING = (
    r"(\.data/)?(version|byteorder|\.format_version|\.storage_alignment|serialization_id|\w+_version)"
    r"|\.data/extern_modules|(\.data/ts_)?code/.*|.*\.py|(bytecode|constants|traced_inputs)\.pkl|tensorferry\.json"
    r"|(constants|traced_inputs)/\d+|(.*/)?(\.DS_Store|\._.*)"
)


def find_root(records: Records) -> str | None:
    """What the names of a PyTorch archive's records start with, or None if these are not one."""
    for mark in (_PACKAGE_MARK, _PICKLE):
        roots = [name[: -len(mark)] for name in records.ending_with(mark)]
        if roots := sorted((root for root in roots if root[-1:] in ("", "/")), key=len):
            if others := [root for root in roots if not root.startswith(roots[0])]:
                raise InputError(f"it holds several checkpoints: {listing([roots[0], *others])}; unpack one")
            return roots[0]
    return None


class ArchiveReader:
    def __init__(self, records: Records, unpickler: BaseUnpickler) -> None:
        root = find_root(records)
        if root is None:
            raise InputError("the zip archive has no data.pkl, so it is not a PyTorch file")
        self._records = records
        self._unpickler = unpickler
        self._root = root
        self._packaged: dict[int, Any] = {}
        byte_order = (self.content("byteorder") or b"little").strip()
        if byte_order not in (b"little", b"big"):
            raise InputError(f"the byteorder record says {byte_order[:20]!r}, not little or big")
        self._big_endian = byte_order == b"big"

    def read(self) -> Any:
        """The saved object. Records that are left over get a warning."""
        root = self._read_package() if self._find(_PACKAGE_MARK) else self._read_saved()
        names = (name.removeprefix(self._root) for name in self._records.unopened())
        unused = [
            n
            for n in names
            if n not in _USUAL_BOOKKEEPING and not re.fullmatch(_BOOKKEEPING, n, re.IGNORECASE)
        ]
        if models := [n for n in unused if n.endswith(CHECKPOINT_SUFFIXES) and not n.startswith("extra/")]:
            raise InputError(
                f"it holds more checkpoints than its data.pkl: {listing(models)}; unpack it and name one"
            )
        if unused:
            self._unpickler.doubt(f"nothing refers to these records, which were ignored: {listing(unused)}")
        return root

    def load(self, stem: str) -> Any:
        """The object in `stem`.pkl, whose storages are in the folder `stem`."""
        shortcut = None
        if isinstance(self._records, Archive) and not self._big_endian:
            shortcut = self._records.index, f"{self._root}{stem}/"
        return self._unpickler.load(self._cursor(f"{stem}.pkl"), partial(self._storage, stem), shortcut)

    def content(self, name: str) -> bytes | None:
        """The bytes of a small record, if it is there."""
        record = self._find(name)
        return self._records.verified(record).read() if record else None

    def _find(self, name: str) -> str | None:
        """A record's full name. As in PyTorch, its case does not matter."""
        name = self._root + name
        if name in self._records:
            return name
        return next((found for found in self._records.ending_with(name) if len(found) == len(name)), None)

    def _cursor(self, name: str) -> _core.Cursor:
        record = self._find(name)
        if record is None:
            raise InputError(f"the record {name} is missing from the archive")
        return _core.Cursor(self._records.verified(record))

    def _read_saved(self) -> Any:
        is_script = self._find("constants.pkl")
        if is_script:
            self._unpickler.script_source = cache(partial(self._script_source, "code"))
        root = self.load("data")
        if is_script:
            # A frozen TorchScript model keeps its weights as constants.
            constants = self.load("constants")
            if type(constants) is tuple and isinstance(root, Object) and isinstance(root.state, dict):
                root.state.update((f"constants.{i}", value) for i, value in enumerate(constants))
            else:
                self._unpickler.unplaced.append(("constants", constants))
        if self._lacks_data():
            self._unpickler.warnings.append(
                "it seems to have been saved under torch.serialization.skip_data, with zeros for its weights"
            )
        return root

    def _lacks_data(self) -> bool:
        """Whether the pickle has a CRC but no storage has one."""
        crc, prefix = self._records.crc, f"{self._root}data/"
        if not crc(self._find(_PICKLE) or "") or any(crc(n) for n in self._records if n.startswith(prefix)):
            return False
        return any(self._records[name].size for name in self._records if name.startswith(prefix))

    def _script_source(self, folder: str, module: str) -> str:
        return (self.content(f"{folder}/{module.replace('.', '/')}.py") or b"").decode(errors="replace")

    def _storage(self, folder: str, identifier: tuple[Any, ...]) -> _core.View:
        _, kind, key, _, count = identifier
        # The last two are the places that PyTorch 1.4 and torch.package use.
        places = (f"{folder}/{key}", f"tensors/{key}", f"{folder}/{key}.storage")
        exact = (self._root + name for name in places if self._root + name in self._records)
        record = next(exact, None) or self._find(places[0])
        if record is None:
            raise InputError(f"the record {places[0]} is missing from the archive")
        dtype, span = storage_type(kind), self._records[record]
        if span.size != int(count) * dtypes.item_size(dtype):
            raise InputError(
                f"the record {record!r} has {span.size} bytes but should hold {count} values of {dtype}"
            )
        return make_storage(span, dtype, self._big_endian)

    def _read_package(self) -> Any:
        """The resource that holds tensors, or all that do, by their paths without a suffix."""
        self._unpickler.script_source = cache(partial(self._script_source, ".data/ts_code/code"))
        names = [name.removeprefix(self._root) for name in self._records if name.startswith(self._root)]
        names = [n for n in names if not n.startswith(".data/") and not re.fullmatch(_BOOKKEEPING, n)]
        resources = {name: self._resource(name) for name in names}
        chosen = [name for name in names if holds_tensors(resources[name])] or names
        if others := [name for name in names if name not in chosen]:
            self._unpickler.warnings.append(f"resources without tensors were ignored: {listing(others)}")
        if len(chosen) == 1:
            return resources[chosen[0]]
        keys = [re.sub(r"\.\w+$", "", name).replace("/", ".") for name in chosen]
        return dict(
            zip(keys if len(set(keys)) == len(keys) else chosen, map(resources.get, chosen), strict=True)
        )

    def _resource(self, name: str) -> Any:
        cursor = self._cursor(name)
        if kind_of(cursor.lookahead(64)) == "pickle" and cursor.lookahead(1) == b"\x80":
            return self._unpickler.load(cursor, self._packaged_value)
        return self._unpickler.blob("bytes", cursor.span(cursor.remaining))

    def _packaged_value(self, identifier: tuple[Any, ...]) -> Any:
        if identifier[0] != "reduce_package":
            return self._storage(".data", identifier)
        _, number, function, arguments = identifier
        if int(number) not in self._packaged:
            self._packaged[int(number)] = self._unpackage(function, arguments)
        return self._packaged[int(number)]

    def _unpackage(self, function: Any, arguments: Any) -> Any:
        if getattr(function, "name", "") != "unpackage_script_module":
            return self._unpickler.call(function, arguments)
        folder, storage = f".data/ts_code/{int(arguments[0])}", partial(self._storage, ".data")
        module = self._unpickler.load(self._cursor(f"{folder}/data.pkl"), storage)
        constants = self._unpickler.load(self._cursor(f"{folder}/constants.pkl"), storage)
        module.state.update((f"constants.{i}", value) for i, value in enumerate(constants))
        return module
