"""The measured regions that models are trained on and applied to."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from ...schemas.errors import ModelError
from ..ledger.snapshot import Snapshot
from .filters import build_filter_condition, build_sheet_expression

# A color image has no spectrum or kinetics, so it must neither start nor split a classifier's observation.
_HAS_CURVES = "modality <> 'rgb'"
_REGION_QUERY = (
    f"SELECT *, attempt AS attempt_id, epoch(captured_at) AS epoch_seconds FROM _features WHERE {_HAS_CURVES} AND"
)


@dataclass(frozen=True, slots=True)
class MeasuredRegion:
    """One plant in a capture that has features. The fields are SQL columns."""

    capture_id: str
    region: int
    experiment: str
    plant_id: str
    tray_id: str | None
    epoch_seconds: float | None
    round: int
    modality: str
    instrument: str
    view: str | None
    zoom: str | None
    organ: str | None  # Set if the capture contains only this organ.
    attempt_id: int
    recipe: str
    size: int | None  # 0 if no plant was found.

    @property
    def key(self) -> str:
        """`<capture_id>/<region>`, the key of sheet labels."""
        return f"{self.capture_id}/{self.region}"

    @property
    def imaging_setup(self) -> tuple[str, ...]:
        """The modality, view, instrument, zoom and organ."""
        return self.modality, self.view or "", self.instrument, self.zoom or "", self.organ or ""


class CameraBands(NamedTuple):
    instrument: str
    wavelengths: list[float]  # In nm, ascending.


class TrainingCapture(NamedTuple):
    capture_id: str
    treatment: str | None


def list_filtered_regions(snapshot: Snapshot, filters: Mapping[str, Any]) -> list[MeasuredRegion]:
    """Return the measured regions that `filters` select."""
    condition, parameters = build_filter_condition(snapshot, filters)
    return snapshot.fetch_records(MeasuredRegion, f"{_REGION_QUERY} {condition}", parameters)


def list_experiment_regions(snapshot: Snapshot, experiments: Collection[str]) -> list[MeasuredRegion]:
    """Return the measured regions of `experiments`, which need not exist any longer."""
    return snapshot.fetch_records(MeasuredRegion, f"{_REGION_QUERY} list_contains(?, experiment)", [list(experiments)])


def list_camera_bands(snapshot: Snapshot, attempt_ids: list[int], min_valid_fraction: float) -> list[CameraBands]:
    """Return the valid bands of each distinct wavelength axis, the most frequent axis first.

    Args:
        snapshot: The project state to query.
        attempt_ids: The attempt ids of the captures' features.
        min_valid_fraction: A band is valid if it is finite in at least this fraction of the plants' mean spectra.
    """
    query = """
        WITH plant_spectra AS (
            SELECT axis, "values", instrument, hash(axis) AS camera FROM _curves JOIN _features USING (attempt, region)
            WHERE _curves.organ = 'plant' AND attempt IN (SELECT unnest($1::BIGINT[]))
        ), bands AS (
            SELECT camera, wavelength, avg(isfinite(value)::INT) AS valid_fraction
            FROM (SELECT camera, unnest(axis) AS wavelength, unnest("values") AS value FROM plant_spectra) GROUP BY ALL
        ), cameras AS (
            SELECT camera, min(instrument) AS instrument, count(*) AS spectrum_count FROM plant_spectra GROUP BY camera
        )
        SELECT instrument, list(wavelength ORDER BY wavelength) FROM bands JOIN cameras USING (camera)
        WHERE valid_fraction >= $2 GROUP BY camera, instrument, spectrum_count ORDER BY spectrum_count DESC, camera
    """
    return [CameraBands(*row) for row in snapshot.fetch_rows(query, [attempt_ids, min_valid_fraction])]


def read_hyperspectral_regions(snapshot: Snapshot, filters: Mapping[str, Any]) -> pa.Table:
    """Return a row for each non-empty hyperspectral region that `filters` select, ordered by content digest."""
    condition, parameters = build_filter_condition(snapshot, filters)
    query = f"""
        SELECT capture_id, region, attempt, content, size, experiment, genotype, treatment, plant_id, day, round, stale,
            concat_ws('/', instrument, "view", zoom, organ) AS camera,
            coalesce(strftime(captured_at, '%Y-%m-%d %H:%M'), 'time unknown') AS "position",
            NOT list_contains(string_split(flags, ','), 'uncalibrated') AS calibrated
        FROM _features WHERE modality = 'hyperspectral' AND size > 0 AND {condition}
        ORDER BY content, capture_id, region
    """
    return snapshot.fetch_table(query, parameters)


def list_training_captures(
    snapshot: Snapshot, filters: Mapping[str, Any], *, modality: str | None = None, label: str | None = None
) -> list[TrainingCapture]:
    """Return an entry for each measured region that `filters` select, for a dry run of training.

    Args:
        snapshot: The project state to query.
        filters: The filters that select captures.
        modality: If set, only captures of this modality are included.
        label: If set, only regions with a value in this sheet column are included.

    Raises:
        ModelError: There is no such region.
    """
    condition, parameters = build_filter_condition(snapshot, filters)
    if modality:
        condition, parameters = f"{condition} AND modality = ?", [*parameters, str(modality)]
    if label:
        condition += f" AND {_HAS_CURVES} AND {build_sheet_expression(snapshot, label)} NOTNULL"
    if not (rows := snapshot.fetch_rows(f"SELECT capture_id, treatment FROM _features WHERE {condition}", parameters)):
        raise ModelError("the selection contains no capture to train on")
    return [TrainingCapture(*row) for row in rows]
