"""Queries for one plant's captures, values and spectra over time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..ledger.snapshot import Snapshot

_PLANT_CONDITION = "experiment = ? AND plant_id = ?"


@dataclass(frozen=True)
class PlantCapture:
    """A capture of a plant, with the plant's sheet row. `time` is formatted in the project's time zone."""

    capture_id: str
    experiment: str
    plant_id: str
    genotype: str | None
    treatment: str | None
    tray_id: str | None
    position: int | None
    extra_columns_json: str | None
    instrument: str
    view: str | None
    time: str | None
    status: str
    reason: str | None
    flags: str


@dataclass(frozen=True)
class PlantSpectrum:
    """A whole-plant mean spectrum. `label` is the capture's time, or else its id; `wavelengths` are in nm."""

    label: str
    wavelengths: list[float]
    values: list[float | None]
    protocol: str


def list_plant_captures(snapshot: Snapshot, experiment: str, plant_id: str) -> list[PlantCapture]:
    """Return the captures of a plant in chronological order; empty for an unknown plant."""
    query = f"""
        SELECT capture_id, r.experiment, r.plant_id, r.genotype, r.treatment, r.tray_id, r."position",
            r.extra AS extra_columns_json, r.instrument, r."view", strftime(r.captured_at, '%Y-%m-%d %H:%M') AS time,
            c.status, c.reason, c.flags
        FROM (FROM _regions WHERE {_PLANT_CONDITION}) r JOIN captures c USING (capture_id)
        ORDER BY r.captured_at, r.modality DESC
    """
    return [PlantCapture(**row) for row in snapshot.fetch_dicts(query, [experiment, plant_id])]


def list_extra_sheet_values(snapshot: Snapshot, capture: PlantCapture) -> list[tuple[str, str | None]]:
    """Return the name and value of each user-defined sheet column for the plant of `capture`."""
    return snapshot.fetch_rows(
        "SELECT key, value ->> '$' FROM json_each(?::JSON)", [capture.extra_columns_json or "{}"]
    )


def read_plant_values(snapshot: Snapshot, experiment: str, plant_id: str, traits: Sequence[str]) -> pa.Table:
    """Return a plant's non-null whole-plant values of `traits`, ordered by day.

    Returns:
        A table with the columns capture_id, trait, day, value, label, model, is_treated (whether `day` counts from a
        treatment start) and origin.
    """
    query = f"""
        SELECT capture_id, trait, day, value, label, model, treated_day NOTNULL AS is_treated, origin FROM _values
        WHERE {_PLANT_CONDITION} AND trait IN ({", ".join("?" * len(traits))}) AND organ = 'plant' AND value NOTNULL
        ORDER BY day
    """
    return snapshot.fetch_table(query, [experiment, plant_id, *traits])


def sample_plant_spectra(snapshot: Snapshot, experiment: str, plant_id: str, max_spectra: int) -> list[PlantSpectrum]:
    """Return up to `max_spectra` evenly spaced spectra with the instrument and calibration state of the latest one."""
    attempt_query = f"""
        SELECT attempt, (instrument, calibrated)::TEXT FROM _current
        WHERE {_PLANT_CONDITION} AND stage = 'features' AND modality = 'hyperspectral' AND only_organ IS NULL
        ORDER BY captured_at
    """
    if not (rows := snapshot.fetch_rows(attempt_query, [experiment, plant_id])):
        return []
    attempt_ids = [attempt_id for attempt_id, origin in rows if origin == rows[-1][1]]
    sampled_ids = (attempt_ids[round(index)] for index in np.linspace(0, len(attempt_ids) - 1, max_spectra))
    spectrum_query = f"""
        SELECT coalesce(strftime(captured_at, '%Y-%m-%d %H:%M'), _current.capture_id), axis, "values", protocol
        FROM _curves JOIN _current USING (attempt, region)
        WHERE {_PLANT_CONDITION} AND organ = 'plant' AND attempt IN ({", ".join(map(str, sampled_ids))})
        ORDER BY captured_at
    """
    return [PlantSpectrum(*row) for row in snapshot.fetch_rows(spectrum_query, [experiment, plant_id])]
