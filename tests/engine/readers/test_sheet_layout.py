"""Short rows, summary rows and equivalent headers in plant sheets."""

import random
from datetime import date

import pytest

from phenomill.engine.readers.tabular.sheet import read_sheet
from phenomill.engine.readers.tabular.table import read_table
from phenomill.schemas.errors import InputError

SHEET = (
    "plant_id,genotype,treatment,treatment_start,weight\n"
    "P1,wt,control,,10\nP2,stn7,drought,2026-05-04,12\nP3,wt,drought,2026-05-04,11\n"
)


def parse_sheet(tmp_path, text):
    (path := tmp_path / "plants.csv").write_text(text, "utf-8")
    return read_sheet(path)


@pytest.mark.parametrize(
    "text",
    [
        SHEET + "P4,drought,2026-05-04,9\n",
        SHEET + "P4,drought\n",
        SHEET + "P4,wt,2026-05-04,\n",
        "plant_id,row,column\nP1,1,1\nP2,1,2\nP3,2,1\nP4,2\n",
        "plant_id,genotype,treatment,treatment_start\nP1,a,wet\nP2,b,wet\nP3,a,dry\nP4,dry,2026-05-04\n",
    ],
)
def test_read_sheet_rejects_row_that_may_be_shifted(tmp_path, text):
    with pytest.raises(InputError, match=r"plants\.csv, line 5: \d cells for \d columns"):
        parse_sheet(tmp_path, text)


@pytest.mark.parametrize("row", ["P4,wt,control", "P4,abi1,salt,2026-05-06", "P4,wt", "P4"])
def test_read_sheet_accepts_omitted_trailing_cells(tmp_path, row):
    expected = parse_sheet(tmp_path, SHEET + row + "," * (4 - row.count(","))).plants
    assert parse_sheet(tmp_path, SHEET + row).plants == expected


def test_read_sheet_accepts_trimmed_rows_and_detects_deleted_cell(tmp_path):
    rng, header = random.Random(0), "plant_id,genotype,treatment,treatment_start,notes\n"
    for _ in range(100):
        rows = [
            [f"P{index}", f"G{rng.randrange(99)}", *rng.choice([("control", ""), ("drought", "2026-05-04")]), note]
            for index, note in enumerate(["wilted", *rng.choices(["", "", "dead"], k=19)])
        ]
        expected = parse_sheet(tmp_path, header + "\n".join(map(",".join, rows))).plants
        assert parse_sheet(tmp_path, header + "\n".join(",".join(row).rstrip(",") for row in rows)).plants == expected
        del next(row for row in rows if row[3] and not row[4])[rng.choice([1, 2])]
        with pytest.raises(InputError, match="cells for 5 columns"):
            parse_sheet(tmp_path, header + "\n".join(map(",".join, rows)))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,,,33",
        "TOTAL:,3",
        "Grand Total,2 genotypes,all,,33",
        "Sum,,,,33\nMean,,,,11\nSD,,,,1\nn,,,,3",
        "Average,#DIV/0!,,,11",
        ",,,Total,33",
        "Total: 3 plants",
        "\nExported by the LIMS on 2026-05-04",
        "Source:,greenhouse 2",
        "* died early,,,,",
        "3 plants",
    ],
)
def test_read_sheet_skips_summary_rows_with_warning(tmp_path, footer):
    sheet = parse_sheet(tmp_path, SHEET + footer)
    assert sheet.plants == parse_sheet(tmp_path, SHEET).plants
    assert "were skipped: line " in sheet.warnings[0]


def test_read_sheet_skips_subtotals_and_count_under_plant_id(tmp_path):
    sheet = parse_sheet(tmp_path, "experiment,plant_id,weight\nE,1,5\n,E Total,5\nF,2,6\nTotal,2,11\n")
    assert [plant.key for plant in sheet.plants] == ["('E', '1')", "('F', '2')"]


@pytest.mark.parametrize(
    "row", ["Max,,,,9", "N,,,,9", "Sum 1,,,,", "Mean_3,,,,", "Total,wt,control,,9", "Border 1,,,,"]
)
def test_read_sheet_keeps_plants_that_resemble_summaries(tmp_path, row):
    assert parse_sheet(tmp_path, SHEET + row).plants[-1].plant_id == row.split(",")[0]


def test_read_table_keeps_class_named_average_and_skips_total(tmp_path):
    (path := tmp_path / "train.csv").write_text("vigor,500,600\nGood,1,2\nAverage,3,4\nAverage,5,6\nTotal,9,12\n")
    assert read_table(path).get_texts("vigor") == ("Good", "Average", "Average")


@pytest.mark.parametrize(
    ("header", "name"),
    [
        *((header, "treatment_start") for header in ("Treatment start date", "Start of treatment", "Treatement start")),
        *((header, "genotype") for header in ("Genotype name", "Genotpye", "Genotypes", "Genotype (ID)")),
        *((header, "treatment") for header in ("Treatment (mM NaCl)", "Trt", "Treatement")),
        *(("Rep", "replicate"), ("Row no.", "row"), ("colNum", "column"), ("Growing season", "season")),
    ],
)
def test_read_sheet_uses_equivalent_header_and_keeps_it_as_extra(tmp_path, header, name):
    sheet = parse_sheet(tmp_path, f"Plant ID (barcode),{header}\nP1,2026-05-04\n")
    assert (str(getattr(sheet.plants[0], name)), sheet.warnings) == ("2026-05-04", [])
    assert "2026-05-04" in sheet.plants[0].extra


@pytest.mark.parametrize(
    ("headers", "cells", "name"),
    [
        ("Start date", "2026-05-04", "treatment_start"),
        ("Treatment start (DAS)", "14", "treatment_start"),
        ("Treatment start date", "26/05/04", "treatment_start"),
        ("Genotype name,Genotype code", "wt,1", "genotype"),
        ("Genotype (mother)", "wt", "genotype"),
        ("Accession", "wt", "genotype"),
        ("Row (cm)", "30", "row"),
        ("Experiment name", "E", "experiment"),
        ("Tray", "T1", "tray_id"),
    ],
)
def test_read_sheet_warns_about_ambiguous_header(tmp_path, headers, cells, name):
    sheet = parse_sheet(tmp_path, f"plant_id,{headers}\nP1,{cells}\n")
    assert getattr(sheet.plants[0], name) is None
    assert [f"is not used as {name}" in warning for warning in sheet.warnings] == [True]


def test_read_sheet_prefers_exact_header_and_ignores_unrelated_ones(tmp_path):
    text = "plant_id,Treatment start date,treatment_start,phenotype,reason,color\nP1,2026-01-01,2026-05-04,a,b,c\n"
    sheet = parse_sheet(tmp_path, text)
    assert (sheet.plants[0].treatment_start, sheet.warnings) == (date(2026, 5, 4), [])
    assert list(sheet.headers) == ["treatment_start"]


def test_read_sheet_normalizes_no_break_space_in_labels(tmp_path):
    assert parse_sheet(tmp_path, "plant_id,genotype\nP1,Col\xa00\n").plants[0].genotype == "Col 0"
