"""The account of a conversion."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorferry.checkpoint import Checkpoint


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
        self.tensors: list[Entry] = []
        self.warnings: list[str] = []
        self.bytes_written = 0
        self.seconds = 0.0
        self.dry_run = dry_run

    @property
    def written(self) -> list[str]:
        return [entry.name for entry in self.tensors if entry.status == "written"]

    @property
    def tied(self) -> dict[str, str | None]:
        return {entry.name: entry.tied_to for entry in self.tensors if entry.status == "tied"}

    @property
    def dropped(self) -> dict[str, str | None]:
        return {entry.name: entry.reason for entry in self.tensors if entry.status == "dropped"}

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
        return {**vars(self), "tensors": tensors}

    def _account(self, checkpoint: Checkpoint, ties: Mapping[str, str]) -> None:
        self.source_format = self.source_format or checkpoint.format
        for name, tensor in checkpoint.items():
            sources, operations = checkpoint._origin(name)
            status = "tied" if name in ties else "written"
            self.tensors.append(
                Entry(name, status, sources, tensor.dtype, tensor.shape, operations, ties.get(name))
            )
        self.tensors += [
            Entry(name, "dropped", (name,), reason=why) for name, why in checkpoint.dropped.items()
        ]
        for message in checkpoint.warnings:
            self.warn(message)

    def __repr__(self) -> str:
        counts = f"{len(self.written)} written, {len(self.tied)} tied, {len(self.dropped)} dropped"
        return f"Report({counts}, outputs={self.outputs})"
