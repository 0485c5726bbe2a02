"""Read a classifier's inputs from tables, for training and for prediction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ....schemas.cards import SourceCard
from ....schemas.errors import InputError, ModelError, SettingsError
from ...common.formatting import format_count
from ...models.spectra import resample_spectra
from ...readers.tabular.join import JoinedTables, extract_spectra, read_joined_tables
from ...readers.tabular.table import Table
from ...readers.wavelength_units import is_nanometer_range
from .samples import Samples

_KINETICS_KEYWORDS = ("kinetic", "curve", "fluor", "fkc")


def join_tables(paths: Mapping[str, Path], key: str | None) -> tuple[JoinedTables, dict[str, Table]]:
    """Return the join of `paths` on `key`, and the table of each source. Several sources may share one file."""
    unique_paths = list(dict.fromkeys(paths.values()))
    joined_tables = read_joined_tables(unique_paths, key)
    return joined_tables, {name: joined_tables.tables[unique_paths.index(path)] for name, path in paths.items()}


def read_table_samples(
    paths: Mapping[str, Path], label: str, group: str | None, key: str | None, features: Mapping[str, str]
) -> Samples:
    """Return the rows that have a label, a group and more than half of each source's features.

    Args:
        paths: The table file of each source.
        label: The column with the classes.
        group: The column whose groups are never split between training and test; by default each row is a group.
        key: The column on which the tables are joined.
        features: By source, its columns as `a,b,c`, where `a:c` is the range from a to c.
    """
    if unknown_names := set(features) - set(paths):
        raise SettingsError(f"--features names {min(unknown_names)!r}, but the tables are {', '.join(paths)}")
    joined_tables, tables = join_tables(paths, key)
    labels = joined_tables.get_texts(label)
    groups = joined_tables.get_texts(group) if group else [str(index) for index in range(len(joined_tables))]
    metadata_columns = {
        column for name in (label, group, joined_tables.key) if name for column in (name, *name.split("+"))
    }
    sources = []
    notes = [] if group else ["there is no --group, so rows of one plant may be in both training and test"]
    for name, table in tables.items():
        source = _build_source_card(name, table, features.get(name), set(map(table.resolve_column, metadata_columns)))
        if source and source.columns and name not in features:
            notes.append(
                f"{name} uses every numeric column, {source.columns[0]} to {source.columns[-1]}; see --features"
            )
        if source:
            sources.append(source)
        else:
            notes.append(f"{name} has mostly text columns, and provides no features")
    if not sources:
        raise InputError("the tables have no columns headed by numbers: name the features with --features NAME=a,b,c")
    joined_tables.check_one_to_one([paths[source.name] for source in sources])
    values = [read_source_values(tables[source.name], source) for source in sources]
    has_metadata = np.array([all(metadata) for metadata in zip(labels, groups, strict=True)])
    is_usable = find_usable_rows(values) & has_metadata
    if excluded_count := int((~is_usable).sum()):
        notes.append(f"excluded {format_count(excluded_count, 'row')} with no label, no group or mostly blank features")
    if blank_count := sum(np.isnan(source_values[is_usable]).sum() for source_values in values):
        notes.append(f"imputed {format_count(int(blank_count), 'blank cell')} with the training mean")
    row_indices = np.flatnonzero(is_usable)
    file_names = ", ".join(dict.fromkeys(path.name for path in paths.values()))
    return Samples(
        sources,
        [source_values[row_indices] for source_values in values],
        [str(labels[index]) for index in row_indices],
        [str(groups[index]) for index in row_indices],
        unit=group or "row",
        description=f"{format_count(len(row_indices), 'row')} of {file_names}",
        scope=[],
        notes=notes,
    )


def _build_source_card(
    name: str, table: Table, column_ranges: str | None, metadata_columns: set[str]
) -> SourceCard | None:
    all_columns, numeric_headers = list(table.columns), table.get_numeric_headers()
    if column_ranges:
        columns = []
        for column_range in column_ranges.split(","):
            bounds = [column_range] if column_range in table else column_range.split(":")
            first_index, last_index = sorted(
                all_columns.index(table.resolve_column(bound))
                for bound in (bounds[0], bounds[-1])
                if table.get_texts(bound)
            )
            columns += all_columns[first_index : last_index + 1]
        if leaked_columns := metadata_columns & set(columns):
            raise SettingsError(
                f"{min(leaked_columns)!r} is the label, the group or the key, and cannot be a feature of {name}"
            )
    elif len(numeric_headers) >= 3:
        columns = list(numeric_headers)
    else:
        columns = [column for column in all_columns if column not in metadata_columns]
    if len(columns) >= 3 and all(column in numeric_headers for column in columns):
        axis = sorted(numeric_headers[column] for column in columns)
        is_spectrum = is_nanometer_range(axis) and not any(keyword in name.lower() for keyword in _KINETICS_KEYWORDS)
        return SourceCard(name=name, kind="spectrum" if is_spectrum else "kinetics", axis=axis)
    if not column_ranges:
        numeric_columns = [column for column in columns if _is_numeric(table, column)]
        columns = numeric_columns if len(numeric_columns) >= 0.7 * len(columns) else []
    return SourceCard(name=name, kind="features", columns=list(dict.fromkeys(columns))) if columns else None


def _is_numeric(table: Table, column: str) -> bool:
    """Return whether `column` is numeric, judged by its first five cells so that a later typo raises on parsing."""
    with suppress(InputError):
        head = Table(table.path, {column: table.columns[column][:5]}, table.line_numbers[:5], ";")
        return bool(np.isfinite(head.parse_numbers(column)).any() or np.isfinite(table.parse_numbers(column)).any())
    return False


def read_source_values(table: Table, source: SourceCard) -> np.ndarray:
    """Return the features (row, feature) of `source` in `table`, with NaN for blank cells."""
    if source.columns:
        return np.column_stack([table.parse_numbers(column) for column in source.columns])
    (axis, values), model_axis = extract_spectra(table), np.array(source.axis)
    if source.kind == "kinetics":
        is_on_model_axis = np.isclose(axis[:, None], model_axis).any(axis=1)
        if is_on_model_axis.sum() != len(model_axis):
            actual = f"{len(axis)} points from {axis[0]:g} to {axis[-1]:g}"
            expected = f"{len(model_axis)} from {model_axis[0]:g} to {model_axis[-1]:g}"
            raise ModelError(f"{table.path}: its curves have {actual}, but the model's {source.name} has {expected}")
        axis, values = model_axis, values[:, is_on_model_axis]
        lengths = len(axis) - np.isfinite(values[:, ::-1]).argmax(axis=1)
        if (short_rows := np.flatnonzero(lengths < len(axis))).size:
            raise table.create_error(
                short_rows[0],
                f"its curve ends after {lengths[short_rows[0]]} of {len(axis)} points; curves must be equally long",
            )
    try:
        return resample_spectra(values, axis, model_axis)
    except ModelError as error:
        raise ModelError(f"{table.path}: {error}") from None


def find_usable_rows(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return a boolean mask (row,) of the rows that are more than half finite in each array (row, feature)."""
    return np.min([np.isfinite(source_values).mean(axis=1) for source_values in values], axis=0) > 0.5
