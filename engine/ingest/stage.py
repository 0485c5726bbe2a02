"""The ingest stage of a run: import the sheet, archive the camera files and update the dependent records."""

from collections.abc import Callable, Sequence

from ...schemas.errors import InputError
from ...schemas.settings import SourceSettings
from ..common.paths import resolve_location
from ..pipeline.context import RunContext, StageResult
from ..pipeline.stages import pair_references
from ..query.outdated_models import find_outdated_models
from .consistency import collect_warnings
from .duplicates import merge_renamed_captures
from .execution import execute_ingest_plan
from .identity import ChangeKind
from .plan import IngestPlan
from .planner import plan_ingest
from .reused_names import assign_modification_times, recover_overwritten_captures
from .sheet_import import check_treatment_starts, plan_sheet_update
from .supplied_masks import update_supplied_masks
from .upgrades import describe_unavailable_captures


def ingest_sources(
    context: RunContext,
    sheet: str | None,
    experiment: str | None,
    requested_sources: Sequence[SourceSettings] | None,
    retry: bool = False,
    inspect_plan: Callable[[IngestPlan], object] = lambda plan: None,
    with_measuring: bool = False,
    mask_directory: str | None = None,
) -> StageResult:
    """Ingest a plant sheet and camera files.

    Args:
        context: The run in which the changes are committed.
        sheet: The path or URL of the plant sheet, if any.
        experiment: The experiment of the sheet rows that have none.
        requested_sources: The paths and options from the command line, or None for the configured sources.
        retry: Whether to retry quarantined files.
        inspect_plan: Called with the plan after its execution.
        with_measuring: Whether the worker that archives a new capture also measures and scores it.
        mask_directory: A directory of masks for any capture of the project.

    Returns:
        The counts, warnings and failures.
    """
    config, ledger, result, changes = context.config, context.ledger, StageResult(), []
    try:
        if sheet:
            update = plan_sheet_update(ledger.get_snapshot(), resolve_location(config.directory, sheet), experiment)
            changes = update.changes
            result.warnings.extend(update.notes)
    except InputError as error:
        if requested_sources is not None or not ledger.get_snapshot().last_sequence:
            raise
        # An invalid sheet must not block the nightly run. The sheet is imported once it is corrected.
        result.add_failures(f"the sheet was not ingested: {error}")
    result += recover_overwritten_captures(context)
    plan = plan_ingest(config, ledger.get_snapshot(), requested_sources, retry, sheet)
    if description := plan.unknown_files.format_summary():
        result.warnings.append(description)
    result.counts["plants"] += len(changes)
    ledger.commit(changes)
    result += execute_ingest_plan(context, plan, with_measuring)
    if (
        requested_sources is None or plan.discovered_paths or plan.sources
    ):  # Otherwise the command fails, and must store nothing.
        ledger.commit(plan.unknown_files.records)
    result += merge_renamed_captures(context, plan)
    if plan.reread_paths:
        reread_plan = plan_ingest(config, ledger.get_snapshot(), requested_sources)
        jobs = [job for job in reread_plan.jobs if job.candidate.path in plan.reread_paths]
        result += execute_ingest_plan(
            context, IngestPlan(jobs, sources_by_path=reread_plan.sources_by_path, probe=reread_plan.probe)
        )
    result += assign_modification_times(context)
    result += update_supplied_masks(context, requested_sources, plan.discovered_paths, mask_directory)
    # Prepend this warning, because it is reported only once and terminal output is truncated.
    result.warnings[:0] = describe_unavailable_captures(
        ledger.get_snapshot(), plan.unavailable_paths, plan.upgraded_paths
    )
    pair_references(context)
    outdated_models = list(find_outdated_models(ledger.get_snapshot()))
    ledger.commit(outdated_models)
    result.warnings.extend(
        f"{model.name} {model.version}: {model.outdated_reason}" for model in outdated_models if model.outdated_reason
    )
    result.warnings.extend(collect_warnings(ledger.get_snapshot(), ledger.run_id, result.counts[ChangeKind.MOVED] > 0))
    result.warnings.extend(check_treatment_starts(ledger.get_snapshot()))
    inspect_plan(plan)
    return result


def ingest_configured_sources(context: RunContext, retry: bool = False, with_measuring: bool = False) -> StageResult:
    """Ingest the configured sheet and sources. `retry` and `with_measuring` are as in `ingest_sources`."""
    return ingest_sources(context, context.config.settings.plants, None, None, retry, with_measuring=with_measuring)
