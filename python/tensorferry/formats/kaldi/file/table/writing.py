"""Writing a table, an entry at a time or from a checkpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, about
from tensorferry.formats.kaldi.file.table.reading import TableEntries
from tensorferry.plugin import Target
from tensorferry.plugin.tables import Entries, Sinks, Value
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor

_KEY = re.compile(r"[^\x00-\x20]+")
_ENTRIES_PER_REPORT = 256


class _EntryChecker:
    """Turns each entry into what Kaldi can store, and refuses a mixture that no reader could tell apart."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._content: str | None = None

    def check(self, key: str, value: Value) -> tuple[bytes, list[_core.View]]:
        if not _KEY.fullmatch(key):
            raise InputError(
                f"Kaldi cannot store the name {key!r}: it is empty or has white space; rename it with --map"
            )
        if isinstance(value, Tensor):
            views = [self._tensor(key, value)]
            number = "single integers" if views[0].dtype == "int32" else "single real numbers"
            content = "vectors and matrices" if value.ndim else number
        elif _is_posterior(value):
            counts, ids, weights = (value[part] for part in _core.posterior_parts)
            views = [self._tensor(key, part) for part in (counts, ids, weights.cast("float32"))]
            content = "posteriors"
        else:
            raise InputError(f"{key!r} is no posterior: that has the vectors counts, ids and weights")
        self._content = self._content or content
        if content != self._content:
            raise InputError(
                f"a Kaldi table cannot mix {self._content} with {content}, such as {key!r}; "
                "reshape it with --map, or leave it out with --exclude"
            )
        return key.encode(errors="surrogateescape"), views

    def _tensor(self, key: str, tensor: Tensor) -> _core.View:
        if tensor.ndim < 2 and _is_integer(tensor):
            return self._target.values(key, tensor.cast("int32"), ["int32"])
        view = self._target.wide_floats(key, tensor)
        if tensor.ndim > 2 or max(tensor.shape, default=0) >= 1 << 31:
            raise InputError(
                f"Kaldi has only vectors and matrices, but tensor {key!r} has the shape {list(tensor.shape)}; "
                "reshape it with --map, or leave it out with --exclude"
            )
        return view


class TableAppender:
    """Writes an archive and its script as the entries come."""

    def __init__(self, target: Target, sinks: Sinks) -> None:
        self._checker = _EntryChecker(target)
        self._unfinished: str | None = None
        is_binary, path = target.format == "ark", os.fsencode(target.location)
        self._writer = _core.TableWriter(is_binary, sinks.table, sinks.listing, path, sinks.log)

    def add(self, key: str, value: Value) -> None:
        entry = self._checker.check(key, value)
        self._check_whole()
        self._unfinished = key
        self._writer.add(*entry)
        self._unfinished = None

    def copy(self, entries: Entries, progress: Callable[[int], None]) -> None:
        assert isinstance(entries, TableEntries)
        while self._writer.copy(entries.reader, _ENTRIES_PER_REPORT):
            progress(entries.reader.offset)

    def flush(self) -> None:
        self._check_whole()
        self._writer.flush()

    def _check_whole(self) -> None:
        """A caller may catch a failure and go on, but the archive may then hold half an entry."""
        if self._unfinished is not None:
            raise InputError(f"the table cannot be completed, because writing {self._unfinished!r} failed")


def write(checkpoint: Checkpoint, target: Target) -> _core.Plan | dict[str, _core.Plan]:
    target.warn_if_flattened(checkpoint)
    is_binary = target.format == "ark"
    checker, archive, script = _EntryChecker(target), _core.Plan(), _core.Plan()
    text_size = 0  # A plan does not know the size of its text, so a script needs that measured.
    for name, value in _entries(checkpoint):
        key, views = checker.check(name or "data", value)
        archive.add_bytes(key + b" ")
        with about(f"tensor {name!r}"):
            if target.index:
                offset = archive.size if is_binary else text_size + len(key) + 1
                script.add_bytes(b"%b %b:%d\n" % (key, os.fsencode(target.location), offset))
                text_size = 0 if is_binary else offset + _core.table_object_size(views, False)
            archive.add_bytes(b"\0B" if is_binary else b"")
            _core.plan_table_object(views, is_binary, key.decode(errors="replace"), archive)
    return {target.location: archive, target.index: script} if target.index else archive


def read_back(written: Checkpoint, original: Checkpoint) -> dict[str, Tensor]:
    """Text spells a number and a list of one alike, and a whole number may have been a real one."""

    def as_original(name: str, tensor: Tensor) -> Tensor:
        is_alike = name in original and tensor.size == original[name].size == 1
        return tensor.reshape(original[name].shape) if is_alike else tensor

    names = {"data": ""} if "" in original else {}
    return {names.get(name, name): as_original(names.get(name, name), t) for name, t in written.items()}


def _entries(checkpoint: Checkpoint) -> Iterator[tuple[str, Value]]:
    """Each tensor under its name, unless the tensors are the parts of posteriors and nothing else."""
    posteriors: dict[str, dict[str, Tensor]] = {}
    for name, tensor in checkpoint.items():
        key, _, part = name.rpartition(".")
        if part not in _core.posterior_parts:
            return iter(checkpoint.items())
        posteriors.setdefault(key, {})[part] = tensor
    return iter(posteriors.items() if all(map(_is_posterior, posteriors.values())) else checkpoint.items())


def _is_posterior(parts: Mapping[str, Tensor]) -> bool:
    return parts.keys() == set(_core.posterior_parts) and all(
        part.ndim == 1 and _is_integer(part) == (name != "weights") for name, part in parts.items()
    )


def _is_integer(tensor: Tensor) -> bool:
    return dtypes.kind(tensor.dtype) in ("int", "uint")
