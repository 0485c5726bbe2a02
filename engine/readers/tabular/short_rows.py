"""Validation of text rows that have fewer cells than the header.

Some writers omit trailing empty cells, which is harmless. A cell that is missing elsewhere shifts all later ones,
including the last, so a row is aligned exactly if its last value belongs to the column that it is in.
"""

import re
from collections.abc import Sequence
from functools import cache

from ....schemas.errors import InputError
from .cells import NUMBER_PATTERN, is_blank
from .workbook import NumberedRows

# This many short rows, in a file where no row ends in an empty cell, show that the writer omits trailing cells.
_MIN_TRIMMED_ROWS = 3
_MAX_REFERENCE_ROWS = 1000
_DATE_PATTERN = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]|\d\d?[- ][A-Za-z]{3,9}[- ])\d{1,4}\b")

type _Feature = tuple[str, str]


def check_short_rows(path: str, names: Sequence[str], rows: NumberedRows) -> None:
    """Raise `InputError` for the first short row whose cells may be in the wrong columns.

    Args:
        path: The file, for the message.
        names: The header's column names.
        rows: The line number and cells of each data row. No row is blank.
    """
    short_rows = [(line, cells) for line, cells in rows if len(cells) < len(names)]
    is_trimmed = len(short_rows) >= _MIN_TRIMMED_ROWS and all(cells[-1] for _, cells in rows)

    @cache
    def get_reference_rows(cell_count: int) -> list[list[str]]:
        longer_rows = [cells for _, cells in rows if min(len(cells), len(names)) > cell_count]
        return longer_rows[:: len(longer_rows) // _MAX_REFERENCE_ROWS + 1]

    @cache
    def get_column_features(index: int, cell_count: int) -> set[_Feature]:
        values = {cells[index] for cells in get_reference_rows(cell_count) if index < len(cells)}
        return set().union(*map(_extract_features, values))

    @cache
    def get_later_features(index: int, cell_count: int) -> set[_Feature]:
        later_indices = range(index + 1, index + 1 + len(names) - cell_count)
        return set().union(
            *(get_column_features(later_index, min(cell_count, later_index)) for later_index in later_indices)
        )

    @cache
    def is_date_column(index: int) -> bool:
        values = (cells[index] for _, cells in rows if index < len(cells))
        return all(_DATE_PATTERN.match(value) for value in values if not is_blank(value, is_label=False))

    for line, cells in short_rows:
        index = max(index for index, cell in enumerate(cells) if cell)
        features = _extract_features(cells[index])
        current_features, later_features = get_column_features(index, len(cells)), get_later_features(index, len(cells))
        if index == 0 and features <= current_features | {
            ("value", cells[0])
        }:  # The row contains only an id, so no cell can be shifted.
            is_aligned = True
        elif not (features and later_features):  # No longer row has a value to compare with.
            is_aligned = not _DATE_PATTERN.match(cells[index]) or is_date_column(index)
        elif any(name != "pattern" for name, _ in features & later_features - current_features):
            is_aligned = False
        else:
            is_aligned = is_trimmed or bool(features & current_features - later_features)
        if not is_aligned:
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells for {len(names)} columns, so {cells[index]!r} may not "
                f"belong to the column {names[index]!r}; write a delimiter for each empty cell"
            )


def _extract_features(cell: str) -> set[_Feature]:
    """Return the cell's type and, for text, its value and its pattern of letters and digits."""
    if is_blank(cell, is_label=False):
        return set()
    if NUMBER_PATTERN.fullmatch(cell):
        return {("type", "number")}
    if _DATE_PATTERN.match(cell):
        return {("type", "date")}
    pattern = re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", cell))
    return {("type", "text"), ("pattern", pattern), ("value", cell)}
