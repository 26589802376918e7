"""Telling from its first bytes what kind of saved data something is."""

from __future__ import annotations

import re

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_PROTOCOL_0_OR_1 = rb"\([dlt][p.(SVIc]|[}\]][qr(.]|c[a-z_][\w.]*\r?\n\w+\r?\n|\(+[SVI]['\w].*\r?\n[pt]"
_PREFIXES = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "zip",
    b"\x89HDF\r\n\x1a\n": "HDF5",
    b"GGUF": "GGUF",
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x5d\0\0": "lzma",
    b"\x04\x22\x4d\x18": "lz4",
    **dict.fromkeys((b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"), "zlib"),
}
COMPRESSIONS = ("gzip", "bzip2", "xz", "zstd", "lzma", "lz4", "zlib")


def starts_pickle(head: bytes) -> bool:
    return (head[:1] == b"\x80" and b"\2" <= head[1:2] <= b"\5") or bool(re.match(_PROTOCOL_0_OR_1, head))


def starts_stream(head: bytes) -> bool:
    """Whether this is PyTorch's layout from before 1.6, whose first pickle is a magic number."""
    return _TORCH_MAGIC.to_bytes(10, "little") in head[:24] or head.startswith(b"L%dL" % _TORCH_MAGIC)


def kind_of(head: bytes) -> str | None:
    """ "stream", "pickle", "npy", "zip", "safetensors", another format's name, a compression's, or None."""
    if head[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if starts_stream(head):
        return "stream"
    if starts_pickle(head):
        return "pickle"
    return next((kind for prefix, kind in _PREFIXES.items() if head.startswith(prefix)), None)
