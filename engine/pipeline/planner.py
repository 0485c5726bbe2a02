"""Plan the jobs of a run: a task is pending if its expected recipe differs from the recipe of its head."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...schemas.enums import PixelStage
from ...schemas.errors import StorageError
from ...schemas.plugins import PluginError
from ...schemas.records import Method, Model, Result
from ..ledger.recipe import Recipe
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import CaptureSelection, ResultRepository
from ..ledger.snapshot import Snapshot
from ..ledger.tasks import StageTask
from ..plugins.registries import MODEL_KINDS
from ..recipes.methods import get_scorer_key, serialize_stage_settings
from .jobs import MeasureJob, ScoringJob


@dataclass(frozen=True)
class Plan:
    """Stored results to reuse as heads (`head_moves`), `jobs` to compute, and their new settings (`methods`)."""

    head_moves: list[Result] = field(default_factory=list)
    jobs: list = field(default_factory=list)
    methods: list[Method] = field(default_factory=list)


ALL_CAPTURES = CaptureSelection()


def plan_measurement(snapshot: Snapshot, selection: CaptureSelection = ALL_CAPTURES) -> Plan:
    """Plan the pixel stages of the captures in `selection`, newest first."""
    results = ResultRepository(snapshot)
    reconciliation = results.reconcile_pixel_stages(selection)
    if not reconciliation.pending_tasks:
        return Plan(reconciliation.head_moves)
    tasks_by_capture: dict[str, list[StageTask]] = defaultdict(list)
    for task in reconciliation.pending_tasks:
        tasks_by_capture[task.capture_id].append(task)
    # Later stages must not use a stale mask, so a quarantined mask task is retried if one of them is pending.
    for task in reconciliation.quarantined_tasks:
        if task.stage == PixelStage.MASK and task.capture_id in tasks_by_capture:
            tasks_by_capture[task.capture_id].insert(0, task)
    mask_attempt_ids = results.get_latest_mask_attempts(tasks_by_capture)
    mask_attempt_ids |= {
        move.capture_id: move.attempt_id for move in reconciliation.head_moves if move.stage == PixelStage.MASK
    }
    inputs = CaptureRepository(snapshot).get_inputs(tasks_by_capture)
    jobs = [
        MeasureJob(tasks_by_capture[capture_id], *capture_inputs, mask_attempt_ids.get(capture_id))
        for capture_id, capture_inputs in inputs.items()
    ]
    tasks_by_settings = {Recipe.from_text(task.recipe).settings_key: task for job in jobs for task in job.tasks}
    stored_settings_keys = results.get_settings_keys()
    methods = [
        Method(settings_key, serialize_stage_settings(inputs[task.capture_id].settings, task.stage, snapshot.plugins))
        for settings_key, task in tasks_by_settings.items()
        if settings_key not in stored_settings_keys
    ]
    return Plan(reconciliation.head_moves, jobs, methods)


def plan_scoring(snapshot: Snapshot, model: Model, selection: CaptureSelection = ALL_CAPTURES) -> Plan:
    """Plan to score `selection` within the scope of `model`, and to withdraw its scores outside that scope.

    Raises:
        StorageError: The model's files cannot be read, or its kind is no longer registered.
    """
    try:
        kind = MODEL_KINDS.get(model.kind)
    except PluginError as error:
        raise StorageError(str(error)) from None
    scorer_key = get_scorer_key(snapshot.settings, snapshot.plugins, model.kind)
    return kind.plan_scoring(snapshot, model, scorer_key, selection)


def plan_capture_scoring(
    snapshot: Snapshot, model: Model, scorer_key: str, selection: CaptureSelection, modality: str
) -> Plan:
    """Implement `plan_scoring` for a model kind that scores each capture of `modality` separately.

    Each job has one task, and the capture's features record as its `inputs`.
    """
    results = ResultRepository(snapshot)
    tasks = [
        StageTask(capture_id, 0, model.stage, Recipe.format_score(scorer_key, [feature_recipe]))
        for capture_id, feature_recipe in results.get_feature_recipes(modality, model.scope).items()
    ]
    reconciliation = results.reconcile_scores(model.stage, tasks, selection)
    pending_tasks = reconciliation.pending_tasks
    heads = results.get_heads(PixelStage.FEATURES, [task.capture_id for task in pending_tasks]) if pending_tasks else {}
    jobs = [ScoringJob([task], model.kind, model.attempt_id, heads[task.capture_id]) for task in pending_tasks]
    return Plan(reconciliation.head_moves, jobs)
