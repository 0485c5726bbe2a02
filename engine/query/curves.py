"""Mean spectra and fluorescence curves of organs, as rows or as an xarray DataArray."""

from typing import TYPE_CHECKING

import numpy as np

from ...schemas.errors import SettingsError
from ..ledger.snapshot import Snapshot
from .filters import Filters, build_filter_condition
from .trait_values import QueryResult, ValueOrigin, check_comparability

if TYPE_CHECKING:
    import xarray as xr

_IDENTITY_COLUMNS = "capture_id, region, plant_id, experiment, season, genotype, treatment, days_after_treatment"
_MODALITY_BY_VIEW = {"spectra": "hyperspectral", "kinetics": "fluorescence"}


def _select_curves(snapshot: Snapshot, view_name: str, filters: Filters) -> tuple[str, list, list[str]]:
    """Return the SQL condition for `filters`, its parameters, and the notes on the selected curves."""
    if filters.get("trait") or filters.get("model"):
        raise SettingsError(f"{view_name} have no trait or model to filter by")
    condition, parameters = build_filter_condition(snapshot, filters)
    query = f"""
        SELECT DISTINCT '{view_name}' AS trait, organ, model, modality, instrument, view, zoom, calibrated, settings,
            stale, 0 AS value_count, protocol
        FROM _organ_curves WHERE modality = '{_MODALITY_BY_VIEW[view_name]}' AND {condition}
    """
    snapshot.register_table("_curve_origins", snapshot.fetch_table(query, parameters))
    notes = check_comparability(snapshot.fetch_records(ValueOrigin, "FROM _curve_origins"))
    if view_name == "kinetics" and len(snapshot.fetch_column("SELECT DISTINCT protocol FROM _curve_origins")) > 1:
        notes.append("these curves span several protocols, which cannot be compared")
    return condition, parameters, notes


def query_curve_rows(snapshot: Snapshot, view_name: str, filters: Filters) -> QueryResult:
    """Return the rows of the view "spectra" or "kinetics" that `filters` select. A curve's rows are contiguous."""
    condition, parameters, notes = _select_curves(snapshot, view_name, filters)
    return QueryResult(snapshot.stream_rows(f"FROM {view_name} WHERE {condition}", parameters), notes)


def query_curve_array(snapshot: Snapshot, view_name: str, filters: Filters) -> xr.DataArray:
    """Return the curves that `filters` select as a float32 array, with the notes in `attrs["notes"]`.

    Returns:
        For the `view_name` "spectra", shape (curve, wavelength) with wavelengths in nm; a curve is NaN at the
        wavelengths of other cameras. For "kinetics", shape (curve, frame) with the coordinate `time_s` in seconds.
    """
    import xarray as xr

    condition, parameters, notes = _select_curves(snapshot, view_name, filters)
    query = f"""
        SELECT {_IDENTITY_COLUMNS}, instrument, view, zoom, captured_at::TIMESTAMP AS captured_at, organ, flags,
            axis, "values"
        FROM _organ_curves WHERE modality = '{_MODALITY_BY_VIEW[view_name]}' AND {condition}
        ORDER BY experiment, plant_id, captured_at, capture_id, organ
    """
    table = snapshot.fetch_table(query, parameters)
    axes, curves = table["axis"].to_numpy(), table["values"].to_numpy()
    curve_positions = axes if view_name == "spectra" else [np.arange(len(curve)) for curve in curves]
    all_positions = np.unique(np.concatenate([*curve_positions])) if len(table) else np.empty(0)
    values, times = np.full((2, len(table), len(all_positions)), np.nan, np.float32)
    for row, (positions, axis, curve) in enumerate(zip(curve_positions, axes, curves, strict=True)):
        columns = np.searchsorted(all_positions, positions)
        values[row, columns], times[row, columns] = curve, np.nan if axis is None else axis
    curve_coordinates = {name: ("curve", table[name].to_numpy()) for name in table.column_names[:-2]}
    dimensions = ("curve", "wavelength" if view_name == "spectra" else "frame")
    axis_coordinates = (
        {"wavelength": all_positions.astype(float).round(3)}
        if view_name == "spectra"
        else {"frame": all_positions, "time_s": (("curve", "frame"), times)}
    )
    return xr.DataArray(
        values, curve_coordinates | axis_coordinates, dimensions, name=view_name, attrs={"notes": notes}
    )
