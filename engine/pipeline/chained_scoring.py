"""Plan to score a capture in the worker call that computes its features, which saves a second job and a commit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...schemas.enums import PixelStage
from ...schemas.plugins import PluginError
from ...schemas.records import Model, Result
from ..ledger.recipe import Recipe
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import CaptureSelection, ResultRepository
from ..ledger.snapshot import Snapshot
from ..ledger.tasks import JobResult, StageTask
from ..plugins.registries import MODEL_KINDS
from ..recipes.methods import get_scorer_key
from .jobs import MeasureJob, ScoringJob


def attach_scoring_jobs(
    snapshot: Snapshot, jobs: Sequence[MeasureJob], selection: CaptureSelection
) -> list[MeasureJob]:
    """Return `jobs`, each with the scoring jobs that will be pending once its features are computed.

    Only active models whose kind declares a `CAPTURE_MODALITY` are included. The score stage handles the others.
    """
    scoring_jobs: dict[str, list[ScoringJob]] = defaultdict(list)
    for model in snapshot.list_active_models() if jobs else ():
        for task in _list_pending_scores(snapshot, model, jobs, selection):
            scoring_jobs[task.capture_id].append(ScoringJob([task], model.kind, model.attempt_id, None))
    return [replace(job, scoring_jobs=scoring_jobs[job.capture.capture_id]) for job in jobs]


def _list_pending_scores(
    snapshot: Snapshot, model: Model, jobs: Sequence[MeasureJob], selection: CaptureSelection
) -> list[StageTask]:
    try:
        modality = getattr(MODEL_KINDS.get(model.kind), "CAPTURE_MODALITY", None)
    except PluginError:  # The score stage reports it.
        return []
    feature_recipes = {
        task.capture_id: task.recipe
        for job in jobs
        for task in job.tasks
        if job.capture.modality == modality and task.stage == PixelStage.FEATURES
    }
    if not feature_recipes:
        return []
    scorer_key = get_scorer_key(snapshot.settings, snapshot.plugins, model.kind)
    tasks = [
        StageTask(capture_id, 0, model.stage, Recipe.format_score(scorer_key, [feature_recipes[capture_id]]))
        for capture_id in CaptureRepository(snapshot).list_ids_in_experiments(feature_recipes, model.scope)
    ]
    return ResultRepository(snapshot).reconcile_scores(model.stage, tasks, selection).pending_tasks


def list_completed_tasks(job: MeasureJob, job_result: JobResult) -> list[StageTask]:
    """Return the tasks of `job` and of its scoring jobs that have a record in `job_result`."""
    stages = {record.stage for record in job_result.records if isinstance(record, Result)}
    return [task for subjob in (job, *job.scoring_jobs) for task in subjob.tasks if task.stage in stages]
