"""Differences between treated groups and their matched controls.

In the SQL, the alias `t` is a treated row and `c` a control row.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from ...schemas.errors import SettingsError, StorageError
from ...schemas.treatments import find_control_treatments
from ..common.formatting import format_count
from ..ledger.snapshot import Snapshot
from ..readers.tabular.table import normalize_column_name
from ..storage import registry
from .filters import Filters, build_filter_condition, to_string_list
from .summaries import (
    DEFAULT_GROUP_BY,
    MANDATORY_GROUP_COLUMNS,
    append_interval,
    build_statistics_query,
    collect_summary_notes,
    compute_t_quantile,
    create_summary_result,
    get_sheet_group_name,
    register_plant_sums,
    resolve_group_columns,
)
from .trait_values import QueryResult, quote_identifiers

# These filters apply to treated plants only, since they would exclude the controls.
_TREATED_ONLY_FILTERS = ("treatment", "where", "plant")
_WELCH_COLUMNS = ("_treated_variance", "_control_variance", "_effective_count")


def compare_with_controls(
    snapshot: Snapshot, filters: Filters, group_by: Sequence[str] = DEFAULT_GROUP_BY, control: str | None = None
) -> QueryResult:
    """Subtract from each treated group the controls of the same experiment, genotype, rounds and cameras.

    Among those controls, the ones that match the group in the largest number of other grouped or filtered columns
    are used. Each round and camera has the same weight among the controls as in the treated group.

    Args:
        snapshot: The project state to query.
        filters: The captures and traits to select.
        group_by: The columns to group by, besides experiment, genotype, treatment and day.
        control: The control treatment; by default `drought.control`, or else one with a conventional name.

    Returns:
        One row per group and control treatment, with the `difference` of the means and Welch's 95% confidence
        interval from `low` to `high`, in the trait's unit.
    """
    controls = _resolve_controls(snapshot, control or snapshot.settings.drought.control)
    day_columns = [] if "date" in map(normalize_column_name, group_by) else ["days_after_treatment"]
    filter_columns = (get_sheet_group_name(snapshot, column) for column in filters.get("where") or ())
    columns = resolve_group_columns(
        snapshot, ["experiment", *group_by, "genotype", *day_columns, *filter_columns, "treatment"]
    )
    if "stress_class" in to_string_list(filters.get("trait")):
        raise SettingsError("stress_class is a class, with no difference from controls; a summary counts classes")
    condition, parameters = build_filter_condition(snapshot, include_controls(filters), whole_rounds=True)
    treated_condition = build_filter_condition(snapshot, {name: filters.get(name) for name in _TREATED_ONLY_FILTERS})
    register_plant_sums(snapshot, columns, (f"{condition} AND label IS NULL", parameters), treated_condition)

    key_names = [*MANDATORY_GROUP_COLUMNS, *columns]
    keys = quote_identifiers(key_names)
    key_list, treated_key_list = ", ".join(keys), ", ".join(f"t.{key}" for key in keys)
    match_columns = (name for name in columns if name not in ("treatment", "days_after_treatment", "date"))
    match_count = " + ".join(f"({_build_join_condition([name])})::INT" for name in match_columns)
    stratum_condition = _build_join_condition([*key_names, "_stratum"])
    treated_sums = "(FROM _all_sums WHERE _is_selected AND NOT list_contains($1, treatment))"
    control_query = f"""
        SELECT {treated_key_list}, c.treatment AS control, c._plant_key, c._stratum, c._total, c._count,
            {match_count} AS _match_count
        FROM (SELECT DISTINCT {key_list}, _stratum FROM {treated_sums} WHERE _count > 0) t
        JOIN _sums c ON {_build_join_condition([*MANDATORY_GROUP_COLUMNS, "experiment", "genotype"])}
            AND t._stratum = c._stratum
        WHERE list_contains($1, c.treatment)
        QUALIFY _match_count = max(_match_count) OVER (PARTITION BY {treated_key_list})
    """
    snapshot.register_table("_control_sums", snapshot.fetch_table(control_query, [controls]))
    treated_query = f"""
        SELECT *, EXISTS (FROM _control_sums c WHERE {stratum_condition}) AS _has_control FROM {treated_sums} t
    """
    snapshot.register_table("_treated_sums", snapshot.fetch_table(treated_query, [controls]))
    differences = snapshot.fetch_table(f"""
        WITH matched_sums AS (FROM _treated_sums WHERE _has_control AND _count > 0), weights AS (
            SELECT {key_list}, _stratum, sum(_fraction) AS _weight FROM (
                SELECT *, _count / sum(_count) OVER (PARTITION BY {key_list}, _plant_key) AS _fraction
                FROM matched_sums
            ) GROUP BY ALL
        ), control_values AS (
            SELECT {treated_key_list}, control, _plant_key, t._stratum, _weight, sum(c._total) / sum(c._count) AS _value
            FROM weights t JOIN _control_sums c ON {stratum_condition} GROUP BY ALL
        )
        SELECT t.* EXCLUDE (sd), control, c.n AS n_control, c.mean AS mean_control, t.mean - c.mean AS difference,
            t.sd ** 2 / t.n AS _treated_variance, _control_variance, _effective_count
        FROM ({build_statistics_query(keys, "matched_sums")}) t
        JOIN ({_build_control_statistics_query(f"{key_list}, control")}) c ON {_build_join_condition(key_names)}
        ORDER BY ALL
    """)

    treated_variance, control_variance, effective_count = (differences[name].to_numpy() for name in _WELCH_COLUMNS)
    with np.errstate(all="ignore"):
        degrees_of_freedom = (treated_variance + control_variance) ** 2 / (
            treated_variance**2 / (differences["n"].to_numpy() - 1) + control_variance**2 / (effective_count - 1)
        )
    half_width = compute_t_quantile(degrees_of_freedom) * np.sqrt(treated_variance + control_variance)
    groups = append_interval(differences.drop_columns(list(_WELCH_COLUMNS)), "difference", half_width)
    return create_summary_result(groups, columns, _collect_notes(snapshot, controls))


def _resolve_controls(snapshot: Snapshot, control: str | None) -> list[str]:
    if not (treatments := _list_treatments(snapshot)):
        raise SettingsError("no imaged plant has a treatment: add the column `treatment` to the sheet")
    if not (
        controls := find_control_treatments(treatments, control) if control else _infer_controls(snapshot, treatments)
    ):
        hint = "name it with --control, or as drought.control in the settings"
        raise SettingsError(f"no treatment is called control; {hint}: {', '.join(treatments)}")
    return controls


def _build_join_condition(columns: Iterable[str]) -> str:
    return " AND ".join(f"t.{column} IS NOT DISTINCT FROM c.{column}" for column in quote_identifiers(columns))


def _build_control_statistics_query(key_list: str) -> str:
    """Build the query for the controls' weighted mean and its variance, using Kish's effective sample size."""
    return f"""
        WITH plant_means AS (
            SELECT {key_list}, sum(_fraction) AS _weight, weighted_avg(_value, _fraction) AS _mean FROM (
                SELECT *, _weight / count(*) OVER (PARTITION BY {key_list}, _stratum) AS _fraction FROM control_values
            ) GROUP BY {key_list}, _plant_key
        ), group_means AS (
            SELECT *, sum(_weight * _mean) OVER group_window / sum(_weight) OVER group_window AS _group_mean
            FROM plant_means WINDOW group_window AS (PARTITION BY {key_list})
        )
        SELECT {key_list}, count(*) AS n, any_value(_group_mean) AS mean,
            sum(_weight) ** 2 / sum(_weight ** 2) AS _effective_count,
            if(count(*) > 1, weighted_avg((_mean - _group_mean) ** 2, _weight) / (_effective_count - 1), NULL)
                AS _control_variance
        FROM group_means GROUP BY {key_list}
    """


def _collect_notes(snapshot: Snapshot, controls: list[str]) -> list[str]:
    ((treated_count, unmatched_count),) = snapshot.fetch_rows(
        "SELECT count(*), sum(_count) FILTER (NOT _has_control) FROM _treated_sums"
    )
    if not treated_count and snapshot.fetch_rows("FROM _all_sums LIMIT 1"):
        return ["no treated plant is among these values"]
    query = f"""
        WITH treated_sums AS (SELECT * EXCLUDE (_has_control) FROM _treated_sums WHERE _has_control OR _count = 0)
        FROM treated_sums UNION ALL FROM _all_sums c
        SEMI JOIN treated_sums t ON {_build_join_condition(["trait", "organ", "experiment", "genotype", "_stratum"])}
        WHERE list_contains($1, treatment)
    """
    snapshot.register_table("_compared_sums", compared_sums := snapshot.fetch_table(query, [controls]))
    notes = collect_summary_notes(snapshot, "_compared_sums") if len(compared_sums) or not unmatched_count else []
    if unmatched_count:
        notes.append(
            "left out, since no control of the genotype has the same imaging setup: "
            f"{format_count(unmatched_count, 'treated value')}"
        )
    return notes


def include_controls(filters: Filters) -> Filters:
    """Return a copy of `filters` that also selects the controls of the selected plants."""
    return cast(Filters, {**filters, **dict.fromkeys(_TREATED_ONLY_FILTERS)})


def list_control_treatments(snapshot: Snapshot) -> list[str]:
    """Return `drought.control` if set, else treatments with a conventional name, else the drought models' controls."""
    treatments = _list_treatments(snapshot)
    if control := snapshot.settings.drought.control:
        return [control] if control in treatments else []
    return _infer_controls(snapshot, treatments)


def _infer_controls(snapshot: Snapshot, treatments: list[str]) -> list[str]:
    models = (model for model in snapshot.list_active_models() if model.kind == "drought")
    with suppress(StorageError):  # `verify` reports a corrupt model.
        cards = (registry.read_card(snapshot.store, model.attempt_id) for model in models)
        return find_control_treatments(treatments, None) or sorted(
            {card["settings"]["control"] for card in cards} & set(treatments)
        )
    return []


def _list_treatments(snapshot: Snapshot) -> list[str]:
    return snapshot.fetch_column("SELECT DISTINCT treatment FROM _regions WHERE treatment NOTNULL ORDER BY 1")
