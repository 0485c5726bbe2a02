"""Reader for xlsx and delimited text tables (comma, semicolon or tab), which may have titles and blank rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ....schemas.errors import InputError
from ..text_files import MAX_TABLE_BYTES, read_content, read_text
from .cells import NUMBER_PATTERN, SPREADSHEET_ERRORS, is_blank, normalize_column_name, split_annotation
from .short_rows import check_short_rows
from .summary_rows import find_summary_rows
from .workbook import NumberedRows, read_worksheets


@dataclass(frozen=True)
class Table:
    """A table whose cells are stored as text.

    Attributes:
        path: The file's path or URL.
        columns: The cells by normalized column name.
        line_numbers: The line in the file of each row.
        delimiter: The cell separator; empty for a workbook.
        skipped_rows: The cells of summary and footer rows, by line number and column name.
    """

    path: str
    columns: dict[str, tuple[str, ...]]
    line_numbers: list[int]
    delimiter: str
    skipped_rows: dict[int, dict[str, str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, name: str) -> bool:
        return self.resolve_column(name) in self.columns

    def resolve_column(self, requested_name: str) -> str:
        """Return the table's name for the column `requested_name`. For example, `PlantID` matches `plant_id`."""
        return _resolve_name(normalize_column_name(requested_name), self.columns)

    def create_error(self, row: int, reason: str) -> InputError:
        """Return an `InputError` with the file, the line number of the row at index `row`, and `reason`."""
        return InputError(f"{self.path}, line {self.line_numbers[row]}: {reason}")

    def get_texts(self, name: str) -> tuple[str, ...]:
        """Return the cells of the column `name`. Raise `InputError` if it is absent or has a spreadsheet error."""
        if name not in self:
            column_names = ", ".join(column for column in self.columns if not NUMBER_PATTERN.fullmatch(column))
            raise InputError(f"{self.path} has no column {name!r}; it has {column_names[:500]}")
        if error_values := SPREADSHEET_ERRORS.intersection(cells := self.columns[self.resolve_column(name)]):
            raise self.create_error(
                cells.index(min(error_values)), f"a cell contains the spreadsheet error {min(error_values)}"
            )
        return cells

    def get_ids(self, name: str) -> tuple[str, ...]:
        """Return the cells of an id column, rejecting ids that a spreadsheet converted, such as 1E5 to 1.00E+05."""
        for row, cell in enumerate(cells := self.get_texts(name)):
            if re.fullmatch(r"\d[.,]\d+E\+\d\d", cell):
                raise self.create_error(
                    row, f"a spreadsheet converted this {name} to the number {cell}; format the column as text"
                )
        return cells

    def get_numeric_headers(self) -> dict[str, float]:
        """Return the value of each header that is a number, such as a wavelength, by column name."""
        return {name: float(name.replace(",", ".")) for name in self.columns if NUMBER_PATTERN.fullmatch(name)}

    def parse_numbers(self, name: str, require_values: bool = False) -> np.ndarray:
        """Return the column `name` as floats. A blank cell is NaN, or an error if `require_values` is set."""
        values = np.full(len(self), np.nan)
        for row, cell in enumerate(cells := self.get_texts(name)):
            if NUMBER_PATTERN.fullmatch(number_text := cell.replace("−", "-")):
                values[row] = float(number_text.replace(",", "."))
            elif require_values or not is_blank(cell, is_label=False):
                raise self.create_error(row, f"{cell!r} in the column {name!r} is not a number")
        comma_rows = [row for row, cell in enumerate(cells) if "," in cell]
        may_be_thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cells[row]) for row in comma_rows)
        if comma_rows and (any("." in cell for cell in cells) or (may_be_thousands and self.delimiter != ";")):
            reason = f"the comma in {cells[comma_rows[0]]!r} may mark decimals or thousands; use a plain decimal point"
            raise self.create_error(comma_rows[0], reason)
        return values


def _resolve_name(name: str, names: Collection[str]) -> str:
    if name in names:
        return name
    return next(
        (actual_name for actual_name in names if re.sub("[_.]", "", actual_name) == name.replace("_", "")), name
    )


def read_table(path: Path | str, required_column: str | None = None, max_bytes: int = MAX_TABLE_BYTES) -> Table:
    """Read a text table or an xlsx workbook.

    Args:
        path: A path or URL.
        required_column: A column that identifies the header row. If None, the header is the first row with more than
            half the maximum number of non-empty cells.
        max_bytes: The largest file size that is accepted.

    Returns:
        The data rows, without titles, blank rows, repeated headers, totals and footers.
    """
    path = str(path)
    if path.lower().endswith((".xls", ".ods", ".numbers")):
        raise InputError(f"{path}: save it as .xlsx, or as 'CSV UTF-8'")
    if path.lower().endswith((".xlsx", ".xlsm")):
        worksheets, delimiter = read_worksheets(path, read_content(path, max_bytes)), ""
    else:
        text = re.sub(r"\Asep=.\n", "\n", read_text(path, max_bytes))
        delimiter = max("\t;,", key=lambda candidate: _count_regular_rows(path, text, candidate))
        worksheets = {"": _parse_rows(path, text, delimiter)}
    header_indices = {
        name: header_index
        for name, rows in worksheets.items()
        if (header_index := _find_header(rows, required_column)) is not None
    }
    if not header_indices:
        first_row = ", ".join(next((cells for rows in worksheets.values() for _, cells in rows if any(cells)), ()))
        reason = (
            f"has no column {required_column!r}; its first row is: {first_row[:200]}"
            if required_column and first_row
            else "is empty"
        )
        raise InputError(f"{path} {reason}")
    if len(header_indices) > 1:
        raise InputError(
            f"{path}: the tabs {' and '.join(map(repr, header_indices))} each contain a table; hide all but one"
        )
    ((name, header_index),) = header_indices.items()
    (line, cells), rows = worksheets[name][header_index], worksheets[name][header_index + 1 :]
    names = _parse_header(cells, required_column)
    if duplicate_names := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}, line {line}: the column {duplicate_names[0]!r} appears twice")
    # Workbook cells cannot shift between columns, so a cell without a header is only a comment.
    rows = (
        rows
        if delimiter
        else [(line, row_cells[: len(names)]) for line, row_cells in rows if any(row_cells[: len(names)])]
    )
    key_index = names.index(_resolve_name(required_column, names)) if required_column else None
    return _create_table(path, names, [row for row in rows if row[1] != cells], delimiter, key_index)


def _parse_header(cells: list[str], required_column: str | None) -> list[str]:
    """Return the column names. An annotated header such as `Plant ID (barcode)` can be `required_column`."""
    names = [normalize_column_name(cell) for cell in cells]
    if required_column and _resolve_name(required_column, names) not in names and sum(map(bool, names)) > 1:
        stems = [split_annotation(name)[0] for name in names]
        if stems.count(stem := _resolve_name(required_column, stems)) == 1:
            names[stems.index(stem)] = required_column
    return names


def _find_header(rows: NumberedRows, required_column: str | None) -> int | None:
    max_width = max((sum(map(bool, cells)) for _, cells in rows), default=0)
    for header_index, (_, cells) in enumerate(rows):
        names = _parse_header(cells, required_column)
        if _resolve_name(required_column, names) in names if required_column else 2 * sum(map(bool, cells)) > max_width:
            return header_index
    return None


def _parse_rows(path: str, text: str, delimiter: str, max_rows: int | None = None) -> NumberedRows:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))  # StringIO would copy at 4 bytes a character.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=max_rows is None)
    rows: NumberedRows = []
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((reader.line_num, cells))
            if len(rows) == max_rows:
                break
    except csv.Error as error:
        raise InputError(
            f"{path}, line {rows[-1][0] + 1 if rows else 1}: unbalanced quotation mark ({error})"
        ) from None
    return rows


def _count_regular_rows(path: str, text: str, delimiter: str) -> int:
    """Return how many of the first rows `delimiter` splits into the same number of cells."""
    width_counts = Counter(len(cells) for _, cells in _parse_rows(path, text, delimiter, 30) if len(cells) > 1)
    return max(width_counts.values(), default=0)


def _create_table(path: str, names: list[str], rows: NumberedRows, delimiter: str, key_index: int | None) -> Table:
    summary_rows = find_summary_rows(rows, key_index)
    skipped_rows = {rows[index][0]: dict(zip(names, rows[index][1], strict=False)) for index in sorted(summary_rows)}
    rows = [row for index, row in enumerate(rows) if index not in summary_rows]
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise InputError(f"{path}, line {line}: {len(cells)} cells for {len(names)} columns")
    if delimiter:
        check_short_rows(path, names, rows)
    for _, cells in rows:
        cells += [""] * (len(names) - len(cells))
    columns = {name: tuple(cells[i] for _, cells in rows) for i, name in enumerate(names) if name}
    return Table(path, columns, [line for line, _ in rows], delimiter, skipped_rows)
