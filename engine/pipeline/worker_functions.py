"""The functions that are sent to workers. They import lazily, so that the driver never loads the kernels."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from ...schemas.enums import PixelStage
from ...schemas.records import Result
from ..execution.job_runner import run_job
from ..ledger.tasks import JobResult
from ..plugins.registries import MODEL_KINDS
from ..storage.count_buffer import CountBuffer
from ..storage.store import Store
from .jobs import MeasureJob, ScoringJob, StripTask


def run_measure_job(store: Store, job: MeasureJob, buffer: CountBuffer | None = None) -> JobResult:
    """Compute the pending pixel stages of one capture, and then its attached scoring jobs."""
    from .measurement import measure_capture

    return _add_scores(store, job, measure_capture(store, job, buffer))


def run_strip_job(store: Store, task: StripTask) -> JobResult:
    """Compute one step of a capture that is measured in strips."""
    from .strips import run_strip_task

    return run_strip_task(store, task)


def run_scoring_job(store: Store, job: ScoringJob) -> JobResult:
    """Compute the scores of `job` with its model's kind."""
    return MODEL_KINDS.get(job.kind_name).score_batch(store, job)


def _add_scores(store: Store, job: MeasureJob, measurement: JobResult) -> JobResult:
    """Return `measurement`, the result of `job`, with the results of `job.scoring_jobs`.

    A scoring job that fails is omitted. The score stage plans it again, and records its failure.
    """
    records, trait_tables = list(measurement.records), [measurement.traits]
    results_by_stage = {record.stage: record for record in records if isinstance(record, Result)}
    for scoring_job in job.scoring_jobs:
        bound_job = replace(scoring_job, inputs=results_by_stage[PixelStage.FEATURES])
        if isinstance(scores := run_job(partial(run_scoring_job, store), bound_job), JobResult):
            records += scores.records
            trait_tables.append(scores.traits)
    trait_tables = [table for table in trait_tables if table is not None]
    return JobResult(records, pa.concat_tables(trait_tables) if trait_tables else None, measurement.curves)
