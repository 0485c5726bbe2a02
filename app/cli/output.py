"""Output of tables to standard output."""

import logging
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import pyarrow as pa

from ...engine.export.writers import WRITERS
from ...schemas.errors import SettingsError
from .options import Format

logger = logging.getLogger(__name__)

_MAX_TABLE_ROWS = 2000


def write_result(reader: pa.RecordBatchReader, output_format: Format) -> None:
    """Stream the rows of `reader` to standard output in `output_format`."""
    if output_format in ("parquet", "xlsx") and sys.stdout.isatty():
        raise SettingsError(
            f"the binary format {output_format} cannot be written to a terminal: add `> traits.{output_format}`"
        )
    sys.stdout.flush()
    try:
        _print_result_table(reader) if output_format == "table" else WRITERS[output_format](reader, sys.stdout.buffer)
        sys.stdout.flush()
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise SettingsError(str(error)) from None


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], indent: str = "") -> None:
    """Print `rows` as aligned columns, with numbers right-aligned. A `header` of empty strings is omitted.

    This does not use rich.table, which is about 30 times slower: 0.57 s against 0.017 s for 2,000 rows of 10 columns.
    """
    rows = list(rows)
    cells = [[*header], *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric_flags = [any(isinstance(row[i], int | float) for row in rows) for i in range(len(header))]
    for line in cells if any(header) else cells[1:]:
        padded_cells = (
            cell.rjust(width) if is_numeric else cell.ljust(width)
            for cell, width, is_numeric in zip(line, widths, numeric_flags, strict=True)
        )
        print(indent + "  ".join(padded_cells).rstrip())


def _format_cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case list():
            return ", ".join(map(_format_cell, value))
    # Escape control characters, which the terminal would interpret.
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))


def _print_result_table(reader: pa.RecordBatchReader) -> None:
    all_rows = (
        row
        for batch in reader
        for row in zip(*(column.to_pylist() for column in batch.slice(0, _MAX_TABLE_ROWS + 1).columns), strict=True)
    )
    rows = list(islice(all_rows, _MAX_TABLE_ROWS + 1))
    print_table(reader.schema.names, rows[:_MAX_TABLE_ROWS])
    if len(rows) > _MAX_TABLE_ROWS:
        logger.info("These are the first %s rows; --format csv prints all rows.", f"{_MAX_TABLE_ROWS:,}")


def drop_constant_columns(summary: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Return `summary` without the mandatory grouping columns that have a single value, for display in a terminal."""
    table = summary.read_all()
    optional_columns = (
        "unit",
        "model",
        "model_version",
        "modality",
        "calibrated",
        "label",
        "organ",
        "trait",
        "control",
    )
    return table.drop_columns(
        [name for name in optional_columns if name in table.column_names and len(table[name].unique()) < 2]
    ).to_reader()
