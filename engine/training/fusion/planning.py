"""Plan the scoring and preview the training of a classifier. Neither loads torch."""

from ....schemas.records import Model
from ....schemas.training import FusionSettings
from ...execution.job_runner import EXCLUSIVE_BATCH_SIZE
from ...imaging.cube import split_into_slices
from ...ledger.recipe import Recipe
from ...ledger.repositories.results import CaptureSelection, ResultRepository
from ...ledger.snapshot import Snapshot
from ...ledger.tasks import StageTask
from ...pipeline.jobs import ScoringJob
from ...pipeline.planner import Plan
from ...query.training_data import list_experiment_regions, list_training_captures
from ...storage import registry
from ..interface import TrainingData
from .observations import Observation, SourceSelector, group_observations, read_source_curves

OBSERVATIONS_PER_JOB = 512  # A job's observations are classified as one batch.


def plan_scoring(snapshot: Snapshot, model: Model, scorer_key: str, selection: CaptureSelection) -> Plan:
    """Plan the pending observations. A job's inputs are each observation's curves and upstream attempt ids."""
    source_cards = registry.read_card(snapshot.store, model.attempt_id)["sources"]
    sources = [
        SourceSelector.from_name(card["name"], card.get("view"), card.get("instrument"))
        for card in (source_cards if model.scope else ())
    ]
    observations_by_task: dict[StageTask, Observation] = {}
    for observation in group_observations(snapshot, list_experiment_regions(snapshot, model.scope)):
        if members := list(dict.fromkeys(filter(None, map(observation.find_member, sources)))):
            recipe = Recipe.format_score(
                scorer_key, [member.recipe for member in members], [member.region for member in members]
            )
            task = StageTask(members[0].capture_id, members[0].region, model.stage, recipe)
            observations_by_task[task] = Observation(members)
    reconciliation = ResultRepository(snapshot).reconcile_scores(model.stage, observations_by_task, selection)
    tasks = reconciliation.pending_tasks
    observations = [observations_by_task[task] for task in tasks]
    curves = read_source_curves(snapshot, observations, sources) if tasks else []
    upstream_ids = [[member.attempt_id for member in observation.members] for observation in observations]
    inputs = list(zip(curves, upstream_ids, strict=True))
    jobs = [
        ScoringJob(tasks[batch], model.kind, model.attempt_id, inputs[batch], EXCLUSIVE_BATCH_SIZE)
        for batch in split_into_slices(len(tasks), OBSERVATIONS_PER_JOB)
    ]
    return Plan(reconciliation.head_moves, jobs)


def preview_training(snapshot: Snapshot, data: TrainingData, settings: FusionSettings) -> int | set[str]:
    """Validate `data`, and return the tables' row count or the ids of the labeled captures."""
    from .samples import validate_archive_options
    from .tables import read_table_samples

    if data.tables:
        return len(read_table_samples(data.tables, data.label, data.group, data.key, data.columns).labels)
    validate_archive_options(data.sources, data.group)
    return {capture.capture_id for capture in list_training_captures(snapshot, data.selection, label=data.label)}
