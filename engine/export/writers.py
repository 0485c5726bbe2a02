"""Streaming writers for query results. Text that a spreadsheet would evaluate as a formula is written as text."""

import json
import math
from datetime import date, datetime
from decimal import Decimal
from importlib import import_module
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from ...schemas.errors import SettingsError

_MAX_XLSX_ROWS = 1_048_575
_SIGNED_NUMBER_PATTERN = r"^[-+](\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$"


def _convert_to_json_scalar(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def _format_value(value: Any) -> str:
    return json.dumps(value, default=_convert_to_json_scalar) if isinstance(value, list | dict) else str(value)


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity with None recursively, since JSON cannot represent them."""
    if isinstance(value, dict):
        return {name: _replace_non_finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write the rows of `reader` to `file` as a JSON array of objects."""
    if len(set(reader.schema.names)) < len(reader.schema.names):
        raise SettingsError(
            f"JSON requires unique column names, got {', '.join(reader.schema.names)}; rename them with AS"
        )
    separator = "["
    for batch in reader:
        for row in batch.to_pylist():
            file.write((separator + json.dumps(_replace_non_finite(row), default=_convert_to_json_scalar)).encode())
            separator = ",\n "
    file.write(b"[]\n" if separator == "[" else b"]\n")


def write_csv(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write the rows of `reader` to `file` as CSV with a header and ISO 8601 timestamps."""
    from pyarrow import csv

    names = _format_csv_column(pa.array(reader.schema.names)).to_pylist()
    for batch_index, batch in enumerate(chain([pa.RecordBatch.from_pylist([], reader.schema)], reader)):
        columns = pa.table([_format_csv_column(column) for column in batch.columns], names=names)
        csv.write_csv(columns, file, csv.WriteOptions(include_header=batch_index == 0))


def _format_csv_column(column: pa.Array) -> pa.Array:
    """Format a column for CSV. Text that starts like a formula gets a leading apostrophe, unless it is a number."""
    compute: Any = import_module("pyarrow.compute")  # This module's functions are generated at import time.

    if pa.types.is_timestamp(column.type) and column.type.tz:
        # Format each distinct timestamp once: formatting is slow, and a capture's rows share one.
        encoded_column = column.cast(pa.timestamp("s", column.type.tz), safe=False).dictionary_encode()
        return compute.strftime(encoded_column.dictionary, "%Y-%m-%dT%H:%M:%S%Ez").take(encoded_column.indices)
    if pa.types.is_nested(column.type) or pa.types.is_duration(column.type) or pa.types.is_dictionary(column.type):
        column = pa.array(
            (value if value is None else _format_value(value) for value in column.to_pylist()), pa.string()
        )
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        texts = (encoded_column := column.dictionary_encode()).dictionary
        escaped_texts = compute.replace_substring_regex(texts, r"^([-=+@\t\r])", r"'\1")
        return compute.if_else(compute.match_substring_regex(texts, _SIGNED_NUMBER_PATTERN), texts, escaped_texts).take(
            encoded_column.indices
        )
    return column


def write_parquet(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write the rows of `reader` to `file` as Parquet."""
    from pyarrow import parquet

    with parquet.ParquetWriter(file, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)


def write_xlsx(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write the rows of `reader` to `file` as a workbook. Times are local to the project, since xlsx has no zones."""
    from xlsxwriter import Workbook

    batches = []
    for batch in reader:
        batches.append(batch)
        if sum(map(len, batches)) > _MAX_XLSX_ROWS:
            raise SettingsError(
                f"an xlsx workbook is limited to {_MAX_XLSX_ROWS:,} rows: narrow the selection, or use CSV or Parquet"
            )
    with Workbook(file, {"constant_memory": True, "remove_timezone": True}) as workbook:
        (worksheet := workbook.add_worksheet("phenomill")).freeze_panes(1, 0)
        date_format, datetime_format = (
            workbook.add_format({"num_format": f"yyyy-mm-dd{time_pattern}"}) for time_pattern in ("", " h:mm:ss")
        )
        rows = (row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
        for row_index, row in enumerate(chain([reader.schema.names], rows)):
            for column_index, value in enumerate(row):
                match value:
                    case None | "":
                        pass
                    case str():
                        worksheet.write_string(row_index, column_index, value)
                    case date():
                        worksheet.write(
                            row_index,
                            column_index,
                            value,
                            datetime_format if isinstance(value, datetime) else date_format,
                        )
                    case int() | float() | Decimal():
                        worksheet.write(row_index, column_index, value if math.isfinite(value) else None)
                    case _:
                        worksheet.write_string(row_index, column_index, _format_value(value))


WRITERS = {"csv": write_csv, "json": write_json, "parquet": write_parquet, "xlsx": write_xlsx}
