"""The public facade: a directory with `phenomill.toml`, and access to its stored results."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

import pyarrow as pa

from ..schemas.errors import ComparabilityWarning, PhenomillError, SettingsError
from ..schemas.section import SETTINGS_FILE_NAME
from .config import ProjectConfig
from .export.query_results import export_query
from .ledger.snapshot import Snapshot
from .query.curves import query_curve_array
from .query.filters import CaptureFilters, Filters, normalize_filters
from .query.summaries import DEFAULT_GROUP_BY
from .query.trait_query import Shape, TraitQuery
from .query.trait_values import QueryResult
from .query.user_sql import execute_select

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Project(ProjectConfig):
    """Settings are read when the project is opened; every method call reads the latest data.

    Each of a method's `filters` takes one value or several. A result that mixes cameras, calibration states, settings
    or models issues a `ComparabilityWarning`.
    """

    @classmethod
    def create(cls, folder: str | Path = ".", settings: str | None = None) -> Self:
        """Create a project in the directory `folder` from the TOML text `settings`, by default a commented template."""
        path = Path(folder) / SETTINGS_FILE_NAME
        if path.exists():
            raise SettingsError(f"{path} already exists and was not changed")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(settings or Path(__file__).with_name("template.toml").read_text("utf-8"), "utf-8")
        try:
            return cls.open(folder)
        except PhenomillError:
            path.unlink()
            raise

    def snapshot(self) -> Snapshot:
        """Return the current state, isolated from later commits, for several queries that must be consistent."""
        return Snapshot(self)

    def traits(self, *, wide: bool = False, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return the current trait values: one per row, or if `wide` is true, one column per trait."""
        return _to_data_frame(TraitQuery("wide" if wide else "long", filters).execute(self.snapshot()))

    def summary(self, by: Sequence[str] = DEFAULT_GROUP_BY, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Group by the columns `by`, and return the plant count and the mean of plant means with its 95% interval."""
        return _to_data_frame(TraitQuery("summary", filters, _to_column_list(by)).execute(self.snapshot()))

    def against_control(
        self, by: Sequence[str] = DEFAULT_GROUP_BY, control: str | None = None, **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """Return each treated group minus the controls of the same experiment, genotype and day, with a 95% interval.

        Args:
            by: Additional columns to group by.
            control: The control treatment; by default `drought.control`, or else one with a conventional name.
            **filters: The captures and traits to select.
        """
        query = TraitQuery("against_control", filters, _to_column_list(by), control)
        return _to_data_frame(query.execute(self.snapshot()))

    def arrow(
        self,
        shape: Shape = "long",
        by: Sequence[str] = DEFAULT_GROUP_BY,
        control: str | None = None,
        **filters: Unpack[Filters],
    ) -> pa.RecordBatchReader:
        """Stream a result as Arrow batches, for results that are larger than memory.

        Args:
            shape: "long", "wide", "summary", "against_control", "rounds", "spectra" or "kinetics".
            by: The grouping columns of "summary" and "against_control".
            control: The control treatment of "against_control".
            **filters: The captures and traits to select.
        """
        result = TraitQuery(shape, filters, _to_column_list(by), control).execute(self.snapshot())
        _issue_warnings(result.notes)
        return result.rows

    def spectra(self, **filters: Unpack[Filters]) -> xr.DataArray:
        """Return the organs' mean spectra with shape (curve, wavelength); wavelengths are in nm."""
        array = query_curve_array(self.snapshot(), "spectra", normalize_filters(filters))
        _issue_warnings(array.attrs["notes"])
        return array

    def kinetics(self, **filters: Unpack[Filters]) -> xr.DataArray:
        """Return the organs' mean fluorescence with shape (curve, frame); the coordinate `time_s` is in seconds."""
        array = query_curve_array(self.snapshot(), "kinetics", normalize_filters(filters))
        _issue_warnings(array.attrs["notes"])
        return array

    def export(
        self,
        path: str | Path,
        shape: Shape = "long",
        by: Sequence[str] = DEFAULT_GROUP_BY,
        provenance: bool = False,
        control: str | None = None,
        **filters: Unpack[Filters],
    ) -> None:
        """Write a result to a file.

        Args:
            path: A .csv, .parquet, .xlsx or .json file.
            shape: The layout of the result, as for `arrow`.
            by: The grouping columns of "summary" and "against_control".
            provenance: Whether to also write `<path>.provenance.json`.
            control: The control treatment of "against_control".
            **filters: The captures and traits to select.
        """
        query = TraitQuery(shape, filters, _to_column_list(by), control)
        _issue_warnings(export_query(self.snapshot(), query, Path(path), provenance))

    def export_masks(
        self,
        directory: str | Path,
        uncertain: bool = False,
        limit: int | None = None,
        **filters: Unpack[CaptureFilters],
    ) -> list[Path]:
        """Write masks to `directory` as `<capture_id>.png`, and return their paths.

        With `uncertain`, write the `limit` (by default 20) that are most worth correcting, with images to paint on.
        """
        from .export.image_files import export_masks

        paths = []
        for result in export_masks(self.snapshot(), Path(directory), normalize_filters(filters), uncertain, limit):
            if not isinstance(result, Path):
                raise result
            paths.append(result)
        return paths

    def sql(self, query: str, seconds: float | None = None, memory_gb: float | None = None) -> pd.DataFrame:
        """Return the result of one SELECT over the views. `seconds` and `memory_gb` override the `[query]` limits."""
        reader = execute_select(self, query, seconds, memory_gb)
        return pa.Table.from_batches(list(reader), reader.schema).to_pandas()

    def capture(self, capture_id: str) -> xr.Dataset:
        """Return a capture's counts, references, reflectance and mask as a lazily read dataset."""
        from .pipeline.dataset import open_capture_dataset

        return open_capture_dataset(self.snapshot(), capture_id)

    def maps(self, capture_id: str) -> xr.Dataset:
        """Return a measured capture's indices or fluorescence parameters as (y, x) arrays, NaN outside the plant."""
        import xarray as xr

        from .pipeline.maps import compute_trait_maps

        images = compute_trait_maps(self.snapshot(), capture_id)
        return xr.Dataset({name: (("y", "x"), image) for name, image in images.items()})


def _to_column_list(columns: Sequence[str]) -> Sequence[str]:
    return [columns] if isinstance(columns, str) else columns


def _issue_warnings(notes: list[str], stack_level: int = 3) -> None:
    for note in notes:
        warnings.warn(note, ComparabilityWarning, stacklevel=stack_level)


def _to_data_frame(result: QueryResult) -> pd.DataFrame:
    data_frame = result.rows.read_all().to_pandas()
    data_frame.attrs["notes"] = result.notes
    _issue_warnings(result.notes, stack_level=4)
    return data_frame
