"""Routine maintenance: update descriptors, compact the tables, and delete orphaned objects."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from ...schemas.errors import CorruptDataError
from ...schemas.tables import RESULT_TABLES, SCHEMAS
from ..common.formatting import format_count
from ..common.paths import is_within
from ..ledger import table_checks
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.runs import RunRepository
from ..ledger.snapshot import Snapshot
from ..pipeline.context import RunContext, StageResult
from ..storage import descriptors, inventory, keys, tables
from ..storage.table_files import check_content, get_digest, get_marker_key
from ..storage.table_state import TableState, read_state
from .pruning import prune_results

_DESCRIPTOR_BATCH_SIZE = 5000


@dataclass(frozen=True)
class _MaintenancePlan:
    """An orphan is an object (by key) or an attempt's rows (by `<table>:<attempt>`) that no ledger row references."""

    result: StageResult
    snapshot: Snapshot
    table_states: dict[str, TableState]
    orphaned_objects: list[str]
    orphaned_rows: dict[str, int]
    stored_first_seen_times: dict[str, float]  # When an earlier run first found each orphan, in Unix seconds.
    first_seen_times: dict[str, float]
    expired_keys: set[str]
    retained_count: int


def _plan_maintenance(context: RunContext) -> _MaintenancePlan:
    store, keep_hours, result = context.config.store, context.config.settings.night.keep_hours, StageResult()
    stored_attempts = dict(inventory.list_attempts(store))
    snapshot = Snapshot(context.config)
    for key, size in snapshot.ledger_files.items():  # One flipped bit could make a capture appear orphaned.
        check_content(store.get_location(key), store.read_bytes(key), size, get_digest(key))
    table_states = {table: table_checks.read_result_state(snapshot, table) for table in RESULT_TABLES}
    orphaned_rows = {
        f"{table}:{attempt_id}": attempt_id
        for table, state in table_states.items()
        for attempt_id in table_checks.find_orphaned_attempts(snapshot, table, state)
    }
    orphaned_objects = table_checks.find_orphaned_objects(snapshot, stored_attempts)
    if only_copy_keys := table_checks.find_irreplaceable_objects(snapshot, orphaned_objects):
        orphaned_objects = [key for key in orphaned_objects if key not in only_copy_keys]
        result.warnings.append(
            f"the ledger is missing {len(only_copy_keys):,} of the stored captures and models, "
            f"such as {store.get_location(min(only_copy_keys))}. They are kept because no other copy exists: "
            "run `phenomill verify --repair`, ingest their files again, or delete them"
        )
    stale_view_keys = {key for key in inventory.list_keys(store, keys.VIEW_CACHE) if key != snapshot.view_cache_key}
    orphaned_objects += [*inventory.list_keys(store, keys.SCRATCH), *stale_view_keys]

    stored_first_seen_times, now = {}, time.time()
    with suppress(CorruptDataError):
        stored_first_seen_times = store.read_json(keys.ORPHANED_OBJECTS)
    first_seen_times = {key: stored_first_seen_times.get(key, now) for key in (*orphaned_objects, *orphaned_rows)}
    expired_keys = {
        key for key, first_seen_time in first_seen_times.items() if now - first_seen_time >= keep_hours * 3600
    }
    result.counts["removed"] += len(expired_keys - stale_view_keys)
    retained_count = len(first_seen_times.keys() - expired_keys - stale_view_keys)
    table_states["ledger"] = snapshot.ledger_state
    return _MaintenancePlan(
        result,
        snapshot,
        table_states,
        orphaned_objects,
        orphaned_rows,
        stored_first_seen_times,
        first_seen_times,
        expired_keys,
        retained_count,
    )


def _execute_maintenance(context: RunContext, plan: _MaintenancePlan) -> StageResult:
    store, keep_hours, now = context.config.store, context.config.settings.night.keep_hours, time.time()
    result = update_descriptors(context, plan.snapshot) + plan.result
    # Files that were inactive before this compaction, whose replacements the plan has checked.
    unused_keys = (key for state in plan.table_states.values() for key in _list_unused_files(state))
    unused_first_seen = {key: plan.stored_first_seen_times.get(key, now) for key in unused_keys}
    for table in (*RESULT_TABLES, "ledger"):
        attempt_ids = [
            attempt_id
            for key, attempt_id in plan.orphaned_rows.items()
            if key in plan.expired_keys and key.startswith(table)
        ]
        result.counts["merged"] += tables.compact_table(store, table, attempt_ids)
    for key in plan.expired_keys.intersection(plan.orphaned_objects):
        store.delete_tree(key)
    for key, first_seen_time in unused_first_seen.items():
        # Deletion is delayed by at least 1 hour, because readers may have the file open.
        if now - first_seen_time >= max(keep_hours, 1) * 3600 and _is_redundant(plan.snapshot, key):
            store.delete_file(key)
    first_seen_times = plan.first_seen_times | {
        key: unused_first_seen.get(key, now)
        for table in SCHEMAS
        for key in _list_unused_files(read_state(store, table))
    }
    retained_first_seen = {
        key: first_seen_time for key, first_seen_time in first_seen_times.items() if key not in plan.expired_keys
    }
    if retained_first_seen != plan.stored_first_seen_times:
        store.write_bytes(keys.ORPHANED_OBJECTS, json.dumps(retained_first_seen).encode())
    return result


def _describe_retained_orphans(context: RunContext, plan: _MaintenancePlan) -> StageResult:
    keep_hours = context.config.settings.night.keep_hours
    warning = f"{plan.retained_count} orphaned objects of unfinished runs are kept for {keep_hours:g} hours"
    return StageResult(warnings=[warning] if plan.retained_count else [])


def run_maintenance(context: RunContext) -> StageResult:
    """Update the descriptors, compact the tables, and delete the expired orphans.

    An object is deleted only if no ledger row references it now, and none did `night.keep_hours` ago. A writer commits
    its objects within minutes, so this is safe during a concurrent write even without the lock.

    Returns:
        The counts `described`, `merged` and `removed`, and warnings about the orphans that are retained.

    Raises:
        CorruptDataError: A table is corrupt. Nothing has been deleted.
    """
    plan = _plan_maintenance(context)
    return _execute_maintenance(context, plan) + _describe_retained_orphans(context, plan)


def preview_maintenance(context: RunContext) -> StageResult:
    """Return the number of orphans that `run_maintenance` would delete, and its warnings, without changing anything."""
    plan = _plan_maintenance(context)
    return plan.result + _describe_retained_orphans(context, plan)


def create_upkeep_stage(prune: bool, is_dry_run: bool) -> Callable[[RunContext], StageResult]:
    """Return the stage of the `upkeep` command: the maintenance or its preview, and with `prune` the pruning."""
    maintain = preview_maintenance if is_dry_run else run_maintenance
    # The maintenance comes first, because it raises if a table on which the pruning relies is corrupt.
    return (lambda context: maintain(context) + prune_results(context)) if prune else maintain


def run_maintenance_if_changed(context: RunContext) -> StageResult:
    """Run the maintenance if this run has changed the ledger, and otherwise only write the missing descriptors."""
    if context.ledger.has_changes:
        return _execute_maintenance(context, _plan_maintenance(context))
    return update_descriptors(context, context.ledger.get_snapshot())


def _list_unused_files(state: TableState) -> list[str]:
    """Return the keys of inactive data files, temporary files, and markers whose data file does not exist."""
    marker_keys = set(map(get_marker_key, state.listing))
    temporary_keys = [key for key in state.listing if key.endswith((".draft", ".pending")) and key not in marker_keys]
    return [*state.inactive_files, *temporary_keys]


def _is_redundant(snapshot: Snapshot, key: str) -> bool:
    """Return whether the unused file `key` can be deleted. For a ledger file, all records must be logged."""
    if not (is_within(key, keys.get_table_key("ledger")) and key.endswith(".parquet")):
        return True
    with suppress(CorruptDataError):
        return not table_checks.count_unlogged_records(snapshot, key)[0]
    return False


def update_descriptors(context: RunContext, snapshot: Snapshot) -> StageResult:
    """Write the descriptors that an earlier release or a killed run did not write.

    Args:
        context: The run.
        snapshot: The ledger snapshot. Only the capture records after the store's watermark are compared.

    Returns:
        The count `described`, and a failure if a descriptor could not be written.
    """
    store, result = context.config.store, StageResult()
    watermark = descriptors.read_watermark(store)
    if watermark.is_current(snapshot.last_sequence):
        return result
    rows = RunRepository(snapshot).read_rows_after(watermark.seq, descriptors.KINDS, descriptors.COMMON_COLUMNS)
    capture_attempt_ids = CaptureRepository(snapshot).get_attempt_ids()
    written_count, errors = 0, []
    for batch in rows.to_batches(_DESCRIPTOR_BATCH_SIZE):
        entries = descriptors.extract_entries(pa.Table.from_batches([batch]))
        batch_count, batch_errors = descriptors.write_descriptors(store, entries, capture_attempt_ids)
        written_count, errors = written_count + batch_count, errors + batch_errors
    result.counts["described"] += written_count
    if errors:
        result.failures.append(f"{format_count(len(errors), 'descriptor')} could not be written: {errors[0]}")
    else:
        descriptors.write_watermark(
            store, descriptors.Watermark(snapshot.last_sequence, snapshot.ledger_state.timestamp)
        )
    return result
