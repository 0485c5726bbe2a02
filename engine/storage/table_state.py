"""Compare a table's log with its directory, so that a lost commit is an error and an unfinished one is not."""

import time
from dataclasses import dataclass, field, replace

from deltalake import DeltaTable

from ..common.formatting import format_count
from ..common.retry import call_with_retry
from . import delta_log, keys
from .store import Store
from .table_files import create_corruption_error, get_marker_key, parse_name, read_rows


@dataclass(frozen=True)
class TableState:
    """A table at one version. Files are identified by their keys."""

    log: DeltaTable | None = None
    committed_files: dict[str, int] = field(default_factory=dict)  # Sizes in bytes, by key.
    timestamp: int = 0  # The latest timestamp of the table's files, in ms.
    # Complete appends that are not in the log yet. The objects they reference exist, so their rows are visible.
    pending_files: dict[str, int] = field(default_factory=dict)
    # Unlogged result files of phenomill 0.1.0. Only the ledger records whether they were committed.
    unexplained_files: list[str] = field(default_factory=list)
    listing: list[str] = field(default_factory=list)  # The keys of all entries in its directory.

    @property
    def files(self) -> dict[str, int]:
        """The sizes of the committed and pending data files, by key."""
        return self.committed_files | self.pending_files

    @property
    def inactive_files(self) -> list[str]:
        """The data files that were replaced or never committed."""
        files = self.files
        return [key for key in self.listing if key.endswith(".parquet") and key not in files]

    def get_next_timestamp(self) -> int:
        """Return the timestamp for a new file: the current time in ms, but at least `timestamp` + 1."""
        return max(time.time_ns() // 10**6, self.timestamp + 1)


def read_state(store: Store, table: str) -> TableState:
    """Read the current state of a table. Another process may be writing to it.

    Args:
        store: The project's store.
        table: The table's name.

    Returns:
        Its state, which is empty if the table does not exist.

    Raises:
        CorruptDataError: The log is invalid, lacks a commit, or references a file that does not exist.
        UnreadableDataError: The log or the directory could not be read.
    """

    def read_once() -> TableState:
        with delta_log.translate_delta_errors(store, table, "read"):
            return _compare_with_directory(store, table)

    return call_with_retry(read_once)


def _open_state(store: Store, table: str, listing: list[str]) -> TableState:
    if (log := delta_log.open_log(store, table)) is None:
        return TableState(listing=listing)
    return TableState(log, *delta_log.list_files(table, log), listing=listing)


def _compare_with_directory(store: Store, table: str) -> TableState:
    state = _open_state(store, table, [])
    listing = [f"{keys.get_table_key(table)}/{name}" for name in store.list_names(keys.get_table_key(table))]
    for key in sorted(state.committed_files.keys() - listing):
        if not store.exists(key):  # A network share may return a cached listing.
            raise create_corruption_error(store.get_location(key), "the file does not exist")
    if not (unlogged_keys := _find_unlogged_files(table, state := replace(state, listing=listing))):
        return state

    # A writer removes its marker after the commit, so a log that is opened after this has every unmarked file.
    marked_keys = {key for key in unlogged_keys if parse_name(key) and store.exists(get_marker_key(key))}
    state = _open_state(store, table, listing)
    unlogged_keys = [key for key in _find_unlogged_files(table, state) if key in unlogged_keys and store.exists(key)]
    if state.log is None and unlogged_keys:
        raise create_corruption_error(store.get_location(keys.get_table_log_key(table)), "the log does not exist")
    names = {key: name for key in unlogged_keys if (name := parse_name(key))}
    legacy_keys = [key for key in unlogged_keys if key not in names]
    lost_keys = [key for key in names if key not in marked_keys]
    pending_keys = [key for key, name in names.items() if key in marked_keys and name.kind == "rows"]
    if table == "ledger":
        lost_legacy_keys, pending_legacy_keys = _classify_legacy_files(store, legacy_keys, state.timestamp)
        lost_keys, pending_keys, legacy_keys = lost_keys + lost_legacy_keys, pending_keys + pending_legacy_keys, []
    if lost_keys:
        cause = (
            f"the log is missing the commit of {format_count(len(lost_keys), 'data file')}, such as {min(lost_keys)}"
        )
        raise create_corruption_error(store.get_location(keys.get_table_log_key(table)), cause)
    timestamp = max([state.timestamp, *(names[key].timestamp for key in pending_keys if key in names)])
    return replace(
        state,
        pending_files={key: store.get_size(key) for key in pending_keys},
        timestamp=timestamp,
        unexplained_files=legacy_keys,
    )


def _find_unlogged_files(table: str, state: TableState) -> list[str]:
    """Return the inactive files that no commit can have replaced: those that are newer than the last merge."""
    if not (inactive := state.inactive_files):
        return []
    names = filter(None, map(parse_name, state.committed_files))
    if merged_at := max((name.timestamp for name in names if name.kind != "rows"), default=0):
        return [key for key in inactive if (name := parse_name(key)) and name.timestamp > merged_at]
    removed_keys = delta_log.list_removed_files(table, state.log) if state.log else set()
    return [key for key in inactive if key not in removed_keys]


def _classify_legacy_files(store: Store, file_keys: list[str], timestamp: int) -> tuple[list[str], list[str]]:
    """Split unlogged ledger files of phenomill 0.1.0, which wrote no markers, into lost commits and pending ones.

    A run that is killed leaves at most one, and a run that finishes ends with a `run` record.
    """
    run_ids, is_lost = {}, False
    for key in file_keys:
        rows = read_rows(store, key, columns=["seq", "kind", "run_id"]).to_pydict()
        if min(rows["seq"], default=0) >= timestamp * 10**6:  # Otherwise later commits have superseded it.
            is_lost |= "run" in rows["kind"] or rows["run_id"][0] in run_ids.values()
            run_ids[key] = rows["run_id"][0]
    return (list(run_ids), []) if is_lost else ([], list(run_ids))
