"""One row for each plant and imaging round, with the column names that statgenHTP's `createTimePoints` takes."""

from ..common.formatting import format_count, format_truncated_list
from ..ledger.snapshot import Snapshot
from .filters import Filters, build_filter_condition
from .trait_values import FLAGS_AGGREGATE, QueryResult, build_pivot_columns, check_comparability, list_value_origins

# Selects the pots without a sheet row whose tray is in the sheet, or whose selected values all have the flag no_plant.
_EMPTY_POTS_QUERY = """
    SELECT experiment, plant_id FROM (FROM _values WHERE {condition}) JOIN (
        SELECT experiment, plant_id, bool_or(is_tray AND "position" NOTNULL) AS in_listed_tray
        FROM _regions GROUP BY ALL HAVING count(sheet_key) = 0
    ) USING (experiment, plant_id)
    GROUP BY ALL HAVING bool_and(in_listed_tray OR list_contains(string_split(flags, ','), 'no_plant')) ORDER BY ALL
"""


def query_rounds(snapshot: Snapshot, filters: Filters) -> QueryResult:
    """Pivot traits by imaging round, which is one day or night. Empty pots that the sheet omits are excluded.

    Args:
        snapshot: The project's current state.
        filters: The captures and traits to select.

    Returns:
        The rows and their notes. All plants of a round share the `timePoint` at which it began.
    """
    condition, parameters = build_filter_condition(
        snapshot, filters | {"organ": filters.get("organ") or "plant"}, whole_rounds=True
    )
    if empty_pots := snapshot.fetch_rows(_EMPTY_POTS_QUERY.format(condition=condition), parameters):
        condition += " AND [experiment, plant_id] NOT IN (SELECT unnest(?::TEXT[][]))"
        parameters = [*parameters, [list(pot) for pot in empty_pots]]
    origins = list_value_origins(snapshot, condition, parameters)
    columns = build_pivot_columns(
        origins, ["organ", "model", "modality", "instrument", "view", "zoom", "calibrated"], "avg(value)"
    )
    check_query = f"""
        SELECT count(DISTINCT experiment) > 1, count(DISTINCT capture_id) FILTER (captured_at IS NULL),
            count(DISTINCT (capture_id, region)) FILTER (captured_at NOTNULL) - count(
                DISTINCT (experiment, plant_id, round, modality, instrument, "view", zoom, calibrated)
            ) FILTER (captured_at NOTNULL),
            list_sort(list(DISTINCT plant_id) FILTER (genotype IS NULL AND captured_at NOTNULL))
        FROM _values WHERE {condition}
    """
    ((has_multiple_experiments, undated_count, repeat_count, ids_without_genotype),) = snapshot.fetch_rows(
        check_query, parameters
    )
    plot_id_expression = "experiment || '/' || plant_id" if has_multiple_experiments else "plant_id"
    query = f"""
        SELECT {plot_id_expression} AS plotId, genotype,
            strftime(round_start, '%Y-%m-%d %H:%M:%S') AS timePoint,
            replicate AS repId, "row" AS rowNum, "column" AS colNum,
            experiment, season, treatment{columns}, {FLAGS_AGGREGATE} AS flags
        FROM (FROM _values WHERE {condition} AND captured_at NOTNULL)
        JOIN (SELECT experiment, round, min(captured_at) AS round_start FROM _current GROUP BY ALL)
        USING (experiment, round)
        GROUP BY ALL ORDER BY experiment, timePoint, plotId
    """
    notes = check_comparability(origins)
    if pot_ids := [plant_id for _, plant_id in empty_pots]:
        notes.append(
            f"left out {format_count(len(pot_ids), 'pot')} without a plant in the sheet: "
            f"{format_truncated_list(pot_ids)}"
        )
    if ids_without_genotype:
        notes.append(
            f"the sheet gives no genotype, which statgenHTP requires, for {format_truncated_list(ids_without_genotype)}"
        )
    if undated_count:
        notes.append(f"{undated_count} captures are left out, since their time is unknown")
    if repeat_count:
        notes.append(f"{repeat_count} captures repeat another of the same plant and day, and are averaged with it")
    return QueryResult(snapshot.stream_rows(query, parameters), notes)
