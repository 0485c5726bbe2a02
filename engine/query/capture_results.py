"""Lookups of captures' stored results, for code that reads their arrays."""

from typing import NamedTuple

import pyarrow as pa

from ..ledger.snapshot import Snapshot
from .filters import CaptureFilters, build_filter_condition


class MaskResult(NamedTuple):
    """The current mask of a capture."""

    capture_id: str
    attempt_id: int
    is_stale: bool


def get_attempts_by_stage(snapshot: Snapshot, capture_id: str) -> dict[str, int]:
    """Return the attempt id of each current result of a capture, keyed by stage; empty for an unknown capture."""
    return dict(snapshot.fetch_rows("SELECT stage, attempt FROM _heads WHERE capture_id = ?", [capture_id]))


def list_masks(snapshot: Snapshot, selection: CaptureFilters) -> list[MaskResult]:
    """Return the current mask of each capture in `selection` that has one."""
    condition, parameters = build_filter_condition(snapshot, selection)
    query = f"""
        SELECT capture_id, attempt, stale FROM _heads
        WHERE stage = 'mask' AND capture_id IN (SELECT capture_id FROM _regions WHERE {condition})
    """
    return [MaskResult(*row) for row in snapshot.fetch_rows(query, parameters)]


def query_uncertain_masks(snapshot: Snapshot, selection: CaptureFilters, min_confidence: float) -> pa.Table:
    """Return a row for each capture in `selection` that has a region below `min_confidence` and no supplied mask.

    The row describes the least confident region. `attempt` identifies the mask, `subject` the plant or tray, and `day`
    the imaging round.
    """
    condition, parameters = build_filter_condition(snapshot, selection)
    query = f"""
        SELECT round(value, 3) AS confidence, capture_id, experiment, plant_id, region, captured_at, modality, flags,
            source, attempt, [experiment, coalesce(tray_id, plant_id)] AS subject, round AS day
        FROM (
            SELECT * EXCLUDE (attempt) FROM _values WHERE trait = 'mask_confidence' AND value < ? AND {condition}
            QUALIFY row_number() OVER (PARTITION BY capture_id ORDER BY value, region) = 1
        )
        JOIN (SELECT capture_id, attempt FROM _heads WHERE stage = 'mask') USING (capture_id)
        JOIN (SELECT capture_id, content, source FROM _latest_capture) USING (capture_id)
        ANTI JOIN (FROM _supplied_masks WHERE mask NOTNULL) USING (capture_id, content) ORDER BY capture_id
    """
    return snapshot.fetch_table(query, [min_confidence, *parameters])


def list_map_names(snapshot: Snapshot) -> list[str]:
    """Return the names of the per-pixel quantities, such as "ndvi": those with a trait `<name>_mean`."""
    return snapshot.fetch_column("SELECT trait[:-6] FROM trait_catalog WHERE ends_with(trait, '_mean')")


def list_captures_with_maps(snapshot: Snapshot, map_names: list[str], selection: CaptureFilters) -> list[str]:
    """Return the ids of the captures in `selection` that have a value for at least one of `map_names`."""
    condition, parameters = build_filter_condition(
        snapshot, {**selection, "trait": [f"{name}_mean" for name in map_names]}
    )
    return snapshot.fetch_column(
        f"SELECT DISTINCT capture_id FROM traits WHERE value NOTNULL AND {condition}", parameters
    )
