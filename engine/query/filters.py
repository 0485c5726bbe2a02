"""Filters on captures and traits, translated to SQL conditions."""

import difflib
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any, TypedDict

from ...schemas.catalog import ORGANS
from ...schemas.errors import SettingsError
from ...schemas.section import normalize_zoom
from ..ledger.database import quote_sql
from ..ledger.snapshot import Snapshot
from ..readers.tabular.sheet import SHEET_LABEL_COLUMNS
from ..readers.tabular.table import normalize_column_name

FilterValue = str | float | Iterable[str | float] | None


class CaptureFilters(TypedDict, total=False):
    """Filters that select captures. `since` and `until` are inclusive dates in the project's time zone."""

    experiment: FilterValue
    season: FilterValue
    last_seasons: int | None
    genotype: FilterValue
    treatment: FilterValue
    plant: FilterValue
    instrument: FilterValue
    view: FilterValue
    zoom: FilterValue
    since: date | str | None
    until: date | str | None
    where: Mapping[str, FilterValue] | None  # Keyed by sheet column.


class Filters(CaptureFilters, total=False):
    """Filters that select captures and their trait values."""

    trait: FilterValue
    organ: FilterValue
    model: FilterValue


_VALID_VALUE_QUERIES = {"trait": "SELECT trait FROM trait_catalog", "model": "SELECT DISTINCT name FROM _models"}
# The bounds are converted to timestamps, so that no row's timestamp is converted to a date.
_TIMESTAMP_CONDITIONS = {"since": "captured_at >= ?::TIMESTAMPTZ", "until": "captured_at < (? + 1)::TIMESTAMPTZ"}
_ROUND_DATE_CONDITIONS = {"since": "round_date >= ?", "until": "round_date <= ?"}
_STANDARD_SHEET_COLUMNS = (*SHEET_LABEL_COLUMNS, "plant_id", "treatment_start")


def build_filter_condition(
    snapshot: Snapshot, filters: Mapping[str, Any], whole_rounds: bool = False
) -> tuple[str, list]:
    """Translate filters to the condition of a WHERE clause.

    Args:
        snapshot: The project state against which filter values are validated.
        filters: Values by the keys of `Filters`; None is ignored.
        whole_rounds: Whether `since` and `until` select whole rounds, including those that cross midnight.

    Returns:
        The condition and its positional parameters.

    Raises:
        SettingsError: A filter name or value does not exist in the project.
    """
    clauses, parameters = ["true"], []
    for name, value in filters.items():
        validate_names("filter", [name], Filters.__annotations__)
        if value is None:
            continue
        if name in ("since", "until"):
            clauses.append((_ROUND_DATE_CONDITIONS if whole_rounds else _TIMESTAMP_CONDITIONS)[name])
            parameters.append(_parse_date(name, value))
        elif name == "where":
            for column, column_value in (item for item in value.items() if item[1] is not None):
                clause, values = _build_in_clause(
                    snapshot, column, build_sheet_expression(snapshot, column), column_value
                )
                clauses.append(
                    f"(experiment, plant_id) IN (SELECT (experiment, plant_id) FROM _regions WHERE {clause})"
                )
                parameters += values
        else:
            name, value = ("season", _list_last_seasons(snapshot, value)) if name == "last_seasons" else (name, value)
            clause, values = _build_in_clause(
                snapshot, name, quote_sql("plant_id" if name == "plant" else name, '"'), value
            )
            clauses.append(clause)
            parameters += values
    return " AND ".join(clauses), parameters


def list_sheet_columns(snapshot: Snapshot) -> list[str]:
    """Return the names of the standard and the user-defined sheet columns."""
    return [*_STANDARD_SHEET_COLUMNS, *snapshot.extra_columns]


def build_sheet_expression(snapshot: Snapshot, column: str) -> str:
    """Return the SQL expression that reads the sheet column `column` from `_regions` as text."""
    if (name := normalize_column_name(column)) in _STANDARD_SHEET_COLUMNS:
        return quote_sql(name, '"') + "::TEXT"
    validate_names("column of the sheet", [name], list_sheet_columns(snapshot))
    return f"(extra::JSON::MAP(TEXT, TEXT))[{quote_sql(name)}]"


def read_sheet_labels(snapshot: Snapshot, column: str) -> dict[str, str | None]:
    """Return the value of the sheet column `column` for every region, keyed by `<capture_id>/<region>`."""
    expression = build_sheet_expression(snapshot, column)
    return dict(snapshot.fetch_rows(f"SELECT capture_id || '/' || region, {expression} FROM _regions"))


def to_string_list(filter_value: FilterValue) -> list[str]:
    """Convert a filter value to strings as the sheet stores them; 3.0 becomes "3", since pandas widens integers."""
    if filter_value is None:
        return []
    values = (
        filter_value if isinstance(filter_value, Iterable) and not isinstance(filter_value, str) else [filter_value]
    )
    return [value if isinstance(value, str) else str(value).removesuffix(".0") for value in values]


def normalize_filters(filters: Mapping[str, Any]) -> Any:
    """Return a copy of `filters` with lists in place of iterables, since a generator can be read only once."""

    def normalize_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return normalize_filters(value)
        return to_string_list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value

    return {name: normalize_value(value) for name, value in filters.items()}


def _build_in_clause(
    snapshot: Snapshot, name: str, expression: str, filter_value: FilterValue
) -> tuple[str, list[str]]:
    values = [normalize_zoom(value) if name == "zoom" else value for value in to_string_list(filter_value)]
    query = _VALID_VALUE_QUERIES.get(name, f"SELECT DISTINCT {expression} FROM _regions WHERE {expression} NOTNULL")
    validate_names(name, values, ORGANS if name == "organ" else snapshot.fetch_column(query))
    return f"{expression} IN ({', '.join('?' * len(values)) or 'NULL'})", values


def validate_names(noun: str, names: Iterable[str], valid_names: Iterable[str]) -> None:
    """Raise SettingsError, with suggestions, if one of `names` is not in `valid_names`.

    Args:
        noun: What the names identify, for the error message, such as "trait".
        names: The names that the user provided.
        valid_names: The names that exist.
    """
    valid_names = set(valid_names)
    if (invalid_name := next((name for name in names if name not in valid_names), None)) is not None:
        names_by_lowercase = {name.lower(): name for name in sorted(valid_names)}
        matches = difflib.get_close_matches(invalid_name.lower(), names_by_lowercase)
        suggestions = [names_by_lowercase[match] for match in matches] or sorted(valid_names)[:8]
        hint = f"; try {', '.join(suggestions)}" if suggestions else ""
        raise SettingsError(f"there is no {noun} {invalid_name!r}{hint}")


def _list_last_seasons(snapshot: Snapshot, season_count: int) -> list[str]:
    if season_count < 1:
        raise SettingsError(f"last_seasons must be at least 1, got {season_count}")
    if not (seasons := snapshot.fetch_column("SELECT season FROM _seasons ORDER BY last DESC, season DESC")):
        raise SettingsError("last_seasons requires a sheet with the column season, but no imaged plant has a season")
    return seasons[:season_count]


def _parse_date(name: str, value: date | str) -> date:
    try:
        return value.date() if isinstance(value, datetime) else date.fromisoformat(str(value))
    except ValueError:
        raise SettingsError(f"{name} must be a date such as 2026-05-04, got {value!r}") from None
