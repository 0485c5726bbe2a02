"""Activate and deactivate segmentation models, which changes the recipes of the captures in their scope."""

from collections.abc import Sequence

from ...schemas.records import Record
from ..ledger.repositories.models import ModelRepository
from ..ledger.repositories.results import CaptureSelection
from ..pipeline.context import RunContext, StageResult
from ..pipeline.stages import measure_pending_captures, score_pending_captures
from ..plugins.registries import load_builtin_model_kinds


def is_segmenter_kind(kind_name: str) -> bool:
    """Return whether the models of the kind `kind_name` compute masks instead of scores."""
    return getattr(load_builtin_model_kinds().get(kind_name), "IS_SEGMENTER", False)


def switch_segmenter(context: RunContext, name: str, records: Sequence[Record]) -> StageResult:
    """Commit `records`, which change the active version or the scope of the model `name`, and update its captures.

    Results that were computed before are reused. If the run is interrupted, the next one updates the stale remainder.
    """
    context.ledger.commit(records)
    capture_ids = ModelRepository(context.ledger.get_snapshot()).list_captures_in_segmenter_scope(name)
    selection = CaptureSelection(capture_ids)
    return measure_pending_captures(context, selection) + score_pending_captures(context, selection)
