"""Apply a classifier to tables."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from ....schemas.errors import SettingsError
from ....schemas.records import Model, join_flags
from ...storage.store import Store
from .scoring import load_classifier
from .tables import find_usable_rows, join_tables, read_source_values


def predict_tables(store: Store, model: Model, paths: Mapping[str, Path], key: str | None) -> pa.Table:
    """Return each row of the first table, without its features, followed by the prediction.

    Args:
        store: The project's store.
        model: The classifier version.
        paths: The table file of each source.
        key: The column on which the tables are joined.
    """
    classifier, card = load_classifier(store, model.attempt_id)
    if missing_names := [source.name for source in card.sources if source.name not in paths]:
        raise SettingsError(f"the model also requires {', '.join(missing_names)}: add --table {missing_names[0]}=FILE")
    joined_tables, tables = join_tables(paths, key)
    joined_tables.check_one_to_one([paths[source.name] for source in card.sources])
    values = [read_source_values(tables[source.name], source) for source in card.sources]
    is_usable, row_count = find_usable_rows(values), len(joined_tables)
    probabilities = np.full((row_count, len(card.classes)), np.nan)
    is_out_of_distribution = np.zeros(row_count, bool)
    if is_usable.any():
        batch = [source_values[is_usable] for source_values in values]
        probabilities[is_usable], is_out_of_distribution[is_usable] = classifier.predict(batch)
    is_imputed = is_usable & np.isnan(np.hstack(values)).any(axis=1)
    first_table = joined_tables.tables[0]
    feature_columns = {column for source in card.sources for column in source.columns or ()}
    feature_columns.update(first_table.get_numeric_headers())
    input_columns = {
        column: pa.array(cells) for column, cells in first_table.columns.items() if column not in feature_columns
    }
    output_columns = {
        "predicted": pa.array(np.array(card.classes)[probabilities.argmax(axis=1)], mask=~is_usable),
        "probability": pa.array(probabilities.max(axis=1), mask=~is_usable),
        **{f"p_{label}": pa.array(probabilities[:, i], mask=~is_usable) for i, label in enumerate(card.classes)},
        "flags": [
            join_flags(unlike_training=is_out_of_distribution[i], blanks_filled=is_imputed[i]) for i in range(row_count)
        ],
        "reason": pa.array(["too many of its features are blank"] * row_count, mask=is_usable),
    }
    for name in output_columns:  # An input column of the same name gets a prefix.
        unique_name = name
        while unique_name in input_columns:
            unique_name = f"input_{unique_name}"
        input_columns = {unique_name if column == name else column: cells for column, cells in input_columns.items()}
    return pa.table(input_columns | output_columns)
