"""Telling users what a file is when it is not a checkpoint."""

from __future__ import annotations

from tensorferry.containers import zips
from tensorferry.files.source import Source

_UNSUPPORTED = "which tensorferry does not read"
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it",
    b"\x04\x22\x4d\x18": "compressed with LZ4; unpack it first",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it first",
    b"Rar!": "a RAR archive; unpack it first",
    b"\xd6\xfd\xb2\x7e": "an OpenFst graph, not a model's weights",
    b"%PDF": "a PDF document",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"RIFF": "an audio or video file",
    b"\x7fELF": "a program",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8",
}


def is_plain_zip(source: Source) -> bool:
    """Whether a zip that no format has recognised is a set of files, and not a model that we cannot read."""
    marks = ("/archive_format", "serialized_exported_program.json")
    return not any(name.endswith(marks) for name in zips.Archive.of(source))


def explain(source: Source) -> str:
    """What a source that no format has recognised seems to be."""
    head, text = source.head, source.text_head.lower()
    if source.is_folder:
        return "it is a folder or an archive where a file is due"
    if not head or not text:
        return "the file is empty; its download or copy may have failed"
    for signature, meaning in _SIGNATURES.items():
        if head.startswith(signature) or source.text_head.startswith(signature):
            return f"it is {meaning}"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--", b"<body")):
        return "it is an HTML or XML page, not a model; the download probably gave an error or login page"
    if head[4:8] == b"TFL3":
        return f"it is a TensorFlow Lite model, {_UNSUPPORTED}"
    if zips.is_zip(source):
        if is_plain_zip(source):
            return "it is a zip archive where a file is due"
        return f"it is a torch.export program, {_UNSUPPORTED}; save its state_dict with torch.save"
    if not head.strip(b"\0"):
        return "it begins with nothing but zeros; its download may not have finished"
    if text.startswith((b"{", b'["', b"[{")):
        return "it is JSON, but neither a shard index nor a model; perhaps it is a model's configuration"
    if len(head) < 16:
        return f"it has only {len(head)} bytes ({head!r}); it may be cut off"
    if all(byte >= 32 or byte in b"\t\n\r" for byte in head):
        return f"it is text in no format that tensorferry knows; it begins {source.text_head[:40]!r}"
    return f"it is in no format that tensorferry knows; it begins with the bytes {head[:12].hex(' ')}"
