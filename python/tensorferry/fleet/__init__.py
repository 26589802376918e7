"""`batch`: many conversions from one manifest, on this machine or on a cluster."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from tensorferry import _core
from tensorferry.errors import ResourceError, UsageError
from tensorferry.files.names import is_url
from tensorferry.files.source import PathLike
from tensorferry.fleet import worker
from tensorferry.fleet.journal import Journal
from tensorferry.fleet.manifest import read_manifest
from tensorferry.writing import Progress


def batch(
    manifest: PathLike,
    *,
    results: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    on_result: Callable[[dict[str, Any]], object] | None = None,
) -> list[dict[str, Any]]:
    """Run a manifest's jobs, and return one result for each in its order. A failed job stops no other.

    Results are kept in `results` (by default beside the manifest), which is how a rerun knows what to
    skip. Jobs run `jobs` at a time here, or on a Dask `scheduler`, or on any `executor`.
    `progress` is called with the number of jobs finished and the total.
    """
    if sum(choice is not None for choice in (jobs, scheduler, executor)) > 1:
        raise UsageError("choose one of --jobs, --scheduler and an executor")
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be at least 1")
    location = os.fspath(manifest)
    if results is None and (location == "-" or is_url(location)):
        raise UsageError("the manifest is not a local file, so say where to keep the results with --results")
    planned = read_manifest(location)
    path = os.fspath(results) if results is not None else os.path.splitext(location)[0] + ".results.jsonl"
    if os.path.exists(path) and os.path.exists(location) and os.path.samefile(path, location):
        raise UsageError("--results names the manifest itself")

    stop = _Stop() if scheduler is None and executor is None else None
    if stop:
        jobs = jobs or _core.thread_count()
        threads = threads or max(1, _core.thread_count() // min(jobs, len(planned)))
    with Journal(path, planned, dry_run=dry_run) as journal, _executor(jobs, scheduler, executor) as pool:
        settings = worker.Settings(force, dry_run, threads, stop)
        futures = {pool.submit(worker.run, job, journal.history(job), settings): job for job in planned}
        try:
            for count, future in enumerate(as_completed(futures), 1):
                error = future.exception()  # The job never reports back if its worker is lost for good.
                result = future.result() if error is None else worker.failure(futures[future], error)
                journal.record(result)
                if on_result:
                    on_result(result)
                if progress:
                    progress(count, len(planned))
        finally:
            for future in futures:
                future.cancel()
            if stop:
                stop.set()
        return journal.results()


class _Stop(threading.Event):
    """A progress callback that ends a job on another thread, which Ctrl-C does not reach."""

    def __call__(self, done: int, total: int) -> None:
        if self.is_set():
            raise KeyboardInterrupt


@contextmanager
def _executor(jobs: int | None, scheduler: str | None, executor: Executor | None) -> Iterator[Executor]:
    if executor is not None:
        yield executor
    elif scheduler is None:
        with ThreadPoolExecutor(jobs) as pool:
            yield pool
    else:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs Dask: install the [dask] extra") from None
        try:
            client = Client(scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ResourceError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from error
        with client:
            yield client.get_executor(pure=False)
