"""Select the training captures of a segmentation model. This module loads no numerical library."""

import math
from typing import NoReturn

from ....schemas.errors import ModelError
from ....schemas.records import Model
from ....schemas.training import SegmenterTrainingSettings
from ...ledger.repositories.results import CaptureSelection
from ...ledger.snapshot import Snapshot
from ...pipeline.jobs import ScoringJob
from ...pipeline.planner import Plan
from ...query.supplied_masks import MaskedCapture, list_masked_captures
from ...storage.store import Store
from ..interface import TrainingData

# These limits bound the time and memory of training.
MAX_MASK_COUNT = 40
MAX_PIXEL_COUNT = 40_000_000


def list_candidates(snapshot: Snapshot, data: TrainingData, settings: SegmenterTrainingSettings) -> list[MaskedCapture]:
    """Return the captures with a supplied mask that `data` selects.

    Raises:
        ModelError: There is none, they have several modalities, or `data` specifies tables.
    """
    if data.tables:
        raise ModelError("a segmentation model is trained on captures with supplied masks, not on tables")
    captures = list_masked_captures(snapshot, data.selection, settings.modality)
    if not captures:
        raise ModelError(
            f"the selection contains no {settings.modality + ' ' if settings.modality else ''}capture with a supplied "
            "mask; supply masks with `phenomill ingest --masks DIRECTORY`"
        )
    if len(modalities := sorted({capture.modality for capture in captures})) > 1:
        raise ModelError(
            f"the supplied masks belong to {' and '.join(modalities)} captures, but a model reads one modality; "
            "train one model for each, with --modality and --name"
        )
    return captures


def limit_captures(captures: list[MaskedCapture]) -> list[MaskedCapture]:
    """Return the first of `captures` that fit within `MAX_MASK_COUNT` and `MAX_PIXEL_COUNT`, and at least one."""
    selected_captures, pixel_count = [], 0
    for capture in captures[:MAX_MASK_COUNT]:
        pixel_count += math.prod(capture.shape[1:])
        if selected_captures and pixel_count > MAX_PIXEL_COUNT:
            break
        selected_captures.append(capture)
    return selected_captures


def preview_training(snapshot: Snapshot, data: TrainingData, settings: SegmenterTrainingSettings) -> set[str]:
    """Validate `data`, and return the ids of the captures that would be trained on."""
    return {capture.capture_id for capture in limit_captures(list_candidates(snapshot, data, settings))}


def plan_scoring(snapshot: Snapshot, model: Model, scorer_key: str, selection: CaptureSelection) -> Plan:
    """Return an empty plan, since the model is applied by the mask stage."""
    return Plan()


def score_batch(store: Store, job: ScoringJob) -> NoReturn:
    """Raise a ModelError, since `plan_scoring` creates no jobs."""
    raise ModelError("a segmentation model computes masks, not scores")
