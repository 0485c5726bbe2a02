"""Encodings and size limits of settings, tables and wavelength lists."""

import random

import pytest

from phenomill.engine.readers.tabular.frame_table import read_frame_table
from phenomill.engine.readers.tabular.join import read_joined_tables
from phenomill.engine.readers.tabular.sheet import read_sheet
from phenomill.engine.readers.text_files import read_content
from phenomill.engine.readers.wavelengths import read_wavelengths
from phenomill.schemas.errors import InputError, SettingsError
from phenomill.schemas.settings import Settings
from phenomill.schemas.text import decode_text

ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16"]
READERS = [
    read_sheet,
    read_wavelengths,
    lambda path: read_frame_table(path, 2, "a.tif"),
    lambda path: read_joined_tables([path]),
]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decode_text_round_trips_short_and_long_tables(encoding):
    rng = random.Random(0)
    for _ in range(200):
        cells = rng.choices(["é", "Müller", "µ", "25 °C", "°", "µm²", "Ñ", "1", "P01", "€"], k=rng.randint(1, 5))
        text = "P1,Col-0\n" * rng.choice([0, 1, 1000]) + ",".join(cells)
        assert decode_text(text.encode(encoding)) == text


def test_decode_text_never_misdetects_utf8():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(chr(rng.randrange(0x20, rng.choice([0x7F, 0x250, 0xD000]))) for _ in range(rng.randint(1, 9)))
        assert decode_text(text.encode()) == text
    assert decode_text("# coding: cp1252\né".encode()) == "# coding: cp1252\né"


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "content",
    [random.Random(0).randbytes(300), bytes(300), "role\nfo\n".encode("utf-16")[:-1], b"\xef\xbb\xbfrole\n\xe9"],
    ids=["random", "zeros", "truncated_utf16", "invalid_utf8"],
)
def test_read_text_rejects_binary_content(tmp_path, reader, content):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.csv: the content is not text in UTF-8"):
        reader(path)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_read_content_rejects_oversized_file_before_reading(tmp_path, reader, name):
    with (path := tmp_path / name).open("wb") as file:
        file.truncate(5 << 30)
    with pytest.raises(InputError, match=rf"{name} has 5,368,709,120 bytes; the limit .* MB"):
        reader(path)


def test_read_content_accepts_file_at_limit(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"1234")
    assert read_content(path, 4) == b"1234"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_load_settings_decodes_notepad_encodings(tmp_path, encoding):
    (path := tmp_path / "phenomill.toml").write_bytes('# 25 °C\r\nplants = "blé.csv"\r\n'.encode(encoding))
    assert Settings.load(path).plants == "blé.csv"


def test_load_settings_rejects_binary_and_oversized_files(tmp_path):
    (path := tmp_path / "phenomill.toml").write_bytes(bytes(100))
    with pytest.raises(SettingsError, match="not text in UTF-8"):
        Settings.load(path)
    path.write_bytes(b"#" * (5 << 20))
    with pytest.raises(SettingsError, match="limit for settings is 4 MB"):
        Settings.load(path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_read_wavelengths_decodes_excel_encodings(tmp_path, encoding):
    (path := tmp_path / "nm.txt").write_bytes("Wellenlänge\r\n400.5\r\n546\r\n".encode(encoding))
    assert read_wavelengths(path) == (400.5, 546)


def test_read_wavelengths_does_not_mistake_first_value_for_title(tmp_path):
    (path := tmp_path / "nm.txt").write_text("４００．５\n500nm\n600 nm\n", "utf-8")
    assert read_wavelengths(path) == (400.5, 500, 600)
    path.write_text("NaN\n500\n600\n")
    with pytest.raises(InputError, match="line 1: 'NaN' is not a wavelength"):
        read_wavelengths(path)


@pytest.mark.parametrize("line", ["NaN", "#DIV/0!", "550x", "55", "450"])
def test_read_wavelengths_reports_invalid_line(tmp_path, line):
    (path := tmp_path / "nm.txt").write_text(f"nm\n400\n500\n{line}\n600\n")
    with pytest.raises(InputError, match=r"nm\.txt, line 4"):
        read_wavelengths(path)
