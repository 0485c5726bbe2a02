"""Rebuild a corrupt table from its intact data files. Nothing is deleted."""

import time
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from deltalake import Transaction

from ...schemas.errors import CorruptDataError
from ...schemas.tables import SCHEMAS
from . import delta_log, keys
from .store import Store
from .table_files import encode_file, get_required_timestamps, parse_name, read_rows


@dataclass
class Salvage:
    """The intact content of a table. A row id is `seq` in the ledger, and `attempt` in a result table."""

    table: str
    row_ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    files: dict[str, int] = field(default_factory=dict)  # The sizes of the files that are reused unchanged, by key.
    extra_rows: list[pa.Table] = field(default_factory=list)  # Recovered rows that are not in `files`.
    corrupt_files: list[str] = field(default_factory=list)
    intact_files: list[str] = field(default_factory=list)

    def add_rows(self, rows: pa.Table) -> pa.Table:
        """Add those of `rows` whose ids are new, and return them."""
        row_ids = rows[_get_id_column(self.table)].to_numpy()
        self.extra_rows.append(new_rows := rows.filter(~np.isin(row_ids, self.row_ids)))
        self.row_ids = np.union1d(self.row_ids, row_ids)
        return new_rows


def _get_id_column(table: str) -> str:
    return "seq" if table == "ledger" else "attempt"


def salvage_table(store: Store, table: str) -> Salvage:
    """Read every data file of a table, regardless of its log, and keep each row once.

    Args:
        store: The project's store.
        table: The table's name.

    Returns:
        The intact files and rows, for `rebuild_table`.

    Raises:
        UnreadableDataError: A file could not be read, so the lost rows cannot be determined.
    """
    salvage = Salvage(table)
    file_keys = [
        f"{keys.get_table_key(table)}/{name}"
        for name in store.list_names(keys.get_table_key(table))
        if name.endswith(".parquet")
    ]
    sizes = {key: store.get_size(key) for key in file_keys}
    # A merged file comes before the files that it replaced: it is newer or, without a timestamp, larger.
    for key in sorted(sizes, key=lambda key: (_get_timestamp(key), sizes[key]), reverse=True):
        try:
            rows = read_rows(store, key)
            if (
                not set(rows.column_names) <= set(SCHEMAS[table].names)
                or _get_id_column(table) not in rows.column_names
            ):
                raise CorruptDataError(f"{store.get_location(key)} has the columns {rows.column_names}")
        except CorruptDataError:
            salvage.corrupt_files.append(key)
            continue
        salvage.intact_files.append(key)
        row_ids = np.unique(rows[_get_id_column(table)].to_numpy())
        if np.isin(row_ids, salvage.row_ids).any():
            salvage.add_rows(rows)
        else:
            salvage.files[key] = sizes[key]
            salvage.row_ids = np.union1d(salvage.row_ids, row_ids)
    return salvage


def _get_timestamp(key: str) -> int:
    return name.timestamp if (name := parse_name(key)) else 0


def rebuild_table(store: Store, salvage: Salvage, run_id: str, min_timestamp: int) -> None:
    """Create a new log for a table, and move the old log and the corrupt files to the quarantine directory.

    If this is interrupted, the table is still detected as corrupt, and can be rebuilt again.

    Args:
        store: The project's store.
        salvage: The table's content.
        run_id: The run's id, which names its quarantine directory.
        min_timestamp: The lower bound for the rebuilt table's timestamp, in ms.
    """
    if store.is_read_only:
        return
    table, all_files = salvage.table, [*salvage.intact_files, *salvage.corrupt_files]
    timestamp = 1 + max(time.time_ns() // 10**6, min_timestamp, *map(_get_timestamp, all_files))
    required_timestamps = get_required_timestamps(salvage.intact_files)
    rows = pa.concat_tables([SCHEMAS[table].empty_table(), *salvage.extra_rows], promote_options="permissive")
    # Even if it is empty, this file marks all older inactive files as replaced.
    key, content = encode_file(table, "merged", rows, timestamp, required_timestamps)
    store.write_bytes(key, content)
    for corrupt_key in [keys.get_table_log_key(table), *salvage.corrupt_files]:
        store.move_tree(corrupt_key, keys.get_quarantine_key(run_id, corrupt_key))
    with delta_log.translate_delta_errors(store, table, "repaired"):
        log = delta_log.create_log(store, table)
        delta_log.commit_files(log, salvage.files | {key: len(content)}, [], Transaction(run_id, time.time_ns()))
