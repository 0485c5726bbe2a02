"""Two-digit years and implausible dates in plant sheets."""

import random
from contextlib import suppress
from datetime import date, timedelta

import pytest

from phenomill.engine.readers.tabular.sheet import read_sheet
from phenomill.schemas.errors import InputError


def read_starts(tmp_path, cells, header="treatment_start", season=""):
    rows = "".join(f"P{index},{cell},{season}\n" for index, cell in enumerate(cells))
    (path := tmp_path / "plants.csv").write_text(f"plant_id,{header},season\n{rows}")
    return [plant.treatment_start for plant in read_sheet(path).plants]


@pytest.mark.parametrize(
    "cells",
    [["26/05/04"], ["26.05.04"], ["26-05-04"], ["26 05 04"], ["26-May-04"], ["15/05/24", "15/05/25", "15/05/26"]],
)
def test_read_sheet_rejects_ambiguous_two_digit_year(tmp_path, cells):
    with pytest.raises(InputError, match=r"plants\.csv, line 2: .* is ambiguous: it may be 20"):
        read_starts(tmp_path, cells)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["26/05/04", "2026-05-14"], {}),
        (["26/05/04", "26/05/14"], {}),
        (["04/05/26", "14/05/26"], {}),
        (["04.05.26", "14.05.2026"], {}),
        (["4.5.26"], {}),
        (["26/05/04"], {"season": "Spring 2026"}),
        (["04.05.26"], {"season": "2026"}),
        (["26/05/04"], {"header": "Treatment start (yy/mm/dd)"}),
        (["05/04/2026"], {"header": "Treatment start [MM-DD-YYYY]"}),
    ],
)
def test_read_sheet_resolves_date_order_from_context(tmp_path, cells, options):
    assert read_starts(tmp_path, cells, **options)[0] == date(2026, 5, 4)


@pytest.mark.parametrize("cell", ["2206-05-04", "0026-05-04", "1900-01-01", "14/05/1926", "5/14/62"])
def test_read_sheet_rejects_implausible_year(tmp_path, cell):
    with pytest.raises(InputError, match=r"line 2: .* expected 1970 to"):
        read_starts(tmp_path, [cell])


def test_read_sheet_rejects_mixed_date_orders(tmp_path):
    with pytest.raises(InputError, match=r"line 3: .* another order"):
        read_starts(tmp_path, ["14/05/2026", "05/14/2026"])


def test_read_sheet_returns_written_dates_or_raises(tmp_path):
    rng, accepted_count = random.Random(0), 0
    for _ in range(300):
        first_date = date(2012, 1, 1) + timedelta(rng.randrange(5000))
        expected = [first_date + timedelta(rng.randrange(60)) for _ in range(rng.randint(1, 4))]
        date_format = rng.choice(["%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%y", "%y.%m.%d", "%y-%m-%d", "%d-%m-%Y"])
        with suppress(InputError):
            assert read_starts(tmp_path, [day.strftime(date_format) for day in expected]) == expected
            accepted_count += 1
    assert accepted_count > 100
