"""`batch`: many conversions from one manifest, on this machine or on a cluster."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from tensorferry import _core
from tensorferry.errors import ResourceError, UsageError
from tensorferry.files.names import is_url
from tensorferry.files.source import PathLike
from tensorferry.jobs import worker
from tensorferry.jobs.job import Job
from tensorferry.jobs.journal import Journal
from tensorferry.jobs.manifest import read_manifest
from tensorferry.runtime import Progress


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

    Args:
        manifest: A YAML or JSON Lines file of jobs.
        results: The file that keeps the results, from which a rerun knows what to skip. By default it
            is beside the manifest.
        jobs: How many jobs run at once on this machine. By default there is one for each core.
        scheduler: The address of a Dask scheduler whose workers run the jobs instead.
        executor: Any other executor that runs them instead.
        force: Redo every job, and replace any target.
        dry_run: Check and report everything, but write nothing.
        threads: How many threads each job may use.
        progress: Called with the number of jobs finished and the total.
        on_result: Called with each result as its job ends.
    """
    if sum(choice is not None for choice in (jobs, scheduler, executor)) > 1:
        raise UsageError("choose one of --jobs, --scheduler and an executor")
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be at least 1")
    location = os.fspath(manifest)
    if results is None and (location == "-" or is_url(location)):
        raise UsageError("the manifest is not a local file, so say where to keep the results with --results")
    path = os.fspath(results) if results is not None else os.path.splitext(location)[0] + ".results.jsonl"
    if os.path.exists(path) and os.path.exists(location) and os.path.samefile(path, location):
        raise UsageError("--results names the manifest itself")
    journal = Journal(path, dry_run=dry_run)
    planned = read_manifest(location, journal.earlier_outputs())

    stop = _Stop() if scheduler is None and executor is None else None
    if stop:
        jobs = jobs or _core.thread_count()
        threads = threads or max(1, _core.thread_count() // min(jobs, len(planned)))
    with journal.running(planned), _executor(jobs, scheduler, executor) as pool:
        settings = worker.Settings(force, dry_run, threads, stop)
        futures: dict[Future[dict[str, Any]], Job] = {}
        try:
            with _losing_the_executor():
                for job in planned:
                    futures[pool.submit(worker.run, job, journal.history(job), settings)] = job
            for count, future in enumerate(as_completed(futures), 1):
                result = _result_of(future, futures[future], journal)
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


def _result_of(future: Future[dict[str, Any]], job: Job, journal: Journal) -> dict[str, Any]:
    with _losing_the_executor():
        error = future.exception()
    if error is None:
        return future.result()
    # Its worker was lost for good, perhaps after publishing: a rerun must still know when it began.
    return {**worker.failure(job, error), "since": journal.history(job).unfinished_since}


@contextmanager
def _losing_the_executor() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Dask cancels its futures, and other executors have errors of their own.
        raise ResourceError(
            f"lost the scheduler or executor ({str(error) or type(error).__name__}); "
            "run the batch again to finish the jobs that are pending"
        ) from error


class _Stop(threading.Event):
    """A progress callback that ends a job on another thread, which Ctrl-C does not reach."""

    def __call__(self, done: int, total: int) -> None:
        if self.is_set():
            raise KeyboardInterrupt


@contextmanager
def _executor(jobs: int | None, scheduler: str | None, executor: Executor | None) -> Iterator[Executor]:
    """The caller's executor, threads of this process, or a Dask client."""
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
