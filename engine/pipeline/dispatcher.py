"""Dispatch measurement jobs: small captures whole, large ones in strips. Reject those that exceed a worker's memory."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ...schemas.records import generate_attempt_id
from ..execution.executor import CompletedJobs, Executor
from ..execution.job_runner import JobError
from ..ledger.tasks import JobResult
from ..storage import keys
from ..storage.store import Store
from . import worker_functions
from .jobs import MeasureJob, StripTask, predict_result

# Estimated memory use of a worker: when idle, and per pixel of a frame in which nearly all pixels are plant.
_IDLE_BYTES = 350e6
_WHOLE_BYTES_PER_PIXEL = 300
_STRIP_BYTES_PER_PIXEL = 120


@dataclass(frozen=True)
class MeasurementDispatcher:
    """The `JobDispatcher` of the measurement stage. `run_id` names its scratch directory in `store`."""

    executor: Executor
    store: Store
    run_id: str

    def __call__(
        self, jobs: Sequence[MeasureJob], label: str, deadline: float | None
    ) -> Iterator[CompletedJobs[MeasureJob, JobResult]]:
        """Yield `jobs` with their results in batches. No job is started after `deadline` on the monotonic clock."""
        self.executor.request_workers(len(jobs))
        memory_limit = self.executor.get_memory_limit()
        small_jobs, large_jobs, rejected_jobs = [], [], []
        for job in jobs:
            _, line_count, sample_count = job.capture.shape
            pixel_count = line_count * sample_count
            if (min_bytes := _IDLE_BYTES + _STRIP_BYTES_PER_PIXEL * pixel_count) > memory_limit:
                reason = (
                    f"its {line_count} × {sample_count} pixels may need about {min_bytes / 1e9:.1f} GB, "
                    f"but a worker has {memory_limit / 1e9:.1f} GB: use fewer or larger workers"
                )
                rejected_jobs.append((job, JobError(reason)))
            elif self._needs_strips(job, memory_limit):
                large_jobs.append(job)
            else:
                small_jobs.append(job)
        yield rejected_jobs
        yield from self.executor.stream(
            partial(worker_functions.run_measure_job, self.store), small_jobs, label, deadline, predict_result
        )
        while large_jobs and (deadline is None or time.monotonic() < deadline):
            worker_count = self.executor.get_parallelism()
            yield self._measure_in_strips(large_jobs[:worker_count], memory_limit)
            del large_jobs[:worker_count]

    def select_whole_jobs(self, jobs: Sequence[MeasureJob]) -> list[MeasureJob]:
        """Return those of `jobs` that one worker measures in one call."""
        memory_limit = self.executor.get_memory_limit()
        return [job for job in jobs if not self._needs_strips(job, memory_limit)]

    def _needs_strips(self, job: MeasureJob, memory_limit: float) -> bool:
        whole_bytes = _IDLE_BYTES + _WHOLE_BYTES_PER_PIXEL * math.prod(job.capture.shape[1:])
        return whole_bytes > memory_limit or job.size > self._max_strip_bytes

    @property
    def _max_strip_bytes(self) -> float:
        return self.executor.settings.split_gb * 1e9

    def _create_mask_task(self, job: MeasureJob, memory_limit: float) -> StripTask:
        """Return the mask step of `job`, with enough strips to stay within `split_gb` and `memory_limit` bytes."""
        _, line_count, sample_count = job.capture.shape
        memory_ratio = 2 * _WHOLE_BYTES_PER_PIXEL * line_count * sample_count / (memory_limit - _IDLE_BYTES)
        strip_count = math.ceil(max(job.size / self._max_strip_bytes, memory_ratio))
        attempt_ids = {task.stage: generate_attempt_id() for task in job.tasks}
        scratch_key = f"{keys.get_scratch_key(self.run_id)}/{generate_attempt_id():x}"
        return StripTask(job, attempt_ids, scratch_key, strip_count, "outline")

    def _measure_in_strips(self, jobs: list[MeasureJob], memory_limit: float) -> CompletedJobs[MeasureJob, JobResult]:
        """For each job, compute the mask on one worker, reduce the strips in parallel, and merge them on one worker."""
        errors: dict[str, JobError] = {}  # Keyed by `scratch_key`.

        def run_tasks(tasks: list[StripTask], label: str) -> list[tuple[StripTask, JobResult]]:
            tasks = [task for task in tasks if task.scratch_key not in errors]
            results = self.executor.map(partial(worker_functions.run_strip_job, self.store), tasks, label)
            errors.update({task.scratch_key: result for task, result in results if isinstance(result, JobError)})
            return [(task, result) for task, result in results if isinstance(result, JobResult)]

        mask_tasks = [self._create_mask_task(job, memory_limit) for job in jobs]
        strip_tasks = [task.with_step(index) for task in mask_tasks for index in range(task.strip_count)]
        self.executor.request_workers(len(strip_tasks) * self.executor.settings.captures_per_worker)
        try:
            run_tasks(mask_tasks, "Masking large captures")
            run_tasks(strip_tasks, "Reducing their strips")
            merge_results = run_tasks([task.with_step("conclude") for task in mask_tasks], "Joining the strips")
        finally:
            self.store.delete_tree(keys.get_scratch_key(self.run_id))
        failed_jobs = ((task.job, errors[task.scratch_key]) for task in mask_tasks if task.scratch_key in errors)
        return [*((task.job, result) for task, result in merge_results), *failed_jobs]
