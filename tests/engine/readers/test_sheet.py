from datetime import date

import pytest
from support.scans import read_sheet

from phenomill.engine.readers.tabular.join import read_joined_tables
from phenomill.schemas.errors import InputError

CLEAN_SHEET = "plant_id,genotype,treatment_start,pot size\n007,Bé 1,2026-05-04,2\n1E5,NA,2026-05-14,\n"


def parse_plants(tmp_path, text, encoding="utf-8"):
    (tmp_path / "plants.csv").write_bytes(text.encode(encoding))
    return read_sheet(tmp_path / "plants.csv")


def test_read_sheet_keeps_ids_as_text_and_extra_columns(tmp_path):
    first_plant, second_plant = parse_plants(tmp_path, CLEAN_SHEET)
    assert (first_plant.plant_id, first_plant.genotype, first_plant.treatment_start) == (
        "007",
        "Bé 1",
        date(2026, 5, 4),
    )
    assert (second_plant.plant_id, second_plant.genotype, first_plant.extra) == ("1E5", None, '{"pot_size": "2"}')


def replace_dates(first_date, second_date):
    return CLEAN_SHEET.replace("2026-05-04", first_date).replace("2026-05-14", second_date)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_SHEET.replace("\n", "\r\n"),
        CLEAN_SHEET.replace("\n", "\r"),
        CLEAN_SHEET.replace(",", ";"),
        "sep=;\n" + CLEAN_SHEET.replace(",", ";"),
        CLEAN_SHEET.replace(",", "\t"),
        CLEAN_SHEET.replace(",", " , "),
        CLEAN_SHEET.replace("plant_id,genotype,treatment_start", "Plant ID,Genotype,Treatment start"),
        "Trial 7, spring\n\n" + CLEAN_SHEET.replace("\n1E5", "\n,,,\n\n1E5") + ",,,\n",
        CLEAN_SHEET + CLEAN_SHEET,
        replace_dates("04.05.2026", "14.05.2026"),
        replace_dates("4/5/2026", "14/5/2026"),
        replace_dates("5/4/26", "5/14/26"),
        replace_dates("4 May 2026", '"May 14, 2026"'),
        CLEAN_SHEET.replace("plant_id", "PlantID"),
        replace_dates('"Monday, 4th May 2026"', "14-May-26"),
        replace_dates("5/4/2026 9:30 PM", "5/14/2026 0:00"),
        replace_dates("2026-05-04T23:30:00-05:00", "2026-05-14T09:30:00Z"),
        replace_dates("2026/05/04 00:00:00", "20260514"),
    ],
)
def test_read_sheet_accepts_common_csv_dialects_and_date_formats(tmp_path, text):
    assert parse_plants(tmp_path, text) == parse_plants(tmp_path, CLEAN_SHEET)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (replace_dates("04/05/2026", "06/05/2026"), "line 2: .*ambiguous"),
        (replace_dates("2026-05-04", "soon"), "line 3: .*not a date"),
        (CLEAN_SHEET + "007,other,2026-05-04,2\n", "line 4: plant '007' is described differently in line 2"),
        (CLEAN_SHEET + "8,#DIV/0!,,\n", "line 4: .*error #DIV/0!"),
        (CLEAN_SHEET + ",B,,\n", "line 4: the plant_id is empty"),
        (CLEAN_SHEET + "8,B,1,2026-05-04,2\n", "line 4: 5 cells for 4 columns"),
        (CLEAN_SHEET + '8,"B,2026-05-04,2\n9,B,,\n', "line 4: unbalanced quotation mark"),
        (CLEAN_SHEET.replace("plant_id", "pot"), "no column 'plant_id'"),
        (CLEAN_SHEET.replace("pot size", "Genotype"), "'genotype' appears twice"),
    ],
)
def test_read_sheet_rejects_invalid_row_with_line_number(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"plants\.csv.*{message}"):
        parse_plants(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_sheet_decodes_excel_encodings(tmp_path, encoding):
    assert parse_plants(tmp_path, CLEAN_SHEET, encoding) == parse_plants(tmp_path, CLEAN_SHEET)


def test_ingest_warns_about_treatments_that_differ_in_case(project_fixture, phenomill):
    sheet = project_fixture.directory / "plants.csv"
    sheet.write_text("plant_id,genotype,treatment\n1,abi1,Drought\n2,abi2,drought\n3,,control\n4,,control\n")
    stderr = phenomill("ingest", "--plants", sheet, "--project", project_fixture.directory).err
    assert "treatments 'Drought' and 'drought' are treated as different" in stderr
    assert stderr.count("are treated as different") == 1
    assert project_fixture.fetch_rows("SELECT count(DISTINCT treatment) FROM plants") == [(3,)]


def test_read_sheet_and_read_joined_tables_agree_on_blank_cells(tmp_path):
    blank_cells, labels = ["", "NA", "N/A", "#N/A", "nan", "NaN"], ["Na", "None", "null", "-"]
    rows = "".join(f"{number},{cell}\n" for number, cell in enumerate(blank_cells + labels))
    treatments = [plant.treatment for plant in parse_plants(tmp_path, f"plant_id,treatment\n{rows}")]
    assert (
        treatments
        == read_joined_tables([tmp_path / "plants.csv"]).get_texts("treatment")
        == [None] * len(blank_cells) + labels
    )
