"""Reader for the plant sheet, which lists each plant's identity and treatment."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ....schemas.errors import InputError
from ....schemas.records import Plant
from ...common.formatting import format_truncated_list
from ..text_files import MAX_SHEET_BYTES
from .cells import is_blank
from .dates import read_times
from .sheet_columns import IDENTITY_COLUMNS, match_columns
from .summary_rows import is_summary_label
from .table import Table, read_table

SHEET_LABEL_COLUMNS = (
    "experiment",
    "season",
    "genotype",
    "treatment",
    "replicate",
    "row",
    "column",
    "tray_id",
    "position",
)


@dataclass(frozen=True)
class Sheet:
    """The content of a plant sheet."""

    plants: list[Plant]
    headers: dict[str, str]  # The header matched to each label column and `treatment_start`, if any.
    empty_positions: set[tuple | None]  # The `Plant.place` of each pot that is listed without a plant.
    skipped_ids: set[str]  # The `plant_id` cells of summary and footer rows.
    warnings: list[str]  # One warning for each column or row that is not used.


def read_sheet(path: Path | str, experiment: str | None = None) -> Sheet:
    """Read a plant sheet.

    Args:
        path: A path or URL of a text table or workbook.
        experiment: The experiment of the rows that have none.

    Returns:
        One record for each plant, and how the sheet was interpreted.
    """
    table = read_table(path, "plant_id", MAX_SHEET_BYTES)
    matches = match_columns(table)
    headers = dict(matches.headers)
    warnings = [
        f"{path}: the column {' or '.join(map(repr, similar_headers))} is not used as {name}; "
        f"to use it, rename it to {name}"
        for name, similar_headers in matches.unused_headers.items()
    ]
    try:
        start_dates = _read_start_dates(table, headers)
    except InputError as error:
        if "treatment_start" in table:
            raise
        # A column with a similar header but non-date values, such as day numbers, is treated as an extra column.
        warnings.append(f"the column {headers.pop('treatment_start')!r} is not used as treatment_start: {error}")
        start_dates = _read_start_dates(table, headers)
    if skipped_rows := [
        f"line {line} ({next(filter(None, row.values()), '')!r})" for line, row in table.skipped_rows.items()
    ]:
        warnings.append(
            f"{path}: summary and footer rows are not plants, and were skipped: {format_truncated_list(skipped_rows)}"
        )
    skipped_ids = {row.get(table.resolve_column("plant_id"), "") for row in table.skipped_rows.values()}
    plants, empty_positions = _create_plants(table, headers, start_dates, experiment)
    if plant_ids := [plant.plant_id for plant in plants if is_summary_label(plant.plant_id)]:
        warnings.append(
            f"{path}: {format_truncated_list(plant_ids)} may be a summary row, "
            "but has a plant's labels and counts as one"
        )
    return Sheet(plants, headers, empty_positions, skipped_ids, warnings)


def _read_start_dates(table: Table, headers: dict[str, str]) -> list[datetime | None]:
    if "treatment_start" not in headers:
        return [None] * len(table)
    seasons = " ".join(set(table.get_texts(headers["season"]))) if "season" in headers else ""
    return read_times(table, headers["treatment_start"], map(int, re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", seasons)))


def _create_plants(
    table: Table, headers: dict[str, str], start_dates: list[datetime | None], experiment: str | None
) -> tuple[list[Plant], set[tuple | None]]:
    columns = {
        name: (table.get_ids if name == "tray_id" else table.get_texts)(headers[name])
        for name in SHEET_LABEL_COLUMNS
        if name in headers
    }
    # A column matched by an equivalent header is also stored as an extra column under that header, for queries.
    exact_headers = {table.resolve_column(name) for name in (*SHEET_LABEL_COLUMNS, "plant_id", "treatment_start")}
    extra_columns = {
        name: _normalize_decimal_commas(table, table.get_texts(name))
        for name in table.columns
        if name not in exact_headers
    }
    plants: dict[str, tuple[int, Plant]] = {}
    plants_by_position: dict[tuple, Plant] = {}
    empty_positions = set()
    for row, (plant_id, start_date) in enumerate(zip(table.get_ids("plant_id"), start_dates, strict=True)):
        fields = {
            name: (_parse_text if name in IDENTITY_COLUMNS else _parse_label)(cells[row])
            for name, cells in columns.items()
        }
        fields["experiment"] = fields.get("experiment") or experiment
        extra_json = json.dumps({name: _parse_label(cells[row]) for name, cells in extra_columns.items()})
        plant = Plant(
            plant_id,
            table.path,
            treatment_start=start_date and start_date.date(),
            extra=extra_json,
            is_removed=False,
            **fields,
        )
        if not _parse_text(plant_id):
            if plant.position and not (plant.genotype or plant.treatment):
                empty_positions.add(plant.tray_position)
                continue
            explanation = f": {plant_id} denotes a missing value" if plant_id else ""
            raise table.create_error(row, f"the plant_id is empty{explanation}")
        first_row, previous_plant = plants.setdefault(plant.key, (row, plant))
        if previous_plant != plant:
            raise table.create_error(
                row, f"plant {plant_id!r} is described differently in line {table.line_numbers[first_row]}"
            )
        if plant.tray_position and (occupant := plants_by_position.setdefault(plant.tray_position, plant)) != plant:
            position_text = f"position {plant.position} of tray {plant.tray_id!r}"
            line_number = table.line_numbers[plants[occupant.key][0]]
            raise table.create_error(
                row, f"{position_text} is already assigned to {occupant.plant_id!r} in line {line_number}"
            )
    if not plants:
        raise InputError(f"{table.path} lists no plants")
    return [plant for _, plant in plants.values()], empty_positions


def _normalize_decimal_commas(table: Table, cells: tuple[str, ...]) -> tuple[str, ...]:
    """Replace decimal commas with points in a numeric column of a semicolon-delimited table."""
    is_numeric = table.delimiter == ";" and all(
        re.fullmatch(r"-?\d+(,\d+)?", cell) for cell in cells if _parse_text(cell)
    )
    return tuple(cell.replace(",", ".") for cell in cells) if is_numeric else cells


def _parse_label(cell: str) -> str | None:
    """Return the label or None. No-break spaces are replaced, since they would create look-alike duplicates."""
    return _parse_text(cell.replace("\N{NO-BREAK SPACE}", " "))


def _parse_text(cell: str) -> str | None:
    return None if is_blank(cell) else cell
