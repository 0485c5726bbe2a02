"""xlsx workbooks, and files that exceed the size limits."""

import struct
import zipfile
import zlib
from dataclasses import replace
from datetime import datetime

import numpy as np
import openpyxl
import pytest
import tifffile
from support.scans import read_sheet

from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.readers.images import read_gray_image
from phenomill.engine.readers.tabular.table import read_table
from phenomill.schemas.errors import InputError

CLEAN_SHEET = (
    "plant_id,genotype,treatment_start,dose\n007,B73,2026-05-04,0.25\n1E5,B73,2026-05-04,3\n12,=x,2026-05-14,\n"
)


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    worksheet = workbook.create_sheet("Plants")
    for row in (
        ["Trial 7"],
        [],
        ["Plant ID ", "Genotype", "Treatment start", "Dose"],
        [7, "B73", datetime(2026, 5, 4), 0.25, None, "a note"],
        ["1E5", None, "4 May 2026", 3.0],
        [],
        [12, "=x", datetime(2026, 5, 14)],
    ):
        worksheet.append(row)
    worksheet["A4"].number_format, worksheet["B7"].data_type = "000", "s"
    worksheet.merge_cells("B4:B5")
    return workbook


def save_and_read_plants(workbook, directory):
    workbook.save(directory / "plants.xlsx")
    return [replace(plant, sheet="") for plant in read_sheet(directory / "plants.xlsx")]


def test_read_sheet_gives_same_plants_for_xlsx_and_csv(workbook, tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN_SHEET)
    assert save_and_read_plants(workbook, tmp_path) == [
        replace(plant, sheet="") for plant in read_sheet(tmp_path / "clean.csv")
    ]
    np.testing.assert_array_equal(read_table(tmp_path / "plants.xlsx", "dose").parse_numbers("dose"), [0.25, 3, np.nan])


@pytest.mark.parametrize(
    ("cell", "value", "number_format", "message"),
    [
        ("A5", 100000, "0.00E+00", "line 5: a spreadsheet converted this plant_id to the number"),
        ("A7", "007", "@", "line 7: plant '007' is described differently in line 4"),
        ("C7", "04/05/2026", "@", "line 7: .* is ambiguous: it may be 2026-04-05 or 2026-05-04"),
        ("B7", "#REF!", "@", "line 7: a cell contains the spreadsheet error"),
        ("C7", "12-05-04", "@", "line 7: .* ambiguous"),
        ("D7", "=D4*2", "0", "cell D7: its formula has no value"),
    ],
)
def test_read_sheet_reports_invalid_workbook_cell(workbook, tmp_path, cell, value, number_format, message):
    workbook["Plants"][cell], workbook["Plants"][cell].number_format = value, number_format
    with pytest.raises(InputError, match=rf"plants\.xlsx, {message}"):
        save_and_read_plants(workbook, tmp_path)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [(1.1, "0.00", "1.10"), (9, '"P"000', "P009"), (8, "000;@", "008"), (1.25, "0.0", "1.25")],
)
def test_read_sheet_applies_number_format_unless_it_rounds(workbook, tmp_path, value, number_format, expected):
    workbook["Plants"]["A7"], workbook["Plants"]["A7"].number_format = value, number_format
    assert save_and_read_plants(workbook, tmp_path)[-1].plant_id == expected


def test_read_sheet_rejects_second_visible_table(workbook, tmp_path):
    copied_worksheet = workbook.copy_worksheet(workbook["Plants"])
    with pytest.raises(InputError, match="'Plants' and 'Plants Copy' each contain a table"):
        save_and_read_plants(workbook, tmp_path)
    copied_worksheet.sheet_state = "hidden"
    assert len(save_and_read_plants(workbook, tmp_path)) == 3


def test_read_sheet_rejects_truncated_or_oversized_workbook(workbook, tmp_path):
    workbook.save(path := tmp_path / "plants.xlsx")
    content = path.read_bytes()
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("big", "w") as member,
    ):
        for _ in range(257):
            member.write(bytes(1 << 20))
    with pytest.raises(InputError, match=r"plants\.xlsx unpacks to more than"):
        read_sheet(path)
    path.write_bytes(content[:2000])
    with pytest.raises(InputError, match=r"plants\.xlsx cannot be read as an xlsx"):
        read_sheet(path)


def test_image_readers_reject_oversized_dimensions_before_decoding(tmp_path):
    def encode_png_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = encode_png_chunk(b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0))
    (tmp_path / "oversized.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT"))
    with pytest.raises(InputError, match=r"oversized\.png exceeds the limit"):
        read_gray_image(str(tmp_path / "oversized.png"))
    tifffile.imwrite(tmp_path / "oversized.tif", np.zeros((2, 8, 8), "u1"), compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "oversized.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(60_000)
    with pytest.raises(InputError, match=r"oversized\.tif.* exceeds the limit"):
        open_scan(*discover(tmp_path / "oversized.tif"))
