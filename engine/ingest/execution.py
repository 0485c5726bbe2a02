"""Execute an ingest plan: archive new and changed files, and record the outcome of each."""

from dataclasses import replace
from functools import partial

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.enums import SourceOutcome
from ...schemas.errors import InputError
from ...schemas.records import Exclusion, Record
from ..common.formatting import format_count, format_truncated_list
from ..execution.executor import CompletedJobs
from ..execution.job_runner import JobError, run_job
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.tasks import JobResult
from ..pipeline.context import RunContext, StageResult
from .archiving import ArchivedCapture, archive_capture, read_headers
from .identity import IdentityResolver
from .jobs import IngestJob
from .missing_files import fail_missing_captures
from .outcomes import record_archived_capture, record_ingest_failure
from .plan import IngestPlan
from .prediction import MeasurementPredictor


def execute_ingest_plan(context: RunContext, plan: IngestPlan, with_measuring: bool = False) -> StageResult:
    """Run the jobs of `plan`, commit its records through `context`, and return the counts and messages.

    With `with_measuring`, the worker that archives a new capture also measures and scores it.
    """
    result = StageResult()
    corrected_count = sum(capture.modality not in REFERENCE_MODALITIES for capture in plan.corrected_captures)
    variant_count = sum(source.outcome == SourceOutcome.VARIANT for source in plan.sources)
    result.counts.update(
        {
            "unchanged": plan.unchanged_count,
            "corrected": corrected_count,
            "twins": variant_count,
            "set_aside": plan.quarantined_count,
        }
    )
    result.warnings.extend(plan.notes)
    result.add_failures(*plan.failures)
    context.ledger.commit([*plan.sources, *plan.corrected_captures])
    if plan.jobs:
        _JobRunner(context, plan, result).run_jobs(with_measuring)
    if paths := sorted(plan.reinterpreted_paths):
        result.warnings.append(
            f"a corrected reader interprets {format_count(len(paths), 'file')} differently: "
            f"{format_truncated_list(paths, 3)}"
        )
    if plan.missing_sources or plan.unreachable_paths:
        registered_paths = CaptureRepository(context.ledger.get_snapshot()).get_registered_paths()
        failed_sources, messages = fail_missing_captures(plan, registered_paths)
        result.add_failures(*messages)
        context.ledger.commit(failed_sources)
    return result


class _JobRunner:
    """Runs the jobs of `plan`, commits their outcomes in batches, and adds the counts and messages to `result`."""

    def __init__(self, context: RunContext, plan: IngestPlan, result: StageResult) -> None:
        self._context, self._plan, self._result = context, plan, result
        self._resolver = IdentityResolver(context.ledger.get_snapshot(), plan.sources_by_path, plan.probe, plan.jobs)
        self._predictor = MeasurementPredictor(context)
        self._deferred_results: list[tuple[IngestJob, ArchivedCapture]] = []

    def run_jobs(self, with_measuring: bool) -> None:
        """Run all jobs. With `with_measuring`, the worker that archives a new capture also measures it."""
        store = self._context.config.store
        jobs = [self._resolver.attach_previous_capture(job) for job in self._plan.jobs]
        # A candidate that discovery already rejected needs no worker.
        local_results = [(job, run_job(partial(archive_capture, store), job)) for job in jobs if job.candidate.error]
        if jobs := [job for job in jobs if not job.candidate.error]:
            store.write_format_marker()
        self._commit_batch(local_results)
        if with_measuring:  # The shared references are committed first, since the predictions depend on them.
            self._stream_jobs([job for job in jobs if job.candidate.modality in REFERENCE_MODALITIES])
            jobs = [job for job in jobs if job.candidate.modality not in REFERENCE_MODALITIES]
            if not self._deferred_results:
                jobs = self._predictor.attach_predictions(jobs, self._resolver)
            if any(job.prediction for job in jobs):
                self._context.ledger.ensure_first_commit()
        self._stream_jobs(jobs)
        self._commit_deferred_results()
        self._result.counts.update(self._predictor.counts)

    def _stream_jobs(self, jobs: list[IngestJob]) -> None:
        store, retry_jobs = self._context.config.store, []
        job_function, dry_run_function = partial(archive_capture, store), partial(read_headers, store)
        for batch in self._context.executor.stream(job_function, jobs, "Ingesting", None, dry_run_function):
            completed_jobs = []
            for job, job_result in batch:
                # Measuring may have caused the crash or timeout, so the file is archived again without it.
                if job.prediction and isinstance(job_result, JobError):
                    retry_jobs.append(replace(job, prediction=None))
                else:
                    completed_jobs.append((job, job_result))
            self._commit_batch(completed_jobs)
        if retry_jobs:
            self._stream_jobs(retry_jobs)

    def _commit_batch(self, completed_jobs: CompletedJobs[IngestJob, ArchivedCapture | InputError]) -> None:
        resolver, records = self._resolver, []
        for job, job_result in completed_jobs:
            resolver.finish_job(job, job_result.capture if isinstance(job_result, ArchivedCapture) else None)
        for job, job_result in completed_jobs:
            if not isinstance(job_result, ArchivedCapture):
                records += record_ingest_failure(self._result, job, job_result, resolver)
            elif resolver.is_order_dependent(job_result.capture, job):
                self._deferred_results.append((job, job_result))
            else:
                records += self._resolve_result(job, job_result)
        self._commit_records(records)

    def _commit_deferred_results(self) -> None:
        """Resolve moves first, so that no capture is revised at its former path. One commit makes a swap atomic."""
        resolver = self._resolver
        self._deferred_results.sort(
            key=lambda item: (not resolver.is_move(item[1].capture, item[0]), item[0].candidate.path)
        )
        records = [record for job, result in self._deferred_results for record in self._resolve_result(job, result)]
        resolver.retract_replaced_captures()
        self._commit_records(records)

    def _resolve_result(self, job: IngestJob, archived_capture: ArchivedCapture) -> list[Record]:
        if reason := self._resolver.reject_altered_file(archived_capture.capture, job):
            return record_ingest_failure(self._result, job, JobError(reason), self._resolver)
        records = record_archived_capture(self._result, job, archived_capture, self._resolver, self._plan)
        self._predictor.resolve_measurement(job, archived_capture, records)
        return records

    def _commit_records(self, records: list[Record]) -> None:
        """Commit `records` in one transaction with the retractions and the accepted measurements."""
        records += _collect_retractions(self._result, self._resolver)
        self._context.ledger.commit_results([JobResult(records), *self._predictor.pop_results()])


def _collect_retractions(result: StageResult, resolver: IdentityResolver) -> list[Exclusion]:
    records = resolver.pop_retractions()
    result.counts["retracted"] += sum(record.reason is not None for record in records)
    return records
