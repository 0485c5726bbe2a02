"""Repair the items that verification has proven corrupt or missing."""

import pyarrow as pa

from ...schemas.records import CorruptionRecord
from ...schemas.settings import SourceSettings
from ...schemas.tables import RESULT_TABLES
from ..common.paths import is_within, location_exists
from ..ingest.stage import ingest_sources
from ..ledger import table_checks
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import ResultRepository
from ..pipeline.context import RunContext, StageResult
from ..pipeline.stages import DEFERRED_COUNT, EXPIRED_DEADLINE, measure_pending_captures, score_pending_captures
from ..storage import keys
from ..storage.salvage import rebuild_table, salvage_table
from ..storage.table_files import get_required_timestamps
from .corrections import recompute_captures
from .ledger_repair import rebuild_ledger
from .verification import ItemKind, StoredItem, describe_corruption, verify_store


def repair_damage(context: RunContext, corrupt_items: dict[StoredItem, str]) -> StageResult:
    """Rebuild tables, archive captures again from their sources, and recompute derived results.

    Args:
        context: The run.
        corrupt_items: The causes by item, from `verify_store`.

    Returns:
        The counts of the repairs, and a failure for each item that cannot be repaired.
    """
    if any(item.kind is ItemKind.TABLE and is_within(item.name, keys.VIEW_CACHE) for item in corrupt_items):
        context.config.store.delete_tree(keys.VIEW_CACHE)
        context.ledger.mark_store_changed()
    if not any(item.is_in_table("ledger") for item in corrupt_items):
        return _repair_items(context, corrupt_items)
    result = rebuild_ledger(context)
    verification = verify_store(context)  # The store's expected content is known only from the ledger.
    result += verification.result + _repair_items(context, verification.corrupt_items)
    # Missing results are computed, and stale ones are left to the next run.
    result += measure_pending_captures(context, stale_deadline=EXPIRED_DEADLINE)
    result += score_pending_captures(context, stale_deadline=EXPIRED_DEADLINE)
    del result.counts[DEFERRED_COUNT]
    return result


def preview_repair(context: RunContext, corrupt_items: dict[StoredItem, str]) -> StageResult:
    """Return what `repair_damage` would do, in a dry run. Planning stops at a table that must be rebuilt."""
    if any(item.is_in_table("ledger") for item in corrupt_items):
        return StageResult(
            warnings=["the ledger will be rebuilt from its intact files and the stored captures and models"]
        )
    result, source_paths = _restore_items(context, corrupt_items)
    if tables := _list_corrupt_tables(corrupt_items):
        result.warnings.extend(
            f"the table {table} will be rebuilt, and its corrupt results recomputed" for table in tables
        )
        return result
    return result + _recompute_lost_results(context, source_paths)


def _list_corrupt_tables(corrupt_items: dict[StoredItem, str]) -> list[str]:
    return [table for table in RESULT_TABLES if any(item.is_in_table(table) for item in corrupt_items)]


def _repair_items(context: RunContext, corrupt_items: dict[StoredItem, str]) -> StageResult:
    tables = _list_corrupt_tables(corrupt_items)
    for table in tables:
        _rebuild_result_table(context, table)
    result, source_paths = _restore_items(context, corrupt_items)
    result.counts["rebuilt"] += len(tables)
    for path in CaptureRepository(context.ledger.get_snapshot()).list_corrupt_paths() if source_paths else ():
        result.failures.append(f"{path} no longer contains the corrupt capture: restore the capture from a backup")
    return result + _recompute_lost_results(context, source_paths)


def _restore_items(context: RunContext, corrupt_items: dict[StoredItem, str]) -> tuple[StageResult, list[str]]:
    """Record the corrupt groups, and ingest corrupt captures again. Also return those captures' source files."""
    result, corruption_records, sources = StageResult(), [], []
    for item, cause in corrupt_items.items():
        if instructions := _get_recovery_instructions(item):
            result.failures.append(f"{describe_corruption(item, cause)}; {instructions}")
        elif item.kind is not ItemKind.TABLE:
            corruption_records.append(CorruptionRecord(item.attempt_id, cause))
            if item.capture:
                sources.append(SourceSettings(path=item.name, in_place=True if item.capture.locator.reader else None))
    context.ledger.commit(corruption_records)
    if sources:
        result += ingest_sources(context, None, None, sources)
    return result, [source.path for source in sources]


def _recompute_lost_results(context: RunContext, restored_paths: list[str]) -> StageResult:
    snapshot = context.ledger.get_snapshot()
    restored_ids = [
        capture.capture_id for capture in CaptureRepository(snapshot).list_captures_by_source(restored_paths)
    ]
    return recompute_captures(
        context, sorted({*ResultRepository(snapshot).list_captures_with_corrupt_heads(), *restored_ids})
    )


def _get_recovery_instructions(item: StoredItem) -> str | None:
    """Return the instructions for restoring `item` manually, or None if it can be repaired automatically."""
    if item.kind is ItemKind.MODEL:
        return "restore its directory from a backup, or train it again and promote the new version"
    if item.is_in_table("ledger") or (
        item.capture and not (item.capture.locator.is_archived or item.capture.locator.reader)
    ):
        return "restore it from a backup"
    if item.capture and not location_exists(item.name):
        return "its source file is also missing, so restore it from a backup"
    return None


def _rebuild_result_table(context: RunContext, table: str) -> None:
    """Rebuild `table` from its intact files, and record the missing results as corrupt so that they are recomputed."""
    snapshot, salvage = context.ledger.get_snapshot(), salvage_table(context.config.store, table)
    missing_attempt_ids = table_checks.find_missing_attempts(snapshot, table, pa.table({"attempt": salvage.row_ids}))
    required_timestamp = get_required_timestamps(list(snapshot.ledger_files)).get(table, 0)
    # Commit first: after the rebuild, only these records show that the rows are missing.
    cause = f"its rows in {table} were corrupt"
    context.ledger.commit([CorruptionRecord(attempt_id, cause) for attempt_id in missing_attempt_ids])
    rebuild_table(context.config.store, salvage, context.ledger.run_id, required_timestamp)
    context.ledger.mark_store_changed()
