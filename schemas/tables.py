"""The Delta tables by name, and the conversion of rows to Arrow tables."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import pyarrow as pa

from .records import Record
from .stored import CURVES_SCHEMA, LEDGER_SCHEMA, RECORD_KINDS, TRAITS_SCHEMA, encode_record, get_stored_columns
from .values import Curve, TraitValue

SCHEMAS = {"ledger": LEDGER_SCHEMA, "traits": TRAITS_SCHEMA, "curves": CURVES_SCHEMA}
RESULT_TABLES = ("traits", "curves")

_SCALAR_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us", "UTC"),
}


def build_record_columns(records: Sequence[Record]) -> dict[str, list]:
    """Return the ledger's columns that depend on `records`: `kind`, `key` and the struct column of each kind."""
    columns: dict[str, list] = {
        "kind": [RECORD_KINDS[type(record)] for record in records],
        "key": [record.key for record in records],
    }
    for record_type, kind in RECORD_KINDS.items():
        columns[kind] = [encode_record(record) if type(record) is record_type else None for record in records]
    return columns


def build_result_rows(
    table: str, attempt_id: int, capture_id: str, items: Iterable[TraitValue] | Iterable[Curve]
) -> pa.Table:
    """Return one attempt's trait values or curves as rows of `table`, which is `traits` or `curves`."""
    columns = list(zip(*items, strict=True))
    if not columns:
        return SCHEMAS[table].empty_table()
    row_count = len(columns[0])
    return pa.table([[attempt_id] * row_count, [capture_id] * row_count, *map(list, columns)], schema=SCHEMAS[table])


def build_table(record_type: type, items: Iterable) -> pa.Table:
    """Return `items`, which are instances of the flat dataclass `record_type`, as a table for use in queries."""
    items, annotations = list(items), record_type.__annotations__
    schema = pa.schema(zip(get_stored_columns(record_type), map(_get_arrow_type, annotations.values()), strict=True))
    return pa.table([[getattr(item, field_name) for item in items] for field_name in annotations], schema=schema)


def _get_arrow_type(annotation: Any) -> pa.DataType:
    if isinstance(annotation, UnionType):
        return _get_arrow_type(next(option for option in get_args(annotation) if option is not NoneType))
    if get_origin(annotation) is list:
        return pa.list_(_get_arrow_type(get_args(annotation)[0]))
    return _SCALAR_TYPES[str if isinstance(annotation, type) and issubclass(annotation, str) else annotation]
