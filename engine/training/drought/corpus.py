"""The training data of a drought model: a selection of the archive, or a table of spectra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....schemas.errors import InputError, ModelError, SettingsError
from ....schemas.training import DroughtSettings
from ...common.formatting import format_count
from ...execution.dask_rows import DaskRows
from ...execution.worker_pool import WorkerPool
from ...models.drought.block_operations import build_rows
from ...models.drought.rows import VALUE_COLUMNS, MemoryRows, Rows
from ...models.spectra import Superpixels, subsample_wavelengths
from ...pipeline.context import RunContext
from ...query.training_data import read_hyperspectral_regions
from ...readers.tabular.dates import read_times
from ...readers.tabular.join import extract_spectra, read_joined_tables
from ..wavelengths import MIN_VALID_FRACTION, find_shared_wavelengths
from .blocks import read_rows

BLOCK_BYTES = 12 << 20
TABLE_COLUMNS = ("plant_id", "experiment", "genotype", "treatment", "days_after_treatment", "date")
NO_GENOTYPE = "all plants"


@dataclass(frozen=True)
class Corpus:
    """Training rows. `groups` has the metadata of each imaged plant or table line, and its row count as `size`."""

    rows: Rows
    groups: pd.DataFrame
    wavelengths: np.ndarray
    is_calibrated: bool
    description: str
    scope: list[str]
    notes: list[str] = field(default_factory=list)


def load_archive_corpus(context: RunContext, selection: Mapping[str, Any], settings: DroughtSettings) -> Corpus:
    """Return the superpixels of the hyperspectral captures in `selection`, as blocks that the workers read lazily."""
    snapshot, store = context.ledger.get_snapshot(), context.config.store
    groups: Any = read_hyperspectral_regions(snapshot, selection).to_pandas()
    if groups.empty:
        raise ModelError(
            "the selection contains no hyperspectral capture of a plant: widen it, or `phenomill run` first"
        )
    is_calibrated = bool(groups["calibrated"].mean() >= 0.5)
    notes = []
    if excluded_count := (groups["calibrated"] != is_calibrated).sum():
        noun = "uncalibrated capture" if is_calibrated else "calibrated capture"
        notes.append(f"excluded {format_count(excluded_count, noun)}")
    groups = groups[groups["calibrated"] == is_calibrated].reset_index(drop=True)
    if stale_count := groups["stale"].sum():
        notes.append(
            f"the features of {format_count(stale_count, 'capture')} are stale: `phenomill backfill` recomputes them"
        )
    wavelengths = subsample_wavelengths(find_shared_wavelengths(snapshot, groups["attempt"].tolist()))

    column_count, blocks = VALUE_COLUMNS.start + len(wavelengths), []
    for _, block in groups.groupby(groups["size"].cumsum() * column_count * 4 // BLOCK_BYTES):
        regions = list(zip(block.index, block["attempt"], block["region"], block["content"], strict=True))
        blocks.append((partial(read_rows, store, regions, wavelengths, settings), int(block["size"].sum())))
    context.executor.request_workers(len(blocks))
    assert isinstance(context.executor, WorkerPool)
    rows = DaskRows.from_blocks(context.executor, store, context.ledger.run_id, blocks, column_count)
    scope = sorted(set(groups["experiment"]))
    description = f"{format_count(len(groups), 'capture')} of {', '.join(scope)}"
    return Corpus(rows, _normalize_groups(groups), wavelengths, is_calibrated, description, scope, notes)


def read_table_corpus(
    paths: Sequence[Path], key: str | None, columns: Mapping[str, str], settings: DroughtSettings
) -> Corpus:
    """Return the spectra of a table, one group for each line.

    Args:
        paths: The table of spectra, followed by tables with further columns.
        key: The column on which the tables are joined.
        columns: Maps names in `TABLE_COLUMNS` to the tables' column names, where they differ.
        settings: The training settings.
    """
    if unknown_names := set(columns) - set(TABLE_COLUMNS):
        raise SettingsError(f"--column must name one of {', '.join(TABLE_COLUMNS)}, got {min(unknown_names)!r}")
    joined_tables = read_joined_tables(paths, key)
    tables = joined_tables.tables
    wavelengths, spectra = extract_spectra(tables[0])
    is_valid_band = np.isfinite(spectra).mean(axis=0) >= MIN_VALID_FRACTION
    if is_valid_band.sum() < 3:
        raise InputError(
            f"{paths[0]}: fewer than 3 wavelengths have values in at least {MIN_VALID_FRACTION:.0%} of the rows"
        )
    superpixels = Superpixels.from_spectra(spectra[:, is_valid_band], wavelengths[is_valid_band])
    wavelengths = subsample_wavelengths(wavelengths[is_valid_band])
    line_labels = [f"line {line_number}" for line_number in tables[0].line_numbers]
    metadata = {
        name: joined_tables.get_texts(columns.get(name, name)) if name in columns or name in joined_tables else None
        for name in TABLE_COLUMNS
    }
    groups: Any = pd.DataFrame(metadata | {"position": line_labels, "size": 1, "capture_id": None, "region": None})
    groups = groups.fillna({"plant_id": groups["position"], "experiment": paths[0].stem})
    day_column = columns.get("days_after_treatment", "days_after_treatment")
    if metadata["date"] and day_column not in joined_tables:  # `day` counts from each experiment's first date.
        date_column = columns.get("date", "date")
        times = read_times(next((table for table in tables if date_column in table), tables[0]), date_column)
        groups["day"] = [time.toordinal() if time else np.nan for time in times]
        groups["round"] = groups["day"] = groups["day"] - groups.groupby("experiment")["day"].transform("min")
    else:
        groups["day"] = next((table.parse_numbers(day_column) for table in tables if day_column in table), 0)
        groups["round"] = _number_rounds(groups) if metadata["date"] else groups["day"]
    rows = build_rows(superpixels, np.arange(len(joined_tables)), wavelengths, [settings.seed], settings)
    notes = [] if metadata["plant_id"] else ["there is no plant_id column, so each line counts as a separate plant"]
    description = f"{len(joined_tables):,} spectra of {paths[0].name}"
    return Corpus(MemoryRows(rows), _normalize_groups(groups), wavelengths, True, description, [], notes)


def _number_rounds(groups: Any) -> Any:
    """Number a table's dates, which may be any text, in the order of their days after treatment."""
    return groups["date"].map(groups.groupby("date")["day"].max().rank(method="first"))


def _normalize_groups(groups: Any) -> pd.DataFrame:
    """Number the plants by experiment and id, and fill the columns `genotype` and `day` if they are entirely null."""
    genotype = groups["genotype"] if groups["genotype"].notna().any() else NO_GENOTYPE
    day = groups["day"] if groups["day"].notna().any() else 0
    return groups.assign(plant=groups.groupby(["experiment", "plant_id"]).ngroup(), genotype=genotype, day=day)
