"""Zip archives, as PyTorch and NumPy use them."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.files.spool import Spool

_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_OVERFLOW = 0xFFFFFFFF
_ALIGNMENT = 64
_FIRST_DATE = 0x21  # 1980-01-01: equal input gives equal bytes


def is_zip(source: Source) -> bool:
    return source.head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x06\x06"))


class Archive(Mapping[str, _core.Span]):
    """The records by name. Their CRCs are checked as they are converted, unless the writer left them at 0."""

    def __init__(self, source: Source, span: _core.Span | None = None) -> None:
        self._location, self._inputs = source.location, source.inputs
        self._span = source.span if span is None else span
        entries = _core.read_zip(self._span)
        self._entries = {
            e[0]: e[1:] for e in entries if not e[0].endswith("/") and not e[0].startswith("__MACOSX/")
        }
        self._inflated: tuple[_core.Span, dict[str, int]] | None = None
        self._records: dict[str, _core.Span] = {}
        if source.inputs.archives is not None:
            source.inputs.archives.append(self)

    @staticmethod
    def of(source: Source) -> Archive:
        if "zip" not in source.cache:
            source.cache["zip"] = Archive(source)
        archive: Archive = source.cache["zip"]
        return archive

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> _core.Span:
        if name not in self._records:
            flags, method, crc, offset, stored_size, size = self._entries[name]
            if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
                raise InputError(
                    f"record {name!r} is encrypted or uses zip method {method}; repack it stored or deflated"
                )
            if method == _STORED and size != stored_size:
                raise InputError(
                    f"record {name!r} is damaged: it is stored in {stored_size} bytes but claims {size}"
                )
            span = self._span
            if method == _DEFLATED:
                span, offsets = self._inflated = self._inflated or self._inflate()
                offset = offsets[name]
            self._records[name] = span.checked(offset, size, crc, name) if crc else span.slice(offset, size)
        return self._records[name]

    def crc(self, name: str) -> int:
        return self._entries[name][2]

    def verified(self, name: str) -> _core.Span:
        """A record whose CRC has been checked already, for those that describe the others."""
        _core.verify([self[name]])
        return self[name]

    def _inflate(self) -> tuple[_core.Span, dict[str, int]]:
        offsets = {}
        with Spool(self._location, compressed_size=self._span.size) as spool:
            for name, (flags, method, _, offset, stored_size, size) in self._entries.items():
                if method == _DEFLATED and not flags & _ENCRYPTED:
                    spool.write(bytes(-spool.size % _ALIGNMENT))
                    offsets[name] = spool.size
                    spool.inflate(self._span.slice(offset, stored_size), "deflate")
                    if spool.size - offsets[name] != size:
                        raise InputError(
                            f"record {name!r} unpacks to {spool.size - offsets[name]} bytes, not {size}"
                        )
            self._inputs.size += spool.size
            return spool.finish(), offsets


class ArchiveWriter:
    """Lays out a stored archive whose records are aligned and have true CRCs."""

    def __init__(self) -> None:
        self._plan = _core.Plan()
        self._directory: list[tuple[bytes, int, int, int]] = []

    def add(self, name: str, data: bytes = b"", values: _core.View | None = None, label: str = "") -> None:
        """Add a record of `data` followed by `values`."""
        plan = self._plan
        encoded = name.encode(errors="surrogateescape")
        if len(encoded) > 0xFFFF:
            raise InputError(f"the name {name[:40]!r}... is too long for a zip archive")
        size, offset, checksum = len(data) + (values.nbytes if values else 0), plan.size, plan.new_checksum()
        extra = _zip64_field(size, size)
        padding = -(offset + 30 + len(encoded) + len(extra) + 4) % _ALIGNMENT
        extra += struct.pack("<2sH", b"FB", padding) + b"Z" * padding
        self._header(b"PK\x03\x04", checksum, size, encoded, extra)
        plan.add_bytes(encoded + extra)
        plan.cover(checksum)
        if data:
            plan.add_bytes(data)
        if values:
            plan.add_tensor(values, label)
        plan.cover(None)
        self._directory.append((encoded, size, offset, checksum))

    def finish(self) -> _core.Plan:
        plan, start, count = self._plan, self._plan.size, len(self._directory)
        for name, size, offset, checksum in self._directory:
            extra = _zip64_field(size, size, offset)
            self._header(b"PK\x01\x02\x2d\x00", checksum, size, name, extra)
            plan.add_bytes(struct.pack("<HHHII", 0, 0, 0, 0, min(offset, _OVERFLOW)) + name + extra)
        end, length = plan.size, plan.size - start
        if count >= 0xFFFF or end >= _OVERFLOW:
            plan.add_bytes(
                struct.pack("<4sQHHIIQQQQ", b"PK\x06\x06", 44, 45, 45, 0, 0, count, count, length, start)
            )
            plan.add_bytes(struct.pack("<4sIQI", b"PK\x06\x07", 0, end, 1))
        count, length, start = min(count, 0xFFFF), min(length, _OVERFLOW), min(start, _OVERFLOW)
        plan.add_bytes(struct.pack("<4sHHHHIIH", b"PK\x05\x06", 0, 0, count, count, length, start, 0))
        return plan

    def _header(self, signature: bytes, checksum: int, size: int, name: bytes, extra: bytes) -> None:
        """The fields that a local header and a directory entry share."""
        self._plan.add_bytes(signature + struct.pack("<HHHHH", 45, _UTF8_NAME, _STORED, 0, _FIRST_DATE))
        self._plan.add_checksum(checksum)
        self._plan.add_bytes(
            struct.pack("<IIHH", min(size, _OVERFLOW), min(size, _OVERFLOW), len(name), len(extra))
        )


def _zip64_field(*numbers: int) -> bytes:
    large = [number for number in numbers if number >= _OVERFLOW]
    return struct.pack(f"<HH{len(large)}Q", 1, 8 * len(large), *large) if large else b""
