"""Run jobs on Dask workers, so that a job that fails, hangs or kills its worker does not affect the others."""

import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from ...schemas.errors import StorageError
from ..common.progress import show_progress
from ..plugins.selection import NO_PLUGINS, PluginSet
from .executor import CompletedJobs, SizedJob
from .job_runner import EXCLUSIVE_BATCH_SIZE, JobError, run_batch
from .worker_pool import WorkerPool

_MAX_BATCH_JOBS = 32
_MAX_BUFFER_SECONDS = 15  # A commit takes tens of milliseconds, and a crash loses the buffered results.


class DaskExecutor(WorkerPool):
    """The `Executor` that runs jobs on Dask workers."""

    plugins: PluginSet = NO_PLUGINS

    def map[J: SizedJob, R](self, function: Callable[[J], R], jobs: Sequence[J], label: str) -> CompletedJobs[J, R]:
        """Return each of `jobs` with the result of `function`, in order. `label` names the progress bar."""
        results_by_index: dict[int, R | JobError] = {}
        for results in self._run_with_progress(function, jobs, label, None):
            results_by_index |= results
        return [(job, results_by_index[index]) for index, job in enumerate(jobs)]

    def stream[J: SizedJob, R](
        self,
        function: Callable[[J], R],
        jobs: Sequence[J],
        label: str,
        deadline: float | None = None,
        predict: Callable[[J], R] | None = None,
    ) -> Iterator[CompletedJobs[J, R]]:
        """Yield up to `cluster.commit_every` results at a time, without waiting for slower jobs. See `Executor`."""
        buffer: dict[int, R | JobError] = {}
        commit_size, flush_deadline = self.settings.commit_every, 0.0

        def pop_results() -> CompletedJobs[J, R]:
            return [(jobs[index], buffer.pop(index)) for index in sorted(buffer)[:commit_size]]

        for results in self._run_with_progress(function, jobs, label, deadline):
            if not buffer:
                flush_deadline = time.monotonic() + _MAX_BUFFER_SECONDS
            buffer |= results
            while len(buffer) >= commit_size or (buffer and time.monotonic() >= flush_deadline):
                yield pop_results()
        if buffer:
            yield pop_results()

    def _run_with_progress[J: SizedJob, R](
        self, function: Callable[[J], R], jobs: Sequence[J], label: str, deadline: float | None
    ) -> Iterator[dict[int, R | JobError]]:
        if jobs:
            self.request_workers(len(jobs))
            with show_progress(label, len(jobs)) as advance_progress:
                for results in self._run_jobs(self.plugins.bind_function(function), jobs, deadline):
                    advance_progress(len(results))
                    yield results

    def _run_jobs[J: SizedJob, R](
        self, function: Callable[[J], R], jobs: Sequence[J], deadline: float | None
    ) -> Iterator[dict[int, R | JobError]]:
        """Yield the newly completed results by job index, at least once a second."""
        from distributed import KilledWorker

        crash_counts, limits = Counter(), (self.settings.retries, self.settings.timeout_s)
        pending_indices, retry_batches = deque(range(len(jobs))), deque()
        batches_by_future, completed_futures = {}, queue.SimpleQueue()

        def submit_batches() -> None:
            if deadline is not None and time.monotonic() >= deadline:
                pending_indices.clear()
                retry_batches.clear()
            client: Any = self.client  # The client's methods are typed as coroutines, for asynchronous use.
            worker_count = self.count_workers()
            # One batch per worker, so that a crash can be attributed to the batch that the worker was running.
            while len(batches_by_future) < worker_count and (retry_batches or pending_indices):
                if retry_batches:
                    batch = retry_batches.popleft()
                else:
                    batch = _pop_batch(pending_indices, jobs, max(worker_count, self.requested_count))
                future = client.submit(run_batch, function, [jobs[index] for index in batch], *limits, pure=False)
                batches_by_future[future] = batch
                future.add_done_callback(completed_futures.put)

        submit_batches()
        while batches_by_future or retry_batches or pending_indices:
            results: dict[int, R | JobError] = {}
            try:
                future = completed_futures.get(timeout=1)  # Time out to check for added or removed workers.
            except queue.Empty:
                submit_batches()
                yield {}
                continue
            if not (batch := batches_by_future.pop(future, None)):  # The future belongs to a closed connection.
                continue
            try:
                results = dict(zip(batch, future.result(timeout=30), strict=True))
            except TimeoutError:  # The worker disconnected before the result was fetched.
                retry_batches.appendleft(batch)
            except KilledWorker:
                crash_counts.update(batch if len(batch) == 1 else ())
                if crash_counts[batch[0]] < 2:
                    retry_batches.extendleft([index] for index in reversed(batch))
                else:
                    results = {batch[0]: JobError("it crashed its worker twice; it may need more memory")}
            except CancelledError:
                self.reconnect()
                retry_batches.extendleft([*reversed(batches_by_future.values()), batch])
                batches_by_future.clear()
            future.release()
            self._handle_job_errors(result for result in results.values() if isinstance(result, JobError))
            submit_batches()
            yield results

    def _handle_job_errors(self, errors: Iterator[JobError]) -> None:
        for error in errors:
            if error.is_fatal:
                raise StorageError(error.reason)
            if error.hung_worker_address:
                with suppress(Exception):  # A worker without a nanny cannot restart, and keeps its hung thread.
                    self.client.restart_workers([error.hung_worker_address], timeout=30)


def _pop_batch(pending_indices: deque[int], jobs: Sequence[SizedJob], worker_count: int) -> list[int]:
    """Remove the next batch from `pending_indices`, and return it.

    Jobs are batched because a worker is idle during each round trip. Batches shrink toward the end, so that all
    workers finish at about the same time.
    """
    batch, batch_bytes = [], 0
    while True:
        batch.append(index := pending_indices.popleft())
        batch_bytes += jobs[index].size
        is_full = batch_bytes >= EXCLUSIVE_BATCH_SIZE or len(batch) == _MAX_BATCH_JOBS
        if is_full or len(batch) * 2 * (worker_count - 1) >= len(pending_indices):
            return batch
