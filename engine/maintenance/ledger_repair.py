"""Rebuild the ledger from its intact data files, and from the descriptors of captures, models and exclusions."""

from contextlib import suppress

import pyarrow as pa

from ...schemas.errors import CorruptDataError, InputError, StorageError, format_error
from ..common.formatting import format_count, format_truncated_list
from ..common.paths import is_within, resolve_location
from ..ingest.sheet_import import plan_sheet_update
from ..ledger import table_checks
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.plants import PlantRepository
from ..pipeline.context import RunContext, StageResult
from ..storage import delta_log, descriptors, inventory, keys
from ..storage.salvage import Salvage, rebuild_table, salvage_table
from ..storage.store import Store

_DESCRIPTOR_BATCH_SIZE = 5000  # The maximum number of descriptors in memory.


def rebuild_ledger(context: RunContext) -> StageResult:
    """Replace the ledger's log, and restore the records of captures and models with their original ids and order.

    Returns:
        Warnings that list the restored and the lost records, and a failure for each stored capture or model that could
        not be restored.
    """
    store, result = context.config.store, StageResult()
    salvage, logged_files = salvage_table(store, "ledger"), _list_logged_files(store)
    salvaged_count = len(salvage.row_ids)
    stored_attempts = dict(inventory.list_attempts(store))
    object_keys = [key for key in stored_attempts if is_within(key, keys.ARCHIVE) or is_within(key, keys.MODELS)]
    restored_records, errors = _add_descriptors(store, salvage, [*object_keys, *descriptors.list_exclusion_keys(store)])
    exclusion_errors = [error for key, error in errors.items() if is_within(key, keys.EXCLUSIONS)]
    result.failures.extend(f"an exclusion may not have been restored: {error}" for error in exclusion_errors)
    watermark = descriptors.read_watermark(store)
    rebuild_table(store, salvage, context.ledger.run_id, watermark.timestamp)
    context.ledger.mark_store_changed()
    result.counts["rebuilt"] += 1

    count_texts = [
        format_count(sum(kind == name for kind, _ in restored_records), name) for name in ("capture", "model")
    ]
    result.warnings.append(
        f"the ledger was rebuilt with {format_count(salvaged_count, 'record')} from its intact data files"
        + (f", and with the descriptors of {' and '.join(count_texts)}" if restored_records else "")
    )
    if store.exists(quarantine_key := keys.get_quarantine_key(context.ledger.run_id, keys.get_table_key("ledger"))):
        result.warnings.append(
            f"the ledger's previous log and corrupt files are in {store.get_location(quarantine_key)}"
        )
    missing_files = logged_files - {*salvage.intact_files, *salvage.corrupt_files}
    is_behind_watermark = salvage.row_ids.max(initial=0) < watermark.seq
    if salvage.corrupt_files or missing_files or restored_records or is_behind_watermark or not salvaged_count:
        _import_configured_sheet(context, result)
        _report_lost_records(context, result, sorted([*salvage.corrupt_files, *missing_files]))
    else:
        result.warnings.append(
            "no record is known to be lost; a commit whose data file is also missing cannot be detected"
        )

    snapshot = context.ledger.get_snapshot()
    orphaned_keys = table_checks.find_orphaned_objects(snapshot, {key: stored_attempts[key] for key in object_keys})
    for key in sorted(table_checks.find_irreplaceable_objects(snapshot, orphaned_keys)):
        cause = errors.get(
            key, "it has no descriptor, so ingest or train it again, or restore the ledger from a backup"
        )
        result.failures.append(f"{store.get_location(key)} was not restored to the ledger: {cause}")
    return result


def _list_logged_files(store: Store) -> set[str]:
    with suppress(CorruptDataError):
        if log := delta_log.open_log(store, "ledger"):
            return set(delta_log.list_files("ledger", log)[0])
    return set()


def _add_descriptors(
    store: Store, salvage: Salvage, object_keys: list[str]
) -> tuple[set[tuple[str, str]], dict[str, str]]:
    """Return the kind and key of each record restored from a descriptor, and the errors by object key."""
    row_batches, errors = [descriptors.build_ledger_rows([])], {}
    for start_index in range(0, len(object_keys), _DESCRIPTOR_BATCH_SIZE):
        entries = []
        for key, result in descriptors.read_descriptors(
            store, object_keys[start_index : start_index + _DESCRIPTOR_BATCH_SIZE]
        ).items():
            if isinstance(result, StorageError):
                errors[key] = str(result)
            else:
                entries += result
        row_batches.append(salvage.add_rows(descriptors.build_ledger_rows(entries)))
    rows = pa.concat_tables(row_batches)
    return set(zip(rows["kind"].to_pylist(), rows["key"].to_pylist(), strict=True)), errors


def _import_configured_sheet(context: RunContext, result: StageResult) -> None:
    if sheet_path := context.config.settings.plants:
        try:
            changes = plan_sheet_update(
                context.ledger.get_snapshot(), resolve_location(context.config.directory, sheet_path)
            ).changes
        except (InputError, OSError) as error:
            result.failures.append(f"the sheet was not imported: {format_error(error)}")
        else:
            result.counts["plants"] += len(changes)
            context.ledger.commit(changes)


def _report_lost_records(context: RunContext, result: StageResult, lost_files: list[str]) -> None:
    """Add warnings to `result` about the record kinds without descriptors, whose lost records cannot be counted."""
    snapshot = context.ledger.get_snapshot()
    counts = {
        "plant": PlantRepository(snapshot).count_current_plants(),
        "exclusion": len(CaptureRepository(snapshot).get_exclusion_reasons()),
    }
    location_text = f"in {format_truncated_list(lost_files, 3)}" if lost_files else "in the lost part of the ledger"
    result.warnings.extend(
        [
            f"not restored: any exclusions and retired references without a descriptor {location_text}. "
            f"The ledger now has {counts['exclusion']:,}; "
            "repeat `phenomill exclude` and `phenomill references retire` for the others",
            f"not restored: any rows of plant sheets {location_text}. The ledger now has {counts['plant']:,}; "
            "repeat `phenomill ingest --plants FILE` for each sheet that is not in the settings",
            f"not restored: any history of runs, failures, sheet corrections and earlier results {location_text}. "
            "Current results are recomputed",
        ]
    )
