"""Grouped summaries. The plant is the replicate, regardless of its number of captures."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..ledger.snapshot import Snapshot
from ..readers.tabular.table import normalize_column_name
from .filters import Filters, build_filter_condition, build_sheet_expression, list_sheet_columns, validate_names
from .trait_values import QueryResult, ValueOrigin, check_comparability, quote_identifiers

DEFAULT_GROUP_BY = ("season", "genotype", "treatment", "days_after_treatment")
_BUILTIN_EXPRESSIONS = {
    **{name: f'"{name}"' for name in ("experiment", "season", "genotype", "treatment", "instrument", "view", "zoom")},
    "days_after_treatment": "treated_day",
    "date": "round_date",
    "plant": "plant_id",
    "plant_id": "plant_id",
}
_FALLBACK_DATE_EXPRESSION = "if(treated_day IS NULL, round_date, NULL)"
# Values that differ in one of these columns are never pooled.
MANDATORY_GROUP_COLUMNS = ("trait", "organ", "unit", "model", "model_version", "modality", "calibrated", "label")
_STATISTIC_COLUMNS = ("n", "mean", "sd", "low", "high", "control", "n_control", "mean_control", "difference")
# A sheet column with one of these names is renamed to sheet_<name> in a summary.
_RESERVED_COLUMNS = {*MANDATORY_GROUP_COLUMNS, *_STATISTIC_COLUMNS}
_ORIGIN_COLUMNS = ("instrument", "view", "zoom", "settings", "stale", "flags")
_UNEQUAL_RANGES_QUERY = """
    SELECT 1 FROM (
        SELECT trait, _experiment_key, (min(_round), max(_round)) AS round_range
        FROM _sums GROUP BY trait, _experiment_key, _plant_key
    ) GROUP BY trait, _experiment_key HAVING count(DISTINCT round_range) > 1 LIMIT 1
"""


def query_summary(snapshot: Snapshot, filters: Filters, group_by: Sequence[str] = DEFAULT_GROUP_BY) -> QueryResult:
    """Summarize the values that `filters` select, by the columns `group_by`.

    Returns:
        One row per group: the plant count `n`, and the `mean` of the plants' means with its `sd` and its 95%
        confidence interval from `low` to `high`, in the trait's unit.
    """
    columns = resolve_group_columns(snapshot, group_by)
    register_plant_sums(snapshot, columns, build_filter_condition(snapshot, filters, whole_rounds=True))
    notes = collect_summary_notes(snapshot, "_all_sums")
    if not {"days_after_treatment", "date"} & columns.keys() and snapshot.fetch_rows(_UNEQUAL_RANGES_QUERY):
        notes.append("these plants were imaged over different days, which biases their means: group by the day too")
    keys = quote_identifiers([*MANDATORY_GROUP_COLUMNS, *columns])
    groups = snapshot.fetch_table(f"{build_statistics_query(keys, '_sums')} ORDER BY ALL")
    plant_counts = groups["n"].to_numpy()
    half_width = compute_t_quantile(plant_counts - 1) * groups["sd"].to_numpy() / np.sqrt(plant_counts)
    return create_summary_result(append_interval(groups, "mean", half_width), columns, notes)


def create_summary_result(groups: pa.Table, columns: dict[str, str], notes: list[str]) -> QueryResult:
    """Wrap `groups` in a result, without the fallback `date` column if it is entirely null."""
    if columns.get("date") == _FALLBACK_DATE_EXPRESSION and groups["date"].null_count == len(groups):
        groups = groups.drop_columns("date")
    return QueryResult(groups.to_reader(), notes)


def resolve_group_columns(snapshot: Snapshot, group_by: Sequence[str]) -> dict[str, str]:
    """Return the SQL expression for each column in `group_by`, keyed by its name in the result."""
    columns = {}
    for name in map(normalize_column_name, group_by):
        if name.startswith("sheet_") and name not in snapshot.extra_columns and name[6:] in snapshot.extra_columns:
            columns[name] = build_sheet_expression(snapshot, name[6:])
            continue
        validate_names(
            "column", [name], [*_BUILTIN_EXPRESSIONS, *MANDATORY_GROUP_COLUMNS, *list_sheet_columns(snapshot)]
        )
        if _BUILTIN_EXPRESSIONS.get(name) == "plant_id":  # A plant id is unique only within its experiment.
            columns["experiment"] = _BUILTIN_EXPRESSIONS["experiment"]
        if name in snapshot.extra_columns and (name in _RESERVED_COLUMNS or name.startswith("_")):
            columns[f"sheet_{name}"] = build_sheet_expression(snapshot, name)
        elif name not in MANDATORY_GROUP_COLUMNS:
            columns[name] = _BUILTIN_EXPRESSIONS.get(name) or build_sheet_expression(snapshot, name)
        if name == "days_after_treatment":  # Otherwise an experiment without a treatment start would pool its days.
            columns.setdefault("date", _FALLBACK_DATE_EXPRESSION)
    return columns


def get_sheet_group_name(snapshot: Snapshot, column: str) -> str:
    """Return the name that groups by the sheet column `column`, even if a built-in column has the same name."""
    name = normalize_column_name(column)
    return f"sheet_{name}" if name in _BUILTIN_EXPRESSIONS and name in snapshot.extra_columns else name


def register_plant_sums(
    snapshot: Snapshot,
    columns: dict[str, str],
    row_condition: tuple[str, list],
    selection_condition: tuple[str, list] = ("true", []),
) -> None:
    """Register `_all_sums`, the sum of values per plant, group and round, and `_sums`, its rows that have a value.

    A stratum (`_stratum`) is one combination of round, instrument, view and zoom.

    Args:
        snapshot: The project state in which the tables are registered.
        columns: The result of `resolve_group_columns`.
        row_condition: The SQL condition, with its parameters, that selects the values to sum.
        selection_condition: The SQL condition, with its parameters, that sets `_is_selected`.
    """
    group_columns = "".join(
        f", {expression} AS {name}"
        for name, expression in zip(quote_identifiers(columns), columns.values(), strict=True)
    )
    origin_columns = ", ".join(f'"{name}" AS _origin_{name}' for name in _ORIGIN_COLUMNS)
    query = f"""
        SELECT {", ".join(MANDATORY_GROUP_COLUMNS)}{group_columns}, hash(experiment, plant_id) AS _plant_key,
            round AS _round, hash(experiment) AS _experiment_key, hash(round, instrument, "view", zoom) AS _stratum,
            {selection_condition[0]} AS _is_selected, {origin_columns},
            sum(value) AS _total, count(value) AS _count, count(*) - count(value) AS _null_count
        FROM (FROM _values WHERE {row_condition[0]}) GROUP BY ALL
    """
    sums = snapshot.fetch_table(query, [*selection_condition[1], *row_condition[1]])
    snapshot.register_table("_sums", sums.filter(sums["_count"].to_numpy() > 0))
    snapshot.register_table("_all_sums", sums)


def collect_summary_notes(snapshot: Snapshot, sums_table: str) -> list[str]:
    """Return notes on the comparability, flags and null values of `sums_table`, a subset of `_all_sums`."""
    non_null_sums = f"(FROM {sums_table} WHERE _count > 0)"
    origin_columns = ", ".join(f'_origin_{name} AS "{name}"' for name in _ORIGIN_COLUMNS)
    origins = snapshot.fetch_records(
        ValueOrigin,
        f"SELECT DISTINCT trait, organ, model, modality, calibrated, {origin_columns}, 0 AS value_count "
        f"FROM {non_null_sums}",
    )
    null_count = snapshot.fetch_column(f"SELECT sum(_null_count)::BIGINT FROM {sums_table}")[0]
    notes = check_comparability(origins, "are summarized separately") if origins or not null_count else []
    flag_query = f"""
        SELECT sum(_count) || ' ' || flag FROM (
            SELECT unnest(string_split(_origin_flags, ',')) AS flag, _count
            FROM {non_null_sums} WHERE _origin_flags <> ''
        ) WHERE flag <> 'mask_supplied' GROUP BY flag ORDER BY flag
    """
    if flag_counts := snapshot.fetch_column(flag_query):
        notes.append(f"values with flags are included: {', '.join(flag_counts)}")
    if null_count:
        notes.append(f"{null_count:,} values could not be measured, and are left out; their rows give the reasons")
    return notes


def build_statistics_query(keys: list[str], sums_table: str) -> str:
    """Build the query for `n`, `mean` and `sd` of the plants' means in `sums_table`, grouped by the quoted `keys`."""
    key_list = ", ".join(keys)
    return f"""
        SELECT {key_list}, count(*) AS n, avg(_mean) AS mean, stddev_samp(_mean) AS sd FROM (
            SELECT {key_list}, sum(_total) / sum(_count) AS _mean FROM {sums_table} GROUP BY {key_list}, _plant_key
        ) GROUP BY ALL
    """


def compute_t_quantile(degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the 97.5% quantile of Student's t distribution for each element; NaN for zero degrees of freedom."""
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, 0.975)


def append_interval(groups: pa.Table, center_column: str, half_width: np.ndarray) -> pa.Table:
    """Append the columns `low` and `high`: `center_column` ± `half_width` (row,), or null where that is NaN."""
    for name, sign in (("low", -1), ("high", 1)):
        bounds = groups[center_column].to_numpy() + sign * half_width
        groups = groups.append_column(name, pa.array(bounds, pa.float64(), mask=np.isnan(half_width)))
    return groups
