"""Manual corrections. Each recomputes only the affected results."""

from collections import Counter
from collections.abc import Sequence

from ...schemas.errors import SettingsError
from ...schemas.records import Exclusion
from ..ledger.lookup import resolve_id
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import CaptureSelection
from ..pipeline.context import RunContext, StageResult
from ..pipeline.stages import measure_pending_captures, pair_references, score_pending_captures


def exclude_captures(context: RunContext, captures: Sequence[str], reason: str | None) -> StageResult:
    """Exclude captures from every result, or include them again. No stored data is deleted.

    Args:
        context: The run.
        captures: Capture ids or source files.
        reason: The reason for the exclusion, or None to include the captures again.

    Returns:
        The count `excluded` or `included`, and the results of the recomputation.
    """
    capture_ids = [resolve_id(context.ledger.get_snapshot(), capture) for capture in captures]
    result = _commit_exclusions(context, capture_ids, reason, ("included", "excluded"))
    return result + recompute_captures(context, capture_ids)


def retire_references(context: RunContext, references: Sequence[str], reason: str | None) -> StageResult:
    """Retire or reinstate references, and recompute the captures whose references change.

    Args:
        context: The run.
        references: Reference ids or source files.
        reason: The reason for retiring them, or None to reinstate them.

    Returns:
        The count `retired` or `reinstated`, and the results of the recomputation.
    """
    snapshot = context.ledger.get_snapshot()
    previous_keys = CaptureRepository(snapshot).get_input_keys()
    digests = [resolve_id(snapshot, reference, "reference") for reference in references]
    result = _commit_exclusions(context, digests, reason, ("reinstated", "retired"))
    pair_references(context)
    input_keys = CaptureRepository(context.ledger.get_snapshot()).get_input_keys()
    changed_ids = [capture_id for capture_id, key in input_keys.items() if key != previous_keys[capture_id]]
    return result + recompute_captures(context, changed_ids)


def recompute_captures(context: RunContext, capture_ids: list[str]) -> StageResult:
    """Measure `capture_ids`, and score all captures of their plants, since a classifier may combine them."""
    result = measure_pending_captures(context, CaptureSelection(capture_ids, retry=True))
    related_ids = CaptureRepository(context.ledger.get_snapshot()).list_ids_of_same_plants(capture_ids)
    return result + score_pending_captures(context, CaptureSelection(related_ids, retry=True))


def _commit_exclusions(
    context: RunContext, targets: list[str], reason: str | None, count_keys: tuple[str, str]
) -> StageResult:
    if reason is not None and not reason.strip():
        raise SettingsError(f"reason must not be blank, got {reason!r}; it is stored in the ledger")
    current_reasons = CaptureRepository(context.ledger.get_snapshot()).get_exclusion_reasons()
    changes = [Exclusion(target, reason) for target in dict.fromkeys(targets) if current_reasons.get(target) != reason]
    context.ledger.commit(changes)
    return StageResult(Counter({count_keys[reason is not None]: len(changes)}))
