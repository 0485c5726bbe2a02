"""Predict how new files will be measured, so that the worker that archives a file can also measure it.

The prediction is a dry run: the ordinary pairing and planning, on an in-memory ledger that has the files' captures as
their headers describe them. The digests of those captures are placeholders, which the worker replaces.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...schemas.enums import SourceOutcome
from ...schemas.errors import PhenomillError
from ...schemas.records import Capture, Method, Pairing, Record, Source
from ..ledger.recipe import Recipe
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import CaptureSelection
from ..ledger.tasks import JobResult
from ..ledger.writer import InMemoryLedger
from ..pipeline.chained_scoring import attach_scoring_jobs, list_completed_tasks
from ..pipeline.context import RunContext
from ..pipeline.dispatcher import MeasurementDispatcher
from ..pipeline.jobs import MeasureJob
from ..pipeline.planner import plan_measurement
from ..pipeline.stages import pair_references
from .archiving import ArchivedCapture, read_expected_capture
from .identity import IdentityResolver
from .jobs import HeaderJob, IngestJob
from .one_pass import bind_capture, delete_measurement


class MeasurementPredictor:
    """Attaches predicted measurements to ingest jobs, and collects the results whose prediction was correct."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._methods: dict[str, Method] = {}  # The predicted settings that are not yet stored, by key.
        self._excluded_targets: set[str] = set()
        self._accepted_results: list[JobResult] = []
        self.counts: Counter[str] = Counter()  # The accepted tasks, by their key in a run's counts.

    def attach_predictions(self, jobs: Sequence[IngestJob], resolver: IdentityResolver) -> list[IngestJob]:
        """Return `jobs`, with a `prediction` for each file at a new path that one worker can measure.

        The shared references of `jobs` must already be committed.
        """
        context = self._context
        header_jobs = [HeaderJob(job) for job in jobs if not (job.previous_capture or job.superseded_path)]
        read_capture = partial(read_expected_capture, context.config.store)
        captures = [
            replace(capture, capture_id=resolver.get_capture_id(capture.source))
            for batch in context.executor.stream(read_capture, header_jobs, "Reading headers", None, lambda _: None)
            for _, capture in batch
            if isinstance(capture, Capture)
        ]
        # A supplied mask keeps a segmentation model out of the capture's recipes.
        capture_ids = {capture.source: capture.capture_id for capture in captures}
        sources = [
            replace(job.source, capture_id=capture_ids[job.candidate.path], outcome=SourceOutcome.ARCHIVED)
            for job in jobs
            if job.source.masks != "{}" and job.candidate.path in capture_ids
        ]
        try:
            predictions = {job.capture.source: job for job in (self._plan_jobs(captures, sources) if captures else ())}
        except PhenomillError:  # It must not prevent archiving. The measure stage raises it again.
            return list(jobs)
        return [replace(job, prediction=predictions.get(job.candidate.path)) for job in jobs]

    def _plan_jobs(self, captures: list[Capture], sources: list[Source]) -> list[MeasureJob]:
        context = self._context
        context.ledger.check_result_tables()
        ledger = InMemoryLedger(context.config, context.ledger.run_id)
        ledger.plugins = context.ledger.plugins
        ledger.commit([*captures, *sources])
        pair_references(replace(context, ledger=ledger))
        snapshot, selection = ledger.get_snapshot(), CaptureSelection([capture.capture_id for capture in captures])
        plan = plan_measurement(snapshot, selection)
        self._methods = {method.key: method for method in plan.methods}
        self._excluded_targets = set(CaptureRepository(snapshot).get_exclusion_reasons())
        placeholder_ids = {capture.attempt_id for capture in captures}
        jobs = [job for job in plan.jobs if _has_available_references(job.pairing, placeholder_ids)]
        dispatcher = MeasurementDispatcher(context.executor, context.config.store, context.ledger.run_id)
        return attach_scoring_jobs(snapshot, dispatcher.select_whole_jobs(jobs), selection)

    def resolve_measurement(self, job: IngestJob, archived_capture: ArchivedCapture, records: list[Record]) -> None:
        """Accept the measurement in `archived_capture` if it was computed as the ledger will request, or delete it.

        Args:
            job: The ingest job.
            archived_capture: Its result.
            records: The records that identity resolution returned for it.
        """
        if not (job.prediction and (measurement := archived_capture.measurement)):
            return
        measure_job = bind_capture(job.prediction, archived_capture.capture)
        capture, pairing = measure_job.capture, measure_job.pairing
        # The digests of its own references were unknown to the prediction, and may be those of retired references.
        if capture not in records or self._excluded_targets & {capture.white, capture.dark}:
            delete_measurement(self._context.config.store, measurement)
            return
        settings_keys = (Recipe.from_text(task.recipe).settings_key for task in measure_job.tasks)
        inputs: list[Record] = [self._methods.pop(key) for key in settings_keys if key in self._methods]
        if pairing != _create_default_pairing(capture):
            inputs.append(pairing)
        self._accepted_results.append(replace(measurement, records=[*inputs, *measurement.records]))
        self.counts.update(task.count_key for task in list_completed_tasks(measure_job, measurement))

    def pop_results(self) -> list[JobResult]:
        """Return the results accepted since the last call, to be committed with their captures."""
        results, self._accepted_results = self._accepted_results, []
        return results


def _has_available_references(pairing: Pairing, placeholder_ids: set[int]) -> bool:
    """Return whether each reference in `pairing` is the scan's own or is already in the archive."""
    other_attempt_ids = {pairing.white_attempt_id, pairing.dark_attempt_id} - {pairing.attempt_id}
    return not pairing.error_message and placeholder_ids.isdisjoint(other_attempt_ids)


def _create_default_pairing(capture: Capture) -> Pairing:
    """Return the pairing that applies to `capture` without a record."""
    white_id, dark_id = (capture.attempt_id if digest else None for digest in (capture.white, capture.dark))
    return Pairing(capture.capture_id, capture.attempt_id, capture.white, capture.dark, white_id, dark_id)
