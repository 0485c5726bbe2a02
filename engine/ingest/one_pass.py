"""Measure and score a new capture on the worker that archives it."""

from dataclasses import replace

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.enums import PixelStage
from ...schemas.records import Capture, Result
from ..ledger.recipe import Recipe
from ..ledger.tasks import JobResult, StageTask
from ..pipeline.jobs import MeasureJob
from ..pipeline.worker_functions import run_measure_job
from ..readers.scan import Scan
from ..storage import keys
from ..storage.count_buffer import CountBuffer
from ..storage.store import Store

_AREAS_BY_STAGE: dict[str, str] = {PixelStage.MASK: keys.MASKS, PixelStage.FEATURES: keys.FEATURES}


def bind_capture(prediction: MeasureJob, capture: Capture) -> MeasureJob:
    """Return `prediction` with the attempt id and digests of the archived `capture` in place of its placeholders."""
    capture, placeholder = replace(capture, capture_id=prediction.capture.capture_id), prediction.capture
    pairing = replace(prediction.pairing, attempt_id=capture.attempt_id)
    for role in REFERENCE_MODALITIES:
        if getattr(pairing, f"{role}_attempt_id") == placeholder.attempt_id:
            pairing = replace(pairing, **{role: getattr(capture, role), f"{role}_attempt_id": capture.attempt_id})
    recipes = {
        task.recipe: str(
            Recipe.from_text(task.recipe)._replace(
                content=capture.content_digest, white=pairing.white or "", dark=pairing.dark or ""
            )
        )
        for task in prediction.tasks
    }

    def bind_tasks(tasks: list[StageTask]) -> list[StageTask]:
        return [replace(task, recipe=Recipe.replace_inputs(task.recipe, recipes)) for task in tasks]

    scoring_jobs = [replace(job, tasks=bind_tasks(job.tasks)) for job in prediction.scoring_jobs]
    return replace(
        prediction, tasks=bind_tasks(prediction.tasks), capture=capture, pairing=pairing, scoring_jobs=scoring_jobs
    )


def create_count_buffer(scan: Scan) -> CountBuffer:
    """Return a cube that reads the counts of `scan`, and keeps them all, or else the bands that its mask needs."""
    from ..pipeline.measurement import list_mask_bands  # The driver must not load the kernels.

    return CountBuffer(scan.counts, list_mask_bands(scan.description))


def measure_new_capture(
    store: Store, prediction: MeasureJob, capture: Capture, buffer: CountBuffer
) -> JobResult | None:
    """Compute `prediction` for the archived `capture`, whose counts were read through `buffer`.

    Counts that `buffer` did not keep come from the new shards or, in place, from the file, checked against the
    checksums of its ingest. The results therefore always belong to the counts that have the capture's digest.

    Returns:
        The results, or None if `capture` is not as predicted or measuring fails. The measure stage then plans the
        capture again, and records any failure.
    """
    if _get_planning_inputs(capture) != _get_planning_inputs(prediction.capture):
        return None
    try:
        return run_measure_job(store, bind_capture(prediction, capture), buffer)
    except Exception:
        return None


def delete_measurement(store: Store, measurement: JobResult) -> None:
    """Delete the arrays of an uncommitted `measurement`."""
    for record in measurement.records:
        if isinstance(record, Result) and record.attempt_id and record.stage in _AREAS_BY_STAGE:
            store.delete_tree(keys.get_group_key(_AREAS_BY_STAGE[record.stage], record.attempt_id))


def _get_planning_inputs(capture: Capture) -> tuple:
    """Return the fields of `capture` from which its settings and references are selected."""
    has_references = bool(capture.white), bool(capture.dark)
    return capture.modality, capture.attributes, capture.file_attributes, capture.shape, capture.is_raw, has_references
