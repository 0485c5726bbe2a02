"""The Delta tables. Rows are visible only after a commit to the ledger references their attempt id."""

import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.metadata import version

import pyarrow as pa
from deltalake import Transaction

from ...schemas.records import FORMAT_VERSION, Record
from ...schemas.tables import SCHEMAS, build_record_columns
from ..common.retry import call_with_retry
from . import delta_log
from .compaction import merge_files
from .store import Store
from .table_files import encode_file, get_marker_key, get_required_timestamps
from .table_state import read_state


@cache
def get_package_version() -> str:
    """Return the installed version of phenomill."""
    return version("phenomill")


def list_table_files(store: Store, table: str) -> dict[str, int]:
    """Return the size in bytes of each Parquet file in the current version of `table`, by key."""
    return read_state(store, table).files


def append_rows(
    store: Store, table: str, rows: pa.Table, run_id: str, required_timestamps: Mapping[str, int] | None = None
) -> int:
    """Append rows to a table in one commit, which also commits the pending files of killed runs.

    Args:
        store: The project's store.
        table: The table's name. A corrupt table raises CorruptDataError, since a new commit would mask the corruption.
        rows: The rows, in the table's schema.
        run_id: The run's id.
        required_timestamps: For the ledger, the return value of `append_rows` for each referenced result table.

    Returns:
        The table's timestamp after the commit, in ms.
    """
    states = [read_state(store, table)]
    timestamp, transaction = states[0].get_next_timestamp(), Transaction(run_id, time.time_ns())
    if store.is_read_only:
        return timestamp
    key, content = encode_file(table, "rows", rows, timestamp, required_timestamps or {})

    def write_and_commit() -> None:
        is_retry = not states
        state = read_state(store, table) if is_retry else states.pop()
        with delta_log.translate_delta_errors(store, table, "written"):
            log = state.log or delta_log.create_log(store, table)
            if (
                not is_retry or log.transaction_version(run_id) != transaction.version
            ):  # The response may have been lost.
                _write_marked_file(store, key, content)
                delta_log.commit_files(log, state.pending_files | {key: len(content)}, [], transaction)
        _remove_markers(store, {*state.pending_files, key})

    call_with_retry(write_and_commit)
    return timestamp


def _write_marked_file(store: Store, key: str, content: bytes) -> None:
    store.write_bytes(get_marker_key(key), b"", durable=False)
    store.write_bytes(key, content)


def _remove_markers(store: Store, file_keys: Collection[str]) -> None:
    for key in file_keys:
        store.delete_file(get_marker_key(key))


def compact_table(store: Store, table: str, dropped_attempt_ids: Collection[int] = ()) -> int:
    """Merge a table's small files. No data file is deleted, since readers may have it open.

    Args:
        store: The project's store.
        table: The table's name. A corrupt table raises CorruptDataError.
        dropped_attempt_ids: The attempts whose rows are to be dropped.

    Returns:
        The number of files that were replaced.
    """

    def merge_and_commit() -> int:
        state, replaced_count = read_state(store, table), 0
        if (log := state.log) is None or store.is_read_only:
            return 0
        with delta_log.translate_delta_errors(store, table, "compacted"):
            if state.pending_files:
                delta_log.commit_files(log, state.pending_files, [], Transaction("compaction", time.time_ns()))
                log.update_incremental()
            _remove_markers(store, [key for key in state.files if get_marker_key(key) in state.listing])
            merges = merge_files(store, table, state.files, dropped_attempt_ids)
            for timestamp, (replaced_keys, kind, rows) in enumerate(merges, state.get_next_timestamp()):
                key, content = encode_file(table, kind, rows, timestamp, get_required_timestamps(replaced_keys))
                _write_marked_file(store, key, content)
                delta_log.commit_files(
                    log, {key: len(content)}, replaced_keys, Transaction("compaction", time.time_ns())
                )
                _remove_markers(store, [key])
                log.update_incremental()
                replaced_count += len(replaced_keys)
            if replaced_count:
                log.create_checkpoint()
        return replaced_count

    return call_with_retry(merge_and_commit)


def commit_ledger_rows(
    store: Store, entries: pa.Table, run_id: str, required_timestamps: Mapping[str, int] | None = None
) -> None:
    """Append `entries` to the ledger in one transaction. The other parameters are those of `append_rows`."""
    append_rows(store, "ledger", entries, run_id, required_timestamps)


def build_ledger_rows(records: Sequence[Record], run_id: str, last_seq: int) -> pa.Table:
    """Convert records to rows of the ledger.

    Args:
        records: The records, in commit order.
        run_id: The id of the run that commits them.
        last_seq: The highest `seq` that the run has read.

    Returns:
        One row per record. `seq` starts at the current time in ns, but always after `last_seq`.
    """
    first_seq = max(time.time_ns(), last_seq + 1)
    schema, record_count = SCHEMAS["ledger"], len(records)
    columns = {
        "seq": range(first_seq, first_seq + record_count),
        "format": [FORMAT_VERSION] * record_count,
        "run_id": [run_id] * record_count,
        "program": [get_package_version()] * record_count,
    }
    return pa.table(columns | build_record_columns(records), schema=schema)
