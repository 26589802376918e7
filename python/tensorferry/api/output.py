"""From checkpoints to files: plan everything, write it out of sight, then publish it at once."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from tensorferry import _core
from tensorferry.api.deliveries import Deliveries, check_name
from tensorferry.api.entries import add_entries
from tensorferry.api.report import Report, Saved, list_entries
from tensorferry.api.target_files import TargetFiles
from tensorferry.checkpoint import Checkpoint, check_growth, description
from tensorferry.checkpoint.casting import reporting_losses
from tensorferry.errors import listing
from tensorferry.files.delivery import Delivery
from tensorferry.files.names import is_url
from tensorferry.files.source import PathLike, open_raw
from tensorferry.plugin.target import Target
from tensorferry.runtime import Progress, using_threads
from tensorferry.tensors import devices
from tensorferry.tensors.tensor import bytes_of

# Each is open while it is written, and threads beyond this many would gain nothing.
_MOST_FILES_AT_ONCE = 16


class Output:
    """A set of files that appear together, when the `with` block ends without an error, or not at all.

    Args:
        force: Replace targets that exist.
        dry_run: Check and report everything, but write nothing.
        verify: Read each checkpoint back and compare it before it is published.
        fsync: Flush new files to the disk. Files that replace others are always flushed.
        device: Where to permute and cast: "cpu", "cuda", or a GPU such as "cuda:1".
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
        protect: Inputs that no target may replace.
    """

    def __init__(
        self,
        *,
        force: bool = False,
        dry_run: bool = False,
        verify: bool = False,
        fsync: bool = False,
        device: str | int = "cpu",
        threads: int | None = None,
        progress: Progress | None = None,
        protect: Iterable[PathLike] = (),
    ) -> None:
        self._gpu = devices.gpu_number(device)
        self.report = Report(dry_run=dry_run)
        self._force, self._verify = force, verify
        self._threads, self._progress = threads, progress
        self._protected = [os.fspath(location) for location in protect]
        self._plans: dict[str, _core.Plan] = {}
        self._compressed: set[str] = set()
        self._shard_sets: list[TargetFiles] = []
        self._saved: list[Saved] = []
        self._started = time.monotonic()
        self._scope = ExitStack()
        self._deliveries = Deliveries(self._scope, force=force, fsync=fsync)

    def protect(self, *inputs: PathLike | Checkpoint) -> None:
        """Refuse any target that is among the `inputs`: files, or those that checkpoints were read from."""
        for item in inputs:
            self._protected += (
                item.provenance.inputs.locations if isinstance(item, Checkpoint) else [os.fspath(item)]
            )

    def save(
        self,
        checkpoint: Any,
        target: PathLike,
        *,
        to: str | None = None,
        max_shard_size: int | str | None = None,
        pickle_protocol: int | None = None,
        stem: str | None = None,
    ) -> None:
        """Add a checkpoint.

        Args:
            checkpoint: A `Checkpoint`, or any nesting of tensors and plain values.
            target: A file, or a folder in which it gets the usual name.
            to: The name of the format. By default the target's suffix tells.
            max_shard_size: Split it into shards of this size, such as "5GB".
            pickle_protocol: The protocol of a pickled target.
            stem: How the name of the file begins if the target is a folder, such as "adapter_model".
        """
        if not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint)
        place = TargetFiles(os.fspath(target), to, max_shard_size, stem)
        check_growth(checkpoint)
        keeps_ties = "ties" in place.format.keeps
        checkpoint = description.retie(checkpoint) if keeps_ties else checkpoint
        job = Target(place.format.name, place.file, pickle_protocol)
        plans = place.lay_out(checkpoint, job)
        check_growth(checkpoint, sum(plan.size for plan in plans.values()))  # A description can add data too.
        for location, plan in plans.items():
            self._add(location, plan)
        self._compressed.update(place.compressed)
        if place.owns_shards:
            self._shard_sets.append(place)
        if "metadata" not in place.format.keeps and (lost := description.own_metadata(checkpoint)):
            job.warn(f"{job.format} cannot hold metadata, so these keys are left out: {listing(lost)}")
        ties = description.find_ties(checkpoint) if keeps_ties and len(plans) == 1 else {}
        dropped = {name: why for name, why in checkpoint.dropped.items() if name not in job.withdrawn}
        self._saved.append(Saved(place.file_to_open(plans), job.format, checkpoint, ties, dropped))
        self.report.source_format = self.report.source_format or checkpoint.format
        self.report.target_format = self.report.target_format or job.format
        add_entries(self.report, self._saved[-1])
        for message in [*checkpoint.warnings, *job.warnings]:
            if message not in job.withdrawn:
                self.report.warn(message)

    def write(self, data: bytes | str, target: PathLike) -> None:
        """Add a small file at `target` that holds `data`. Text is written as UTF-8."""
        plan = _core.Plan()
        plan.add_bytes(data.encode() if isinstance(data, str) else data)
        self._add(os.fspath(target), plan)

    def copy(self, source: PathLike, target: PathLike) -> None:
        """Add a byte-for-byte copy of the file `source` at `target`."""
        plan = _core.Plan()
        plan.add_tensor(bytes_of(open_raw(source)), "")
        self.protect(source)
        self._add(os.fspath(target), plan)

    def accompany(self, content: _core.Span, target: str, *, replace: bool) -> None:
        """Add a model's companion, such as its config, unless the `target` exists.

        One that exists with other `content` is kept with a warning, or replaced if `replace` and `force` are set.
        """
        if self.exists(target):
            present = bytes_of(open_raw(target))
            if present.count == content.size and not _core.compare(present, bytes_of(content)).count:
                return
            if not (replace and self._force):
                self.report.warn(f"{target} was kept, although it differs; --companions --force replaces it")
                return
        plan = _core.Plan()
        plan.add_tensor(bytes_of(content), "")
        self._add(target, plan)

    def exists(self, target: str) -> bool:
        """Whether there is a file at `target` already."""
        return self._deliveries.of(target).identity(target) is not None

    def __enter__(self) -> Output:
        self._scope.enter_context(using_threads(self._threads))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        with self._scope:
            if error_type is None:
                self._check_targets()
                self.report.inputs = list(dict.fromkeys(self._protected))
                self.report.outputs = list(self._plans)
                if len(self._saved) > 1:
                    self.report.tensors = list_entries(self._saved)
                if not self.report.dry_run:
                    self._commit()
                self.report.seconds = round(time.monotonic() - self._started, 3)
        self._plans, self._saved = {}, []

    def _add(self, target: str, plan: _core.Plan) -> None:
        check_name(target, self._plans)
        self._plans[target] = plan

    def _stale_files(self, delivery: Delivery) -> list[str]:
        """The shards and indexes of earlier runs that the new files make obsolete."""
        return [
            location
            for place in self._shard_sets
            if self._deliveries.of(place.file) is delivery
            for location in place.earlier_files(delivery.names_in(os.path.dirname(place.file)))
            if location not in self._plans
        ]

    def _check_targets(self) -> None:
        deliveries = dict.fromkeys(map(self._deliveries.of, self._plans))
        targets = [*self._plans, *(stale for delivery in deliveries for stale in self._stale_files(delivery))]
        self._deliveries.check(targets, self._protected)

    def _commit(self) -> None:
        deliveries = self._deliveries.begin(self._plans)
        with reporting_losses([saved.checkpoint for saved in self._saved], self.report.warn):
            self._write_plans()
        self._plans = dict.fromkeys(self._plans, _core.Plan())  # frees their memory for what is read back
        if self._verify:
            from tensorferry.api.comparison import verify_written

            for target, format_name, checkpoint, _, _ in self._saved:
                verify_written(checkpoint, self._deliveries.of(target).staged(target), format_name, target)
        for delivery in deliveries:
            delivery.publish(partial(self._stale_files, delivery))

    def _write_plans(self) -> None:
        total, before = sum(plan.size for plan in self._plans.values()), 0

        def report_progress(done: int) -> None:
            if self._progress:
                self._progress(before + done, total)

        report_progress(0)
        for targets in self._groups_of_targets():
            self.report.bytes_written += self._write_together(targets, report_progress)
            before += sum(self._plans[target].size for target in targets)

    def _groups_of_targets(self) -> list[list[str]]:
        """Files are filled several at a time, which is faster than with all threads on one."""
        plain = [target for target in self._plans if target not in self._compressed]
        sources = (file for saved in self._saved for file in saved.checkpoint.provenance.inputs.locations)
        most = 1 if any(map(is_url, sources)) else _MOST_FILES_AT_ONCE  # A server is read in order.
        groups = [plain[start : start + most] for start in range(0, len(plain), most)]
        return groups + [[target] for target in self._plans if target in self._compressed]

    def _write_together(self, targets: list[str], progress: Callable[[int], None]) -> int:
        with ExitStack() as scope:
            files = []
            for target in targets:
                plan, delivery = self._plans[target], self._deliveries.of(target)
                descriptor = scope.enter_context(delivery.create(target))
                if target in self._compressed:
                    from tensorferry.files.compressing import write_compressed

                    return write_compressed(plan, descriptor, target, gpu=self._gpu, progress=progress)
                files.append((plan, descriptor, target, delivery.flushes(target)))
            return _core.write_plans(files, self._gpu, progress)
