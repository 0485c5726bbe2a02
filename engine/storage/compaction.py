"""Merge a table's small files, sorted so that queries can skip row groups."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from ...schemas.tables import SCHEMAS
from .store import Store
from .table_files import FileKind, parse_name, read_rows

_MAX_UNMERGED_FILE_COUNT = 8
_TARGET_FILE_BYTES = 48 << 20
_TARGET_ROW_COUNT = 4_000_000  # Repeated values compress so well that file size does not bound memory.
_SORT_COLUMNS = {"traits": "trait", "ledger": "kind", "curves": "organ"}


def merge_files(
    store: Store, table: str, sizes: Mapping[str, int], dropped_attempt_ids: Collection[int]
) -> Iterator[tuple[list[str], FileKind, pa.Table]]:
    """Merge small files and files with dropped rows. Each is verified first, so corrupt data gets no valid digest.

    Args:
        store: The project's store.
        table: The table's name.
        sizes: The sizes of its files, by key.
        dropped_attempt_ids: The attempts whose rows are dropped.

    Yields:
        For each new file: the keys of the files that it replaces, its kind, and its rows.
    """
    selected_keys = [key for key, size in sizes.items() if size < _TARGET_FILE_BYTES / 2 and "/full-" not in key]
    # Files of phenomill 0.1.0 are always merged, which gives them a digest.
    if len(selected_keys) <= _MAX_UNMERGED_FILE_COUNT and all(map(parse_name, selected_keys)):
        selected_keys = []
    dropped_ids = np.array(list(dropped_attempt_ids), np.int64)
    for key in sizes if dropped_attempt_ids else ():
        if (
            key not in selected_keys
            and np.isin(read_rows(store, key, columns=["attempt"])["attempt"], dropped_ids).any()
        ):
            selected_keys.append(key)

    string_columns = [field.name for field in SCHEMAS[table] if field.type == pa.string()]
    replaced_keys, row_batches = [], []
    for key in selected_keys:
        rows = read_rows(store, key, sizes[key], read_dictionary=string_columns)
        replaced_keys.append(key)
        row_batches.append(rows.filter(~np.isin(rows["attempt"], dropped_ids)) if dropped_attempt_ids else rows)
        is_full = (
            sum(map(len, row_batches)) >= _TARGET_ROW_COUNT
            or sum(map(sizes.__getitem__, replaced_keys)) >= _TARGET_FILE_BYTES
        )
        if is_full or key == selected_keys[-1]:
            rows = _sort_rows(pa.concat_tables(row_batches, promote_options="permissive"), _SORT_COLUMNS[table])
            yield replaced_keys, "full" if is_full else "merged", rows
            replaced_keys, row_batches = [], []


def _sort_rows(rows: pa.Table, column_name: str) -> pa.Table:
    if not len(rows):
        return rows
    column = (rows := rows.unify_dictionaries().combine_chunks())[column_name].chunk(0)
    ranks = np.argsort(np.argsort(column.dictionary.to_pylist())).astype(np.uint16)
    return rows.take(np.argsort(ranks[column.indices.to_numpy()], kind="stable"))
