"""The names, types and digests that are stored. If one of these tests fails, existing projects would break.

The expected values are those of phenomill 0.1.0, except where a comment says that they were added later.
"""

from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import get_args

import numpy as np
import pyarrow as pa
import zarr

from phenomill.engine.common.hashing import CubeDigest, compute_json_digest
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.models.superpixels import Superpixels
from phenomill.engine.readers.scan import Scan
from phenomill.engine.storage import features, keys, tables
from phenomill.engine.storage.archive import write_scan
from phenomill.engine.storage.local_store import LocalStore
from phenomill.schemas import records
from phenomill.schemas.capture import Attributes, Description, Locator, Packing
from phenomill.schemas.enums import Modality, PixelStage, SourceOutcome
from phenomill.schemas.stored import encode_record, get_stored_columns
from phenomill.schemas.tables import SCHEMAS

COLUMNS_BY_PATH = {
    "ledger": (
        "seq:int64 format:int64 kind:string key:string run_id:string program:string source:struct capture:struct "
        "pairing:struct exclusion:struct result:struct method:struct loss:struct failure:struct plant:struct "
        "model:struct promotion:struct run:struct"
    ),
    "ledger.source": (
        "path:string name:string format:string modality:string rank:int64 fingerprint:string labels:string "
        "configured:string said:string masks:string wavelengths:string outcome:string tries:int64 capture_id:string "
        "subject:string experiment:string reason:string"
    ),
    "ledger.capture": (
        "capture_id:string source:string modality:string attributes:struct stated:struct attempt:int64 locator:struct "
        "shape:list<int64> content:string pixels:string raw:bool white:string dark:string white_source:string "
        "dark_source:string white_level:list<double>"
    ),
    "ledger.capture.attributes": (
        "subject:string instrument:string experiment:string view:string organ:string zoom:string clock:string "
        "timezone:string flags:string"
    ),
    "ledger.capture.stated": (
        "subject:string instrument:string experiment:string view:string organ:string zoom:string clock:string "
        "timezone:string flags:string"
    ),
    "ledger.capture.locator": ("url:string array:string index:list<int64> axes:string"),
    "ledger.pairing": (
        "capture_id:string attempt:int64 white:string dark:string white_at:int64 dark_at:int64 flags:string "
        "problem:string"
    ),
    "ledger.exclusion": ("target:string reason:string"),
    "ledger.result": (
        "capture_id:string stage:string recipe:string attempt:int64 region:int64 upstream:list<int64> flags:string "
        "reason:string sizes:list<int64> region_flags:list<string>"
    ),
    "ledger.method": ("method:string settings:string"),
    "ledger.loss": ("attempt:int64 reason:string"),
    "ledger.failure": ("capture_id:string stage:string recipe:string reason:string region:int64 tries:int64"),
    "ledger.plant": (
        "plant_id:string sheet:string experiment:string season:string genotype:string treatment:string "
        "treatment_start:date32[day] replicate:string row:string column:string tray_id:string position:string "
        "extra:string removed:bool"
    ),
    "ledger.model": (
        "attempt:int64 name:string version:int64 kind:string scope:list<string> trained_at:timestamp[us,UTC] "
        "summary:string outdated:string"
    ),
    "ledger.promotion": ("name:string attempt:int64"),
    "ledger.run": (
        "run_id:string flow:string started_at:timestamp[us,UTC] finished_at:timestamp[us,UTC] counts:string "
        "report:string"
    ),
    "traits": (
        "attempt:int64 capture_id:string region:int64 organ:string trait:string value:double reason:string "
        "flags:string label:string bands:string"
    ),
    "curves": (
        "attempt:int64 capture_id:string region:int64 organ:string axis:list<float> values:list<float> "
        "protocol:string flags:string"
    ),
}
TIME = datetime(2026, 5, 4, tzinfo=UTC)
ATTRIBUTES = Attributes("P1", "vnir")
RECORDS = {
    ("source", "/camera/P1.hdr"): records.Source("/camera/P1.hdr", "P1", "envi", "hyperspectral", 0, "", "1", "2", "3"),
    ("capture", "c1"): records.Capture("c1", "/", "white", ATTRIBUTES, ATTRIBUTES, 255, Locator("url"), [1], "a", "b"),
    ("pairing", "c1"): records.Pairing("c1", 255),
    ("exclusion", "retracted/c1"): records.Exclusion("retracted/c1", "merged"),
    ("result", "c1/2/mask"): records.Result("c1", "mask", "recipe", 255, 2),
    ("method", "layout.method"): records.Method("layout.method", "{}"),
    ("loss", "00000000000000ff"): records.CorruptionRecord(255, "checksum"),
    ("failure", "c1/2/traits"): records.Failure("c1", "traits", "recipe", "error", 2),
    ("plant", "('E1', 'P1')"): records.Plant("P1", "plants.csv", "E1"),
    ("model", "00000000000000ff"): records.Model(255, "drought", 1, "drought", [], TIME, ""),
    ("promotion", "drought"): records.Promotion("drought", 255),
    ("run", "run1"): records.RunRecord("run1", "nightly", TIME, TIME, "{}"),
}
COUNTS = np.arange(60, dtype=np.uint16).reshape(3, 4, 5)
DESCRIPTION = Description(
    modality="hyperspectral",
    wavelengths=(500.0, 600.0, 700.0),
    bad_bands=(1,),
    times=(0.5,),
    roles=("fo",),
    scale=100.0,
    ignore=7.0,
    exposures={"scan": (2.0,)},
    gains={"scan": "high"},
    flags=("radiance",),
)


def format_columns(path, columns):
    """Yield the path and the `name:type` list of `columns`, and of each struct among them."""
    structs = [column for column in columns if pa.types.is_struct(column.type)]
    text = " ".join(f"{column.name}:{'struct' if column in structs else column.type}" for column in columns)
    yield path, text.replace("item: ", "").replace(", tz=", ",")
    for column in structs:
        yield from format_columns(f"{path}.{column.name}", column.type)


def read_stored_names(directory, key):
    """Return the array names and the attribute names of a Zarr group."""
    group = zarr.open_group(f"zip::{directory / key}" if key.endswith(".zip") else directory / key, mode="r")
    return set(group.array_keys()), set(group.attrs)


def archive_scan(directory):
    references, masks = {"white": COUNTS + 100, "dark": COUNTS // 9}, {"mask": np.ones((4, 5), np.uint8)}
    return write_scan(LocalStore(str(directory)), 255, Scan(COUNTS, DESCRIPTION, ATTRIBUTES, False, references, masks))


def test_schemas_match_stored_columns():
    actual = dict(item for table, schema in SCHEMAS.items() for item in format_columns(table, schema))
    assert actual == COLUMNS_BY_PATH


def test_build_ledger_rows_uses_stored_kinds_and_keys():
    assert set(map(type, RECORDS.values())) == set(get_args(records.Record))
    rows = tables.build_ledger_rows(list(RECORDS.values()), "run1", 0).to_pylist()
    assert [(row["kind"], row["key"]) for row in rows] == list(RECORDS)
    assert [rows[0]["source"][name] for name in ("labels", "configured", "said", "outcome")] == ["1", "2", "3", "new"]
    assert [rows[1]["capture"][name] for name in ("attempt", "content", "pixels")] == [255, "a", "b"]
    assert rows[1]["capture"]["stated"]["subject"] == "P1"
    assert RECORDS["model", "00000000000000ff"].stage == "model/00000000000000ff"


def test_get_stored_columns_follows_field_order():
    for (kind, _), record in RECORDS.items():
        columns, row = get_stored_columns(type(record)), encode_record(record)
        assert columns == tuple(SCHEMAS["ledger"].field(kind).type.names)
        for column, field in zip(columns, fields(record), strict=True):
            assert isinstance(row[column], dict) or row[column] == getattr(record, field.name)


def test_get_stored_columns_falls_back_to_field_names():
    @dataclass
    class QueryRow:
        capture_id: str
        row_count: int

    assert get_stored_columns(QueryRow) == ("capture_id", "row_count")


def test_enums_match_stored_values():
    assert " ".join(SourceOutcome) == "new archived copy twin ignored waiting failed gone cleared"
    assert " ".join(Modality) == "hyperspectral fluorescence rgb white dark"
    assert " ".join(PixelStage) == "mask features traits"


def test_description_round_trips_with_stored_keys():
    expected = {
        "modality": "hyperspectral",
        "wavelengths": [500.0, 600.0, 700.0],
        "bad_bands": [1],
        "times": [0.5],
        "roles": ["fo"],
        "scale": 100.0,
        "ignore": 7.0,
        "exposures": {"scan": [2.0]},
        "gains": {"scan": "high"},
        "flags": ["radiance"],
    }
    assert DESCRIPTION.model_dump(mode="json", exclude_defaults=True) == expected
    assert Description.model_validate(expected) == DESCRIPTION


def test_description_round_trips_with_keys_added_later():
    description = Description(
        modality="white", ceiling=4095.0, dark_corrected=True, packing={"white": Packing(gain=(2.0,), offset=(1.0,))}
    )
    expected = {
        "modality": "white",
        "ceiling": 4095.0,
        "dark_corrected": True,
        "packing": {"white": {"gain": [2.0], "offset": [1.0]}},
    }
    assert description.model_dump(mode="json", exclude_defaults=True) == expected
    assert Description.model_validate(expected) == description


def test_compute_json_digest_matches_stored_value():
    assert compute_json_digest("mask", 1, {"b": [1.5, None], "a": True}) == "f611c78cda26da7b"


def test_cube_digest_matches_stored_value():
    cube_digest = CubeDigest(COUNTS.shape, COUNTS.dtype)
    cube_digest.add_block(COUNTS, 0)
    assert cube_digest.hexdigest() == "33e8315799844dafd51e10065a2e195b"


def test_write_scan_matches_stored_content_digest(tmp_path):
    archived_scan = archive_scan(tmp_path)
    assert archived_scan.content_digest == "19c94215002cf9f6"
    assert archived_scan.locator.url == "archive/ff/00000000000000ff.zarr"


def test_write_scan_uses_stored_names(tmp_path):
    array_names, attribute_names = read_stored_names(tmp_path, archive_scan(tmp_path).locator.url)
    assert array_names == {"counts", "wavelength"}
    zipped_names, _ = read_stored_names(tmp_path, "archive/ff/00000000000000ff.zarr/small_arrays.zarr.zip")
    assert zipped_names == {"white", "dark", "white_summary", "dark_summary", "given_mask"}
    attribute_names.remove("peak_is_plateau")  # Added later.
    attribute_names.remove("small_arrays")  # Added in format 2.
    assert attribute_names == {"phenomill_format", "check", "description", "digests", "chunks", "peak", "noise"}


def test_write_mask_uses_stored_names(tmp_path):
    mask = features.StoredMask(LabelMask(np.zeros((4, 5), np.uint16)), [""])
    features.write_mask(LocalStore(str(tmp_path)), 255, mask, np.zeros((2, 2, 3), np.uint8))
    assert read_stored_names(tmp_path, "masks/ff/00000000000000ff.zarr.zip") == (
        {"parts", "picture"},
        {"phenomill_format", "check", "regions", "flags", "confidences"},
    )


def test_write_superpixels_uses_stored_names(tmp_path):
    store, key = LocalStore(str(tmp_path)), keys.get_group_key(keys.FEATURES, 255)
    features.write_superpixels(
        store, 255, Superpixels.from_spectra(np.ones((2, 3)), np.arange(3)), np.ones((4, 5), int)
    )
    assert key == "features/ff/00000000000000ff.zarr.zip"
    assert read_stored_names(tmp_path, key) == (
        {"labels", "spectra", "properties"},
        {"phenomill_format", "check", "wavelengths", "properties"},
    )
    assert zarr.open_group(f"zip::{tmp_path / key}", mode="r").attrs["properties"] == [
        "part",
        "area",
        "interior",
        "invalid",
    ]
