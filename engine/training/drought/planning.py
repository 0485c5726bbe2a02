"""Plan the scoring and preview the training of a drought model. Neither loads a kernel for archived captures."""

from ....schemas.enums import Modality
from ....schemas.records import Model
from ....schemas.training import DroughtSettings
from ....schemas.treatments import find_control_treatments
from ...ledger.repositories.results import CaptureSelection
from ...ledger.snapshot import Snapshot
from ...pipeline.planner import Plan, plan_capture_scoring
from ...query.training_data import list_training_captures
from ..interface import TrainingData


def plan_scoring(snapshot: Snapshot, model: Model, scorer_key: str, selection: CaptureSelection) -> Plan:
    """Plan one job for each hyperspectral capture whose score is pending."""
    return plan_capture_scoring(snapshot, model, scorer_key, selection, Modality.HYPERSPECTRAL)


def preview_training(snapshot: Snapshot, data: TrainingData, settings: DroughtSettings) -> int | set[str]:
    """Validate `data` and `settings.control`, and return the tables' row count or the ids of the captures."""
    if data.tables:
        from .corpus import read_table_corpus

        groups = read_table_corpus([*data.tables.values()], data.key, data.columns, settings).groups
        find_control_treatments(groups.loc[:, "treatment"].dropna(), settings.control)
        return len(groups)
    captures = list_training_captures(snapshot, data.selection, modality=Modality.HYPERSPECTRAL)
    find_control_treatments((capture.treatment for capture in captures if capture.treatment), settings.control)
    return {capture.capture_id for capture in captures}
