"""Model versioning: add, promote and roll back versions, and extend a version's scope."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from ...schemas.errors import SettingsError, StorageError
from ...schemas.records import Model, Promotion, Record, generate_attempt_id
from ..ledger.repositories.models import ModelRepository, create_deactivation
from ..ledger.repositories.plants import PlantRepository
from ..ledger.repositories.results import CaptureSelection
from ..ledger.snapshot import Snapshot
from ..pipeline.context import RunContext, StageResult
from ..pipeline.stages import score_pending_captures
from ..plugins.registries import MODEL_KINDS
from ..query.filters import validate_names
from ..storage import integrity, keys, registry
from .activation import is_segmenter_kind, switch_segmenter
from .interface import TrainedModel


def validate_model_name(snapshot: Snapshot, name: str, kind_name: str) -> None:
    """Raise SettingsError if `name` is malformed, or is in use by a model of another kind than `kind_name`."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise SettingsError(f"{name!r} cannot name a model: use letters, digits, '.', '_' and '-'")
    if other_kinds := [kind for kind in ModelRepository(snapshot).list_kinds(name) if kind != kind_name]:
        raise SettingsError(f"{name!r} is the name of a {other_kinds[0]} model; choose another name")


def get_latest_version(snapshot: Snapshot, name: str) -> int | None:
    """Return the highest version of the model `name`, or None if it has none."""
    return ModelRepository(snapshot).get_latest_version(name)


def get_active_version(snapshot: Snapshot, name: str) -> int | None:
    """Return the active version of the model `name`, or None if it has none."""
    return next((model.version for model in snapshot.list_active_models() if model.name == name), None)


def add_version(
    context: RunContext, kind_name: str, name: str, trained_model: TrainedModel, report_html: str
) -> StageResult:
    """Store `trained_model` as the next version of `name`, and activate it if no version is active."""
    store, attempt_id = context.config.store, generate_attempt_id()
    store.write_format_marker()
    card = trained_model.card.model_dump(mode="json")
    registry.write_model(store, attempt_id, card, trained_model.weights, trained_model.labels)
    store.write_bytes(report_key := keys.get_model_report_key(attempt_id), report_html.encode())
    version = (get_latest_version(context.ledger.get_snapshot(), name) or 0) + 1
    scope = sorted(set(trained_model.scope))
    model = Model(attempt_id, name, version, kind_name, scope, datetime.now(UTC), trained_model.summary)
    result = StageResult(warnings=[*trained_model.warnings], report=report_key, model=model)
    promote_command = f"phenomill models promote {name} {version}"
    if trained_model.rejection_reason:
        result.warnings.append(
            f"version {version} was not activated, because {trained_model.rejection_reason}; "
            f"to activate it regardless, run: {promote_command}"
        )
    elif get_active_version(context.ledger.get_snapshot(), name):
        result.warnings.append(f"to see how it differs from the active version: phenomill models compare {name}")
        result.warnings.append(f"the active version is unchanged; to activate this one, run: {promote_command}")
    else:
        return result + _apply_model(context, model, [model, Promotion(name, attempt_id)])
    context.ledger.commit([model])
    return result


def _apply_model(context: RunContext, model: Model, records: Sequence[Record]) -> StageResult:
    """Commit `records`, after which `model` is active, and apply the model to its scope."""
    if is_segmenter_kind(model.kind):
        return switch_segmenter(context, model.name, records)
    context.ledger.commit(records)
    return score_pending_captures(context, models=[model])


def promote_version(context: RunContext, name: str, version: int | None = None) -> StageResult:
    """Score the scope of `version`, by default the latest, then activate it in one commit.

    A segmentation model is activated first, and its captures are stale until they have been measured again.
    """
    snapshot = context.ledger.get_snapshot()
    model = snapshot.get_model(name, version or get_latest_version(snapshot, name))
    try:  # Check the model files explicitly, because scoring does not read them if every score is already stored.
        integrity.check_model(snapshot.store, model.attempt_id)
    except StorageError as error:
        raise type(error)(f"version {model.version} of {name!r} was not made active: {error}") from None
    if is_segmenter_kind(model.kind):
        return replace(switch_segmenter(context, name, [Promotion(name, model.attempt_id)]), model=model)
    result = score_pending_captures(context, CaptureSelection(retry=True), models=[model])
    if result.failures:
        advice = "fix the failures, or exclude their captures with `phenomill exclude`"
        result.warnings.append(
            f"version {model.version} could not score everything, so it was not made active: {advice}"
        )
        return replace(result, model=snapshot.get_model(name))
    if dropped_experiments := sorted(set(snapshot.get_model(name).scope) - set(model.scope)):
        result.warnings.append(
            f"version {model.version} does not score {', '.join(dropped_experiments)}; "
            "`phenomill status` prints the command that extends its scope"
        )
    context.ledger.commit([Promotion(name, model.attempt_id)])
    return replace(result, model=model)


def roll_back_version(context: RunContext, name: str) -> StageResult:
    """Activate the version of `name` that was active before the current one, or else the default segmenter."""
    snapshot = context.ledger.get_snapshot()
    model = snapshot.get_model(name)
    history = [0] if is_segmenter_kind(model.kind) else []  # Version 0 is the default segmenter.
    for version in ModelRepository(snapshot).list_promoted_versions(name):
        # Reactivating a version drops the later entries from the history.
        history = [*(history[: history.index(version)] if version in history else history), version]
    if len(history) < 2:
        raise SettingsError(f"no version of {name!r} was active before this one; `models promote` accepts any version")
    if not history[-2]:
        return switch_segmenter(context, name, [create_deactivation(name, model.attempt_id)])
    return promote_version(context, name, history[-2])


def score_with_versions(context: RunContext, name: str, versions: Sequence[int]) -> StageResult:
    """Score with `versions` of the model `name`, without activating any of them."""
    return score_pending_captures(
        context, models=[context.ledger.get_snapshot().get_model(name, version) for version in versions]
    )


def extend_scope(context: RunContext, name: str, experiments: Sequence[str]) -> StageResult:
    """Add `experiments` to the scope of the active version of `name`, and score them."""
    snapshot = context.ledger.get_snapshot()
    validate_names("experiment", experiments, PlantRepository(snapshot).list_experiments())
    model = snapshot.get_model(name)
    if not model.scope and getattr(MODEL_KINDS.get(model.kind), "NEEDS_ARCHIVE_TRAINING", False):
        raise SettingsError(f"{name!r} was trained on tables, and so applies to tables: see `phenomill predict`")
    model = replace(model, scope=sorted({*model.scope, *experiments}))
    return replace(_apply_model(context, model, [model]), model=model)
