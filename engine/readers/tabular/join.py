"""Row-wise join of several tables that describe the same samples."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ....schemas.errors import InputError
from .cells import is_blank
from .table import Table, read_table


@dataclass(frozen=True)
class JoinedTables:
    """Tables whose rows are aligned on a key column.

    Attributes:
        tables: The aligned tables. Row i of each is the same sample, in the order of the first table.
        original_tables: The tables before alignment.
        key: The column on which they are joined, if any.
    """

    tables: list[Table]
    original_tables: list[Table]
    key: str | None

    def __len__(self) -> int:
        return len(self.tables[0])

    def __contains__(self, name: str) -> bool:
        return any(name in table for table in self.tables)

    def check_one_to_one(self, paths: Collection[Path]) -> None:
        """Raise `InputError` unless the tables at `paths` have exactly the first table's keys, each once."""
        for table in self.original_tables[1:]:
            if Path(table.path) in paths:
                _align_rows(self.original_tables[0], table, str(self.key))

    def get_texts(self, names: str) -> list[str | None]:
        """Return a column of the first table that has it, with None for blank cells. `a+b` joins two columns."""
        column_names = [names] if names in self else names.split("+")
        columns = [
            next((table for table in self.tables if column_name in table), self.tables[-1]).get_texts(column_name)
            for column_name in column_names
        ]
        return [None if any(map(is_blank, cells)) else " ".join(cells) for cells in zip(*columns, strict=True)]


def read_joined_tables(paths: Sequence[Path], key: str | None = None) -> JoinedTables:
    """Read tables and join them on a key column.

    A later table may have keys that the first one lacks, and one of its rows may match several rows of the first.

    Args:
        paths: The table files. The first determines the row order.
        key: The key column. The default is the first table's first column that all tables have.

    Returns:
        The aligned tables.
    """
    first_table, *other_tables = tables = [read_table(path) for path in paths]
    if not len(first_table):
        raise InputError(f"{first_table.path} has no rows")
    if not other_tables:
        return JoinedTables(tables, tables, key)
    numeric_headers = first_table.get_numeric_headers()
    common_columns = (
        name
        for name in first_table.columns
        if name not in numeric_headers and all(name in table for table in other_tables)
    )
    if not (key := key or next(common_columns, None)):
        raise InputError(f"{', '.join(map(str, paths))} have no column in common to join them on")
    return JoinedTables([first_table, *(_align_rows(table, first_table, key) for table in other_tables)], tables, key)


def _align_rows(table: Table, first_table: Table, key: str) -> Table:
    """Return `table` with one row for each row of `first_table`, matched on the column `key`."""
    keys = table.get_texts(key)
    if duplicate_keys := [cell for cell, count in Counter(keys).items() if count > 1]:
        reason = f"the key {key} = {duplicate_keys[0]!r} appears again; name a unique column with --key"
        raise table.create_error(keys.index(duplicate_keys[0]), reason)
    if unmatched_keys := set(first_table.get_texts(key)) - set(keys):
        example_key = f"{key} = {min(unmatched_keys)!r}"
        raise InputError(
            f"{len(unmatched_keys)} keys of {first_table.path} have no row in {table.path}, such as {example_key}"
        )
    rows_by_key = {cell: row for row, cell in enumerate(keys)}
    row_order = [rows_by_key[cell] for cell in first_table.get_texts(key)]
    columns = {name: tuple(cells[row] for row in row_order) for name, cells in table.columns.items()}
    return replace(table, columns=columns, line_numbers=[table.line_numbers[row] for row in row_order])


def extract_spectra(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the numeric headers in ascending order, and the values (row, column) of those columns."""
    headers = sorted(table.get_numeric_headers().items(), key=lambda item: item[1])
    if len(headers) < 3:
        raise InputError(f"{table.path} contains no spectra: expected columns headed by wavelengths in nm, such as 550")
    return np.array([number for _, number in headers]), np.column_stack(
        [table.parse_numbers(name) for name, _ in headers]
    )
