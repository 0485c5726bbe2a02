"""The stored names and Arrow types of all records and rows. They are the storage format: change none of them.

Each declaration is an instance of a record type whose field values are `_Column`s. A field can therefore be
renamed freely, and the type checker finds a declaration that names a field that does not exist.
"""

from typing import Any, NamedTuple

import pyarrow as pa

from .capture import Attributes, Locator
from .records import (
    Capture,
    CorruptionRecord,
    Exclusion,
    Failure,
    Method,
    Model,
    Pairing,
    Plant,
    Promotion,
    Result,
    RunRecord,
    Source,
)
from .values import Curve, TraitValue

_STRING, _INT64, _FLOAT64, _TIMESTAMP = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us", "UTC")


class _Column(NamedTuple):
    name: str
    data_type: pa.DataType
    is_struct: bool


_COLUMNS: dict[type, dict[str, _Column]] = {}  # By record type and field name, in field order.


def _declare_column(name: str, data_type: pa.DataType) -> Any:
    return _Column(name, data_type, pa.types.is_struct(data_type))


def _register_columns(declaration: Any) -> None:
    record_type = type(declaration)
    columns = {field_name: getattr(declaration, field_name) for field_name in record_type.__annotations__}
    if missing_fields := [name for name, column in columns.items() if not isinstance(column, _Column)]:
        raise TypeError(f"{record_type.__name__} declares no stored column for the fields {missing_fields}")
    _COLUMNS[record_type] = columns


def get_stored_columns(record_type: type) -> tuple[str, ...]:
    """Return the column names of `record_type` in field order, or its field names if it declares no columns."""
    if columns := _COLUMNS.get(record_type):
        return tuple(column.name for column in columns.values())
    return tuple(record_type.__annotations__)


def get_struct_type(record_type: type) -> pa.StructType:
    """Return the Arrow struct of the columns that `record_type` declares."""
    return pa.struct([(column.name, column.data_type) for column in _COLUMNS[record_type].values()])


def encode_record(record: Any) -> dict[str, Any]:
    """Return the field values of `record` by column name. A nested record becomes a nested dict."""
    return {
        column_name: encode_record(getattr(record, field_name)) if is_struct else getattr(record, field_name)
        for field_name, (column_name, _, is_struct) in _COLUMNS[type(record)].items()
    }


_register_columns(
    Attributes(
        subject=_declare_column("subject", _STRING),
        instrument=_declare_column("instrument", _STRING),
        experiment=_declare_column("experiment", _STRING),
        view=_declare_column("view", _STRING),
        organ=_declare_column("organ", _STRING),
        zoom=_declare_column("zoom", _STRING),
        clock=_declare_column("clock", _STRING),
        timezone=_declare_column("timezone", _STRING),
        flags=_declare_column("flags", _STRING),
    )
)
_register_columns(
    Locator(
        url=_declare_column("url", _STRING),
        array=_declare_column("array", _STRING),
        index=_declare_column("index", pa.list_(_INT64)),
        axes=_declare_column("axes", _STRING),
    )
)
_register_columns(
    Source(
        path=_declare_column("path", _STRING),
        name=_declare_column("name", _STRING),
        format=_declare_column("format", _STRING),
        modality=_declare_column("modality", _STRING),
        rank=_declare_column("rank", _INT64),
        fingerprint=_declare_column("fingerprint", _STRING),
        labels=_declare_column("labels", _STRING),
        configured_options=_declare_column("configured", _STRING),
        cli_options=_declare_column("said", _STRING),
        masks=_declare_column("masks", _STRING),
        wavelengths_digest=_declare_column("wavelengths", _STRING),
        outcome=_declare_column("outcome", _STRING),
        failure_count=_declare_column("tries", _INT64),
        capture_id=_declare_column("capture_id", _STRING),
        subject=_declare_column("subject", _STRING),
        experiment=_declare_column("experiment", _STRING),
        reason=_declare_column("reason", _STRING),
    )
)
_register_columns(
    Capture(
        capture_id=_declare_column("capture_id", _STRING),
        source=_declare_column("source", _STRING),
        modality=_declare_column("modality", _STRING),
        attributes=_declare_column("attributes", get_struct_type(Attributes)),
        file_attributes=_declare_column("stated", get_struct_type(Attributes)),
        attempt_id=_declare_column("attempt", _INT64),
        locator=_declare_column("locator", get_struct_type(Locator)),
        shape=_declare_column("shape", pa.list_(_INT64)),
        content_digest=_declare_column("content", _STRING),
        pixel_digest=_declare_column("pixels", _STRING),
        is_raw=_declare_column("raw", pa.bool_()),
        white=_declare_column("white", _STRING),
        dark=_declare_column("dark", _STRING),
        white_source=_declare_column("white_source", _STRING),
        dark_source=_declare_column("dark_source", _STRING),
        white_level=_declare_column("white_level", pa.list_(_FLOAT64)),
    )
)
_register_columns(
    Pairing(
        capture_id=_declare_column("capture_id", _STRING),
        attempt_id=_declare_column("attempt", _INT64),
        white=_declare_column("white", _STRING),
        dark=_declare_column("dark", _STRING),
        white_attempt_id=_declare_column("white_at", _INT64),
        dark_attempt_id=_declare_column("dark_at", _INT64),
        flags=_declare_column("flags", _STRING),
        error_message=_declare_column("problem", _STRING),
    )
)
_register_columns(
    Exclusion(
        target=_declare_column("target", _STRING),
        reason=_declare_column("reason", _STRING),
    )
)
_register_columns(
    Result(
        capture_id=_declare_column("capture_id", _STRING),
        stage=_declare_column("stage", _STRING),
        recipe=_declare_column("recipe", _STRING),
        attempt_id=_declare_column("attempt", _INT64),
        region=_declare_column("region", _INT64),
        upstream_attempt_ids=_declare_column("upstream", pa.list_(_INT64)),
        flags=_declare_column("flags", _STRING),
        reason=_declare_column("reason", _STRING),
        sizes=_declare_column("sizes", pa.list_(_INT64)),
        region_flags=_declare_column("region_flags", pa.list_(_STRING)),
    )
)
_register_columns(
    Method(
        method=_declare_column("method", _STRING),
        settings=_declare_column("settings", _STRING),
    )
)
_register_columns(
    CorruptionRecord(
        attempt_id=_declare_column("attempt", _INT64),
        reason=_declare_column("reason", _STRING),
    )
)
_register_columns(
    Failure(
        capture_id=_declare_column("capture_id", _STRING),
        stage=_declare_column("stage", _STRING),
        recipe=_declare_column("recipe", _STRING),
        reason=_declare_column("reason", _STRING),
        region=_declare_column("region", _INT64),
        failure_count=_declare_column("tries", _INT64),
    )
)
_register_columns(
    Plant(
        plant_id=_declare_column("plant_id", _STRING),
        sheet=_declare_column("sheet", _STRING),
        experiment=_declare_column("experiment", _STRING),
        season=_declare_column("season", _STRING),
        genotype=_declare_column("genotype", _STRING),
        treatment=_declare_column("treatment", _STRING),
        treatment_start=_declare_column("treatment_start", pa.date32()),
        replicate=_declare_column("replicate", _STRING),
        row=_declare_column("row", _STRING),
        column=_declare_column("column", _STRING),
        tray_id=_declare_column("tray_id", _STRING),
        position=_declare_column("position", _STRING),
        extra=_declare_column("extra", _STRING),
        is_removed=_declare_column("removed", pa.bool_()),
    )
)
_register_columns(
    Model(
        attempt_id=_declare_column("attempt", _INT64),
        name=_declare_column("name", _STRING),
        version=_declare_column("version", _INT64),
        kind=_declare_column("kind", _STRING),
        scope=_declare_column("scope", pa.list_(_STRING)),
        trained_at=_declare_column("trained_at", _TIMESTAMP),
        summary=_declare_column("summary", _STRING),
        outdated_reason=_declare_column("outdated", _STRING),
    )
)
_register_columns(
    Promotion(
        name=_declare_column("name", _STRING),
        attempt_id=_declare_column("attempt", _INT64),
    )
)
_register_columns(
    RunRecord(
        run_id=_declare_column("run_id", _STRING),
        flow=_declare_column("flow", _STRING),
        started_at=_declare_column("started_at", _TIMESTAMP),
        finished_at=_declare_column("finished_at", _TIMESTAMP),
        counts=_declare_column("counts", _STRING),
        report=_declare_column("report", _STRING),
    )
)
_register_columns(
    TraitValue(
        region=_declare_column("region", _INT64),
        organ=_declare_column("organ", _STRING),
        trait=_declare_column("trait", _STRING),
        value=_declare_column("value", _FLOAT64),
        reason=_declare_column("reason", _STRING),
        flags=_declare_column("flags", _STRING),
        label=_declare_column("label", _STRING),
        bands=_declare_column("bands", _STRING),
    )
)
_register_columns(
    Curve(
        region=_declare_column("region", _INT64),
        organ=_declare_column("organ", _STRING),
        axis=_declare_column("axis", pa.list_(pa.float32())),
        values=_declare_column("values", pa.list_(pa.float32())),
        protocol=_declare_column("protocol", _STRING),
        flags=_declare_column("flags", _STRING),
    )
)

# The `kind` of each record type, which also names its struct column in the ledger.
RECORD_KINDS: dict[type, str] = {
    Source: "source",
    Capture: "capture",
    Pairing: "pairing",
    Exclusion: "exclusion",
    Result: "result",
    Method: "method",
    CorruptionRecord: "loss",
    Failure: "failure",
    Plant: "plant",
    Model: "model",
    Promotion: "promotion",
    RunRecord: "run",
}

# A row fills only the struct column that its `kind` names.
LEDGER_SCHEMA = pa.schema(
    [
        ("seq", _INT64),
        ("format", _INT64),
        ("kind", _STRING),
        ("key", _STRING),
        ("run_id", _STRING),
        ("program", _STRING),
        *((kind, get_struct_type(record_type)) for record_type, kind in RECORD_KINDS.items()),
    ]
)
TRAITS_SCHEMA = pa.schema([("attempt", _INT64), ("capture_id", _STRING), *get_struct_type(TraitValue)])
CURVES_SCHEMA = pa.schema([("attempt", _INT64), ("capture_id", _STRING), *get_struct_type(Curve)])
