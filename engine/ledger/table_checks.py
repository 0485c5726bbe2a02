"""Check the tables against the ledger, and the ledger against the rest of the store."""

import pyarrow as pa

from ...schemas.errors import CorruptDataError
from ..common.formatting import format_count
from ..storage import descriptors, inventory, keys
from ..storage.store import Store
from ..storage.table_files import create_corruption_error, get_required_timestamps, read_rows
from ..storage.table_state import TableState, read_state
from .store_database import StoreDatabase

REFERENCED_ATTEMPTS = """
    SELECT unnest([capture.attempt, result.attempt, model.attempt]) AS attempt FROM _ledger
    WHERE kind IN ('capture', 'result', 'model')
"""
_MAX_SCANNED_BYTES = 4 << 20


def read_ledger_state(store: Store) -> TableState:
    """Return the state of the ledger in `store`. Raise a CorruptDataError if it has lost commits."""
    location = store.get_location(keys.get_table_key("ledger"))
    watermark = descriptors.read_watermark(store)
    state = read_state(store, "ledger")
    # Re-read the state, since another process may have made the first commit in between.
    if not state.files and inventory.has_committed_data(store) and not (state := read_state(store, "ledger")).files:
        raise create_corruption_error(location, "it has no records, but the store has committed data")
    if state.timestamp < watermark.timestamp:
        raise create_corruption_error(location, "it is older than the rest of the store")
    return state


def read_result_state(snapshot: StoreDatabase, table: str, allow_scan: bool = False) -> TableState:
    """Read the state of a result table, and check that it has every commit that the ledger relies on.

    Args:
        snapshot: The ledger, which was read before this call.
        table: `traits` or `curves`.
        allow_scan: Whether to scan even a large table if the ledger predates the required timestamps.

    Returns:
        The table's state.
    """
    state = read_state(snapshot.store, table)
    required_timestamp = get_required_timestamps(list(snapshot.ledger_files)).get(table, 0)
    if state.timestamp < required_timestamp:
        raise create_corruption_error(
            snapshot.store.get_location(keys.get_table_key(table)), "commits that the ledger references are missing"
        )
    is_small = sum(state.files.values()) <= _MAX_SCANNED_BYTES
    if state.unexplained_files or not state.files or (not required_timestamp and (allow_scan or is_small)):
        check_attempts(snapshot, table, snapshot.read_attempts(state.files))
    return state


def check_attempts(snapshot: StoreDatabase, table: str, attempts: pa.Table) -> None:
    """Raise a CorruptDataError if the ledger expects rows in `table` of an attempt that is not in `attempts`."""
    if not snapshot.is_dry_run and (missing_attempts := find_missing_attempts(snapshot, table, attempts)):
        location = snapshot.store.get_location(keys.get_table_key(table))
        result_count = format_count(len(missing_attempts), "result")
        raise CorruptDataError(f"{location} has lost the rows of {result_count}: see `phenomill verify --repair`")


def find_missing_attempts(snapshot: StoreDatabase, table: str, attempts: pa.Table) -> list[int]:
    """Return the attempts that should have rows in `table`, but are not in the column `attempt` of `attempts`."""
    snapshot.register_table("_present_attempts", attempts)
    return snapshot.fetch_column(f"FROM _attempts_in_{table} ANTI JOIN _present_attempts USING (attempt)")


def find_orphaned_attempts(snapshot: StoreDatabase, table: str, state: TableState) -> list[int]:
    """Return the attempts with rows in the files of `state` that no ledger row refers to.

    Raises a CorruptDataError if a referenced attempt has no rows, since inactive files may then still be needed.
    """
    attempts = snapshot.read_attempts(state.files)
    check_attempts(snapshot, table, attempts)
    snapshot.register_table("_table_attempts", attempts)
    return snapshot.fetch_column(f"FROM _table_attempts ANTI JOIN ({REFERENCED_ATTEMPTS}) USING (attempt)")


def count_unlogged_records(snapshot: StoreDatabase, key: str) -> tuple[int, int]:
    """Compare an inactive data file of the ledger with the ledger.

    Args:
        snapshot: The ledger.
        key: The file's key.

    Returns:
        The number of its records that the ledger lacks, and how many of those cannot be recomputed and have not
        been superseded.
    """
    snapshot.register_table("_inactive_records", read_rows(snapshot.store, key, columns=["seq", "kind", "key"]))
    query = """
        SELECT count(*), count(*) FILTER (
            kind IN ('capture', 'plant', 'exclusion', 'model', 'promotion')
            AND NOT EXISTS (FROM _ledger l WHERE l.kind = r.kind AND l.key = r.key AND l.seq > r.seq)
        ) FROM _inactive_records r ANTI JOIN _ledger USING (seq, kind, key)
    """
    return snapshot.fetch_rows(query)[0]


def find_orphaned_objects(snapshot: StoreDatabase, attempts_by_key: dict[str, int]) -> list[str]:
    """Return the keys of the groups and models in `attempts_by_key` whose attempts no ledger row refers to."""
    snapshot.register_table("_object_attempts", pa.table({"attempt": pa.array(attempts_by_key.values(), pa.int64())}))
    query = f"SELECT attempt FROM _object_attempts ANTI JOIN ({REFERENCED_ATTEMPTS}) USING (attempt)"
    unreferenced_attempts = set(snapshot.fetch_column(query))
    return [key for key, attempt_id in attempts_by_key.items() if attempt_id in unreferenced_attempts]


def find_irreplaceable_objects(snapshot: StoreDatabase, unreferenced_keys: list[str]) -> set[str]:
    """Return those of `unreferenced_keys` that are complete models, or captures whose pixels the ledger lacks."""
    pixel_digests = inventory.read_capture_digests(snapshot.store, unreferenced_keys)
    query = "SELECT capture.pixels FROM _ledger WHERE kind = 'capture'"
    recorded_digests = set(snapshot.fetch_column(query) if pixel_digests else ())
    return inventory.find_complete_models(snapshot.store, unreferenced_keys) | {
        key for key, digest in pixel_digests.items() if digest not in recorded_digests
    }
