"""Checks of a night's captures against the sheet and earlier nights. Row keys are part of `status --json`."""

import pyarrow as pa

from ..ledger.snapshot import Snapshot


def find_unimaged_plants(snapshot: Snapshot, new_captures: pa.Table) -> list[dict]:
    """Find the plants without a capture in the 20 hours up to their experiment's latest capture.

    Args:
        snapshot: The project state to query.
        new_captures: A table with the column `capture_id`. Only the experiments of these captures are checked.
    """
    snapshot.register_table("_new_captures", new_captures)
    query = """
        WITH latest_captures AS (
            SELECT sheet_key AS key, max(captured_at) AS last_time,
                bool_or(capture_id IN (SELECT capture_id FROM _new_captures)) AS is_new
            FROM _regions GROUP BY sheet_key
        )
        SELECT experiment, plant_id, strftime(last_time, '%Y-%m-%d %H:%M') AS last_imaged
        FROM _sheet LEFT JOIN latest_captures USING (key)
        WINDOW experiment_window AS (PARTITION BY experiment)
        QUALIFY bool_or(is_new) OVER experiment_window
            AND coalesce(last_time < max(last_time) OVER experiment_window - INTERVAL 20 HOUR, is_new IS NOT true)
        ORDER BY experiment, plant_id
    """
    return snapshot.fetch_dicts(query)


def find_abrupt_changes(snapshot: Snapshot, new_captures: pa.Table) -> list[dict]:
    """Find the plants whose latest value differs from the previous night's by more than `night.jumps`.

    The threshold is a fraction of the larger value, multiplied by the square root of the days between the two.

    Args:
        snapshot: The project state to query.
        new_captures: A table with the column `capture_id`. Only the values of these captures are checked.
    """
    snapshot.register_table("_new_captures", new_captures)
    thresholds = snapshot.settings.night.jumps
    query = """
        WITH series AS (
            SELECT capture_id, experiment, plant_id, trait, captured_at, "value",
                hash(experiment, plant_id, trait, origin) AS series_id
            FROM _values WHERE list_contains($1::TEXT[], trait) AND organ = 'plant' AND captured_at NOTNULL
            AND ("value" NOTNULL OR trait = 'area_px')
            AND experiment IN (SELECT experiment FROM _captures SEMI JOIN _new_captures USING (capture_id))
        ), latest_values AS (
            FROM series QUALIFY captured_at = max(captured_at) OVER (PARTITION BY series_id)
        ), pairs AS (
            SELECT latest.*, coalesce(latest.value, 0) AS "after", coalesce(previous.value, 0) AS "before",
                epoch(latest.captured_at - previous.captured_at) / 86400 AS elapsed_days,
                previous.captured_at AS previous_time
            FROM (FROM latest_values SEMI JOIN _new_captures USING (capture_id)) latest
            ASOF JOIN series previous ON previous.series_id = latest.series_id
                AND previous.captured_at <= latest.captured_at - INTERVAL 12 HOUR
        )
        SELECT experiment, plant_id, trait, "before", "after", strftime(previous_time, '%Y-%m-%d') AS since, capture_id
        FROM pairs
        WHERE abs("after" - "before") > ($2::DOUBLE[])[list_position($1::TEXT[], trait)]
            * sqrt(greatest(elapsed_days, 1)) * greatest(abs("after"), abs("before"))
        ORDER BY experiment, plant_id, trait
    """
    return snapshot.fetch_dicts(query, [list(thresholds), list(thresholds.values())])
