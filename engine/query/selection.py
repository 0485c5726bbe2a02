"""Resolve capture filters to capture ids."""

from ..ledger.snapshot import Snapshot
from .filters import CaptureFilters, build_filter_condition, validate_names


def select_capture_ids(snapshot: Snapshot, filters: CaptureFilters) -> list[str] | None:
    """Return the ids of the captures that `filters` select, or None for all captures if there is no filter."""
    validate_names("filter of captures", filters, CaptureFilters.__annotations__)
    where, parameters = build_filter_condition(snapshot, filters)
    return (
        snapshot.fetch_column(f"SELECT DISTINCT capture_id FROM _regions WHERE {where}", parameters)
        if filters
        else None
    )
