"""From checkpoints to files: plan everything, write it out of sight, then publish it at once."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any

from tensorferry import _core, document, formats
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import TargetExistsError, UsageError, check_choice
from tensorferry.files.delivery import Delivery, StandardOutput
from tensorferry.files.names import is_url
from tensorferry.files.publish import LocalDelivery
from tensorferry.files.source import PathLike, open_raw
from tensorferry.placement import Placement
from tensorferry.reading import malformed_structure
from tensorferry.report import Report
from tensorferry.tensor import bytes_of
from tensorferry.threads import using_threads

Progress = Callable[[int, int], object]


class Output:
    """A set of files that appear together, when the `with` block ends without an error, or not at all.

    Args:
        force: Replace targets that exist.
        dry_run: Check and report everything, but write nothing.
        verify: Read each checkpoint back and compare it before it is published.
        fsync: Flush new files to the disk. Files that replace others are always flushed.
        device: "cuda" permutes and casts on the GPU.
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
        device: str = "cpu",
        threads: int | None = None,
        progress: Progress | None = None,
        protect: Iterable[PathLike] = (),
    ) -> None:
        check_choice("the device", device, ("cpu", "cuda"))
        if device == "cuda":
            _core.require_cuda()
        self.report = Report(dry_run=dry_run)
        self._force, self._verify, self._fsync, self._cuda = force, verify, fsync, device == "cuda"
        self._threads, self._progress = threads, progress
        self._protected = [os.fspath(location) for location in protect]
        self._plans: dict[str, _core.Plan] = {}
        self._compressions: dict[str, str] = {}
        self._stale: list[str] = []
        self._saved: list[tuple[str, str, Checkpoint]] = []
        self._deliveries: dict[type[Delivery], Delivery] = {}
        self._started = time.monotonic()
        self._scope = ExitStack()

    def protect(self, *inputs: PathLike | Checkpoint) -> None:
        """Refuse any target that is one of these files, or one that these checkpoints were read from."""
        for item in inputs:
            self._protected += item._inputs.locations if isinstance(item, Checkpoint) else [os.fspath(item)]

    def save(
        self,
        checkpoint: Any,
        target: PathLike,
        *,
        to: str | None = None,
        max_shard_size: int | str | None = None,
        pickle_protocol: int | None = None,
    ) -> None:
        """Add a checkpoint, or any nesting of tensors. A target that is a folder gets the usual file name."""
        if not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint)
        place = Placement(os.fspath(target), to, max_shard_size)
        checkpoint._check_growth()
        checkpoint = document.retie(checkpoint) if place.format.keeps_ties else checkpoint.replace()
        job = formats.Target(place.format.name, place.file, pickle_protocol)
        with malformed_structure():
            plans = place.lay_out(checkpoint, job)
        checkpoint._check_growth(sum(plan.size for plan in plans.values()))  # A description can add data too.
        for location, plan in plans.items():
            self._add(location, plan)
        if place.compression:
            self._compressions[place.file] = place.compression
        if place.owns_shards:
            existing = self._delivery(place.file).names_in(os.path.dirname(place.file))
            self._stale += [location for location in place.earlier_files(existing) if location not in plans]
        self._saved.append((next(reversed(plans)), place.format.name, checkpoint))
        self.report.target_format = self.report.target_format or place.format.name
        tied = place.format.keeps_ties and len(plans) == 1
        self.report._account(checkpoint, document.find_ties(checkpoint) if tied else {})

    def write(self, data: bytes | str, target: PathLike) -> None:
        """Add a small file. Text is written as UTF-8."""
        plan = _core.Plan()
        plan.add_bytes(data.encode() if isinstance(data, str) else data)
        self._add(os.fspath(target), plan)

    def copy(self, source: PathLike, target: PathLike) -> None:
        """Add a byte-for-byte copy of a file."""
        plan = _core.Plan()
        plan.add_tensor(bytes_of(open_raw(source)), "")
        self.protect(source)
        self._add(os.fspath(target), plan)

    def __enter__(self) -> Output:
        self._scope.enter_context(using_threads(self._threads))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        with self._scope:
            if error_type is None:
                self._check_targets()
                self.report.inputs = list(dict.fromkeys(self._protected))
                self.report.outputs = list(self._plans)
                if not self.report.dry_run:
                    self._commit()
                self.report.seconds = round(time.monotonic() - self._started, 3)
        self._plans, self._saved = {}, []

    def _add(self, target: str, plan: _core.Plan) -> None:
        if not target or "\0" in target:
            raise UsageError(f"{target!r} is not a file name")
        if any(
            os.path.basename(other) == os.path.basename(target) and _same_place(other, target)
            for other in self._plans
        ):
            raise UsageError(f"two outputs would both be written to {target}")
        self._plans[target] = plan

    def _delivery(self, target: str) -> Delivery:
        kind: type[Delivery] = StandardOutput if target == "-" else LocalDelivery
        if is_url(target):
            from tensorferry.files.remote import Upload

            kind = Upload
        if kind not in self._deliveries:
            self._deliveries[kind] = self._scope.enter_context(
                closing(kind(force=self._force, fsync=self._fsync))
            )
        return self._deliveries[kind]

    def _check_targets(self) -> None:
        existing = {
            target: self._delivery(target).identity(target) for target in [*self._plans, *self._stale]
        }
        existing = {target: identity for target, identity in existing.items() if identity is not None}
        inputs = {self._delivery(path).identity(path): path for path in self._protected} if existing else {}
        for target, identity in existing.items():
            if identity in inputs:
                same = "" if inputs[identity] == target else f" (as {inputs[identity]})"
                raise UsageError(
                    f"{target} is also an input{same}, and inputs are never changed; choose another target"
                )
        if existing and not self._force:
            raise TargetExistsError(*existing)

    def _commit(self) -> None:
        groups: dict[Delivery, list[str]] = {}
        for target in self._plans:
            groups.setdefault(self._delivery(target), []).append(target)
        for delivery, targets in groups.items():
            delivery.begin(targets)
        self._write_plans()
        if self._verify:
            from tensorferry.comparison import verify_written

            for target, format_name, checkpoint in self._saved:
                verify_written(checkpoint, self._delivery(target).staged(target), format_name, target)
        for delivery in groups:
            delivery.publish([target for target in self._stale if self._delivery(target) is delivery])

    def _write_plans(self) -> None:
        total, before = sum(plan.size for plan in self._plans.values()), 0

        def report_progress(done: int) -> None:
            if self._progress:
                self._progress(before + done, total)

        report_progress(0)
        for target, plan in self._plans.items():
            with self._delivery(target).create(target) as descriptor:
                self.report.bytes_written += self._write_plan(plan, descriptor, target, report_progress)
            before += plan.size

    def _write_plan(
        self, plan: _core.Plan, descriptor: int, target: str, progress: Callable[[int], None]
    ) -> int:
        if ending := self._compressions.get(target):
            from tensorferry.files.compressing import write_compressed

            return write_compressed(plan, descriptor, ending, target, cuda=self._cuda, progress=progress)
        flushed = self._delivery(target).flushes(target)
        return plan.write(descriptor, target, flushed=flushed, cuda=self._cuda, progress=progress)


def _same_place(first: str, second: str) -> bool:
    return os.path.realpath(os.path.dirname(first)) == os.path.realpath(os.path.dirname(second))
