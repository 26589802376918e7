"""The account of a conversion."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.history import origin_of
from tensorferry.files.text import json_text

_ENTRIES_PER_PIECE = 500


class Entry(NamedTuple):
    """What became of one tensor: `status` is written, tied or dropped."""

    name: str
    status: str
    sources: tuple[str, ...]
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    operations: str = ""
    tied_to: str | None = None
    reason: str | None = None


class Report:
    """Every source tensor is in `tensors`: under its new name if it was written, or dropped with a reason."""

    def __init__(self, *, dry_run: bool = False) -> None:
        self.source_format: str | None = None
        self.target_format: str | None = None
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self._entries: list[Entry] = []
        self._unlisted_count = 0
        self._list_written: Callable[[], Iterable[Entry]] = tuple
        self.warnings: list[str] = []
        self.notes: list[str] = []  # what a recipe has to tell of an ordinary success
        self.bytes_written = 0
        self.seconds = 0.0
        self.dry_run = dry_run

    @property
    def tensors(self) -> list[Entry]:
        if self._unlisted_count:
            self.tensors = list(self._each_entry())
        return self._entries

    @tensors.setter
    def tensors(self, entries: list[Entry]) -> None:
        self._entries, self._unlisted_count, self._list_written = entries, 0, tuple

    def list_on_demand(self, count: int, list_written: Callable[[], Iterable[Entry]]) -> None:
        """Put `count` written tensors first in `tensors`, without making their entries before someone asks."""
        self._unlisted_count, self._list_written = count, list_written

    @property
    def written_count(self) -> int:
        return self._unlisted_count + sum(entry.status == "written" for entry in self._entries)

    @property
    def written(self) -> list[str]:
        return [entry.name for entry in self.tensors if entry.status == "written"]

    @property
    def tied(self) -> dict[str, str | None]:
        return {entry.name: entry.tied_to for entry in self._entries if entry.status == "tied"}

    @property
    def dropped(self) -> dict[str, str | None]:
        return {entry.name: entry.reason for entry in self._entries if entry.status == "dropped"}

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        tensors = [
            {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in entry._asdict().items()
            }
            for entry in self.tensors
        ]
        return {**self._fields(), "tensors": tensors}

    def json_pieces(self) -> Iterator[str]:
        """`to_dict` as a line of JSON, made a few entries at a time: a table may have millions."""
        yield json_text({**self._fields(), "tensors": []}, allow_nan=False).removesuffix("]}")
        entries, separator = self._each_entry(), ""
        while piece := [entry._asdict() for entry in islice(entries, _ENTRIES_PER_PIECE)]:
            yield separator + json_text(piece, check_circular=False)[1:-1]
            separator = ", "
        yield "]}\n"

    def _each_entry(self) -> Iterator[Entry]:
        return chain(self._list_written(), self._entries)

    def _fields(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def __getstate__(self) -> dict[str, Any]:
        self.tensors = self.tensors  # lists them, since the means to do so may not survive pickling
        return vars(self)

    def __repr__(self) -> str:
        counts = f"{self.written_count} written, {len(self.tied)} tied, {len(self.dropped)} dropped"
        return f"Report({counts}, outputs={self.outputs})"


class Saved(NamedTuple):
    """A checkpoint as it goes into a target: `ties` are those that the file keeps, and `dropped` what it lacks."""

    location: str
    format: str
    checkpoint: Checkpoint
    ties: Mapping[str, str]
    dropped: Mapping[str, str]


def list_entries(targets: Sequence[Saved]) -> list[Entry]:
    """What became of each tensor. One that any target holds is not dropped, and none is dropped twice."""
    entries: list[list[Entry]] = []
    accounted: dict[object, set[str]] = {}  # by the files that they come from
    for _, _, checkpoint, ties, _ in targets:
        entries.append([])
        for name, tensor in checkpoint.items():
            sources, operations = origin_of(checkpoint, name)
            status = "tied" if name in ties else "written"
            entries[-1].append(
                Entry(name, status, sources, tensor.dtype, tensor.shape, operations, ties.get(name))
            )
        used = accounted.setdefault(checkpoint.provenance.inputs, set())
        if len(targets) > 1:
            used.update(source for entry in entries[-1] for source in entry.sources)
    for saved, listed in zip(targets, entries, strict=True):
        known = accounted[saved.checkpoint.provenance.inputs]
        listed += [
            Entry(name, "dropped", (name,), reason=why)
            for name, why in saved.dropped.items()
            if name not in known
        ]
        known.update(saved.dropped)
    return [entry for listed in entries for entry in listed]
