"""Zip archives, as PyTorch and NumPy use them, and the folders that they are unpacked into."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.source import Source
from tensorferry.files.spool import Spool

_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 0x1
_ALIGNMENT = 64


def is_zip(source: Source) -> bool:
    return source.head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x06\x06"))


# Members with these suffixes are checkpoints of their own, so an archive that has one is a folder of them.
CHECKPOINT_SUFFIXES = (
    ".pt",
    ".pth",
    ".bin",
    ".ckpt",
    ".safetensors",
    ".h5",
    ".hdf5",
    ".pb",
    ".onnx",
    ".npz",
    ".pkl",
)


class Records(Mapping[str, _core.Span]):
    """The bytes of an archive's members, by name."""

    @abstractmethod
    def ending_with(self, suffix: str) -> list[str]:
        """The names that end like this, whatever their case."""

    @abstractmethod
    def unopened(self) -> list[str]:
        """The names of the records that nobody has asked for."""

    def crc(self, name: str) -> int:
        """A record's stored CRC-32, or 0 if it has none."""
        return 0

    def verified(self, name: str) -> _core.Span:
        """A record whose CRC has been checked already. This is for those that describe the others."""
        _core.verify([self[name]])
        return self[name]


class Archive(Records):
    """A zip file. A record's CRC is checked as it is converted, unless the writer left it at 0.

    Args:
        source: The file, or None for an archive that is a value inside another.
        span: The archive's bytes, if they are not all of `source`.
    """

    def __init__(self, source: Source | None, span: _core.Span | None = None) -> None:
        if span is None:
            assert source is not None
            span = source.span
        self._span = span
        self._inputs = source.inputs if source else None
        self.index = _core.ZipArchive(self._span)
        self._inflated: dict[int, _core.Span] | None = None
        if self._inputs and self._inputs.archives is not None:
            self._inputs.archives.append(self)

    @staticmethod
    def of(source: Source) -> Archive:
        """The archive that a file is, which is listed once however many formats ask."""
        if "zip" not in source.cache:
            source.cache["zip"] = Archive(source)
        archive: Archive = source.cache["zip"]
        return archive

    def __iter__(self) -> Iterator[str]:
        return (self.index[position][0] for position in range(len(self)))

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.index.find(name) is not None

    def __getitem__(self, name: str) -> _core.Span:
        position = self._position(name)
        if stored := self.index.open(position):
            return stored
        _, flags, method, _, _, stored_size, size = self.index[position]
        if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
            raise InputError(
                f"record {name!r} is encrypted or uses zip method {method}; repack it stored or deflated"
            )
        if method == _STORED:
            raise InputError(
                f"record {name!r} is damaged: it is stored in {stored_size} bytes but claims {size}"
            )
        self._inflated = self._inflated or self._inflate()
        return self._inflated[position]

    def ending_with(self, suffix: str) -> list[str]:
        return [self.index[position][0] for position in self.index.ending_with(suffix)]

    def unopened(self) -> list[str]:
        return [self.index[position][0] for position in self.index.unopened()]

    def crc(self, name: str) -> int:
        return self.index[self._position(name)][3]

    def _position(self, name: str) -> int:
        position = self.index.find(name)
        if position is None:
            raise KeyError(name)
        return position

    def _inflate(self) -> dict[int, _core.Span]:
        """Unpack every deflated record into one temporary file."""
        from tensorferry.files.unpacking import inflate

        places = {}
        with Spool(self._span.label, compressed_size=self._span.size) as spool:
            for position in range(len(self)):
                name, flags, method, crc, offset, stored_size, size = self.index[position]
                if method == _DEFLATED and not flags & _ENCRYPTED:
                    spool.write(bytes(-spool.size % _ALIGNMENT))
                    start = spool.size
                    inflate(
                        self._span.slice(offset, stored_size), spool, f"{self._span.label}: record {name!r}"
                    )
                    if spool.size - start != size:
                        raise InputError(f"record {name!r} unpacks to {spool.size - start} bytes, not {size}")
                    places[position] = start, size, crc, name
            if self._inputs:
                self._inputs.size += spool.size
            span = spool.finish()
        return {
            i: span.checked(*place) if place[2] else span.slice(*place[:2]) for i, place in places.items()
        }


class UnpackedArchive(Records):
    """A folder that a zip archive was unpacked into."""

    def __init__(self, folder: Source) -> None:
        self._folder = folder
        self._spans: dict[str, _core.Span | None] = dict.fromkeys(folder.members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __contains__(self, name: object) -> bool:
        return name in self._spans

    def __getitem__(self, name: str) -> _core.Span:
        span = self._spans[name] = self._spans[name] or self._folder.raw_member(name)
        return span

    def ending_with(self, suffix: str) -> list[str]:
        return [name for name in self._spans if name.lower().endswith(suffix.lower())]

    def unopened(self) -> list[str]:
        return [name for name, span in self._spans.items() if span is None]
