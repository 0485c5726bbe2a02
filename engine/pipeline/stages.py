"""The stages that measure and score pending captures."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from typing import Any

from ...schemas.errors import StorageError
from ...schemas.records import Failure, Model
from ..execution.executor import CompletedJobs
from ..execution.job_runner import JobError
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import CaptureSelection, ResultRepository
from ..ledger.tasks import JobResult
from ..query.filters import CaptureFilters
from ..query.selection import select_capture_ids
from . import worker_functions
from .chained_scoring import attach_scoring_jobs, list_completed_tasks
from .context import RunContext, StageResult
from .dispatcher import MeasurementDispatcher
from .jobs import Job, MeasureJob, predict_result
from .pairing import find_pairing_changes
from .planner import ALL_CAPTURES, Plan, plan_measurement, plan_scoring

EXPIRED_DEADLINE = 0  # As `stale_deadline`, this value defers the recomputation of stale results.
DEFERRED_COUNT = "left"  # The key in `StageResult.counts` for the jobs that were not started before the deadline.

# A function of `jobs`, `label` and `deadline`, like `Executor.stream` with its `function` argument bound.
type JobDispatcher = Callable[[Sequence[Any], str, float | None], Iterable[CompletedJobs[Any, JobResult]]]


def pair_references(context: RunContext) -> None:
    """Pair each scan with its references, unless the ledger has not changed since the last call."""
    if context.ledger.update_checkpoint("pairing"):
        context.ledger.commit(find_pairing_changes(context.ledger.get_snapshot()))


def measure_pending_captures(
    context: RunContext,
    selection: CaptureSelection = ALL_CAPTURES,
    stale_deadline: float | None = None,
    with_scores: bool = False,
) -> StageResult:
    """Measure the new captures in `selection`, then the stale ones until `stale_deadline` on the monotonic clock.

    With `with_scores`, each job also computes the scores of the active models that need only its capture's features.
    """
    context.ledger.check_result_tables()
    pair_references(context)
    plan = plan_measurement(context.ledger.get_snapshot(), selection)
    if with_scores:
        plan = replace(plan, jobs=attach_scoring_jobs(context.ledger.get_snapshot(), plan.jobs, selection))
    dispatcher = MeasurementDispatcher(context.executor, context.config.store, context.ledger.run_id)
    return _execute_plan(context, plan, dispatcher, "Measuring", selection, stale_deadline)


def measure_filtered_captures(context: RunContext, filters: CaptureFilters) -> StageResult:
    """Measure all pending captures that `filters` select."""
    return measure_pending_captures(
        context, CaptureSelection(select_capture_ids(context.ledger.get_snapshot(), filters))
    )


def score_pending_captures(
    context: RunContext,
    selection: CaptureSelection = ALL_CAPTURES,
    stale_deadline: float | None = None,
    models: Sequence[Model] = (),
) -> StageResult:
    """Score `selection` with `models` (default: the active ones); stale scores only until `stale_deadline`."""
    context.ledger.check_result_tables()
    result = StageResult()
    dispatcher = partial(
        context.executor.stream, partial(worker_functions.run_scoring_job, context.config.store), predict=predict_result
    )
    for model in models or context.ledger.get_snapshot().list_active_models():
        try:
            plan = plan_scoring(context.ledger.get_snapshot(), model, selection)
        except StorageError as error:  # An unreadable model must not stop the run.
            result.failures.append(f"the model {model.name} cannot be used: {error}")
        else:
            result += _execute_plan(context, plan, dispatcher, f"Scoring with {model.name}", selection, stale_deadline)
    return result


def _execute_plan(
    context: RunContext,
    plan: Plan,
    dispatcher: JobDispatcher,
    label: str,
    selection: CaptureSelection,
    stale_deadline: float | None,
) -> StageResult:
    result = StageResult(Counter("withdrawn" if move.attempt_id is None else "reused" for move in plan.head_moves))
    context.ledger.commit([*plan.head_moves, *plan.methods])
    if not plan.jobs:
        return result
    repository, run_id = ResultRepository(context.ledger.get_snapshot()), context.ledger.run_id
    failed_tasks = repository.get_failed_tasks(run_id)  # A failed task is not retried in the same run.
    jobs = [job for job in plan.jobs if failed_tasks.isdisjoint(job.tasks)] if failed_tasks else plan.jobs
    get_measured_ids = cache(partial(repository.get_measured_capture_ids, run_id))

    def is_urgent(job: Job) -> bool:
        """Return whether `job` ignores the deadline: it is new (with `new_first`), or its capture was just measured."""
        return (job.is_new and selection.new_first) or any(task.capture_id in get_measured_ids() for task in job.tasks)

    urgent_mask = list(map(is_urgent, jobs))
    result += execute_jobs(context, dispatcher, list(compress(jobs, urgent_mask)), label)
    stale_jobs = [job for job, is_urgent_job in zip(jobs, urgent_mask, strict=True) if not is_urgent_job]
    return result + execute_jobs(context, dispatcher, stale_jobs, label, stale_deadline)


def execute_jobs(
    context: RunContext, dispatcher: JobDispatcher, jobs: Sequence[Job], label: str, deadline: float | None = None
) -> StageResult:
    """Run `jobs` through `dispatcher`, and commit their results. A failed job does not affect the others.

    No job is started after `deadline` on the monotonic clock; unstarted jobs are counted under `DEFERRED_COUNT`.
    """
    result = StageResult(Counter({DEFERRED_COUNT: len(jobs)}))
    if not jobs or (deadline is not None and time.monotonic() >= deadline):
        return result
    snapshot = context.ledger.get_snapshot()
    failure_counts = {
        (failure.key, failure.recipe): failure.failure_count for failure in ResultRepository(snapshot).list_failures()
    }
    get_source_paths = cache(CaptureRepository(snapshot).get_source_paths)

    def record_failure(job: Job, error: JobError) -> JobResult:
        failures = [Failure(task.capture_id, task.stage, task.recipe, error.reason, task.region) for task in job.tasks]
        capture_ids = dict.fromkeys(failure.capture_id for failure in failures)
        result.add_failures(*(f"{get_source_paths()[capture_id]}: {error}" for capture_id in capture_ids))
        if error.is_source_unavailable:
            return JobResult([*failures])
        return JobResult(
            [
                replace(failure, failure_count=1 + failure_counts.get((failure.key, failure.recipe), 0))
                for failure in failures
            ]
        )

    for completed_jobs in dispatcher(jobs, label, deadline):
        result.counts[DEFERRED_COUNT] -= len(completed_jobs)
        job_results = []
        for job, job_result in completed_jobs:
            if isinstance(job_result, JobError):
                job_result = record_failure(job, job_result)
            else:
                tasks = list_completed_tasks(job, job_result) if isinstance(job, MeasureJob) else job.tasks
                result.counts.update(task.count_key for task in tasks)
            job_results.append(job_result)
        context.ledger.commit_results(job_results)
    return result
