import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import spectral
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support.scans import write_envi

from phenomill.engine.readers.envi.header import Header
from phenomill.engine.readers.file_names import parse_name_attributes
from phenomill.engine.readers.formats import discover, open_scan
from phenomill.schemas.errors import InputError

WAVELENGTHS = [500, 600, 700, 800, 900]
COUNTS = np.random.default_rng(0).integers(3, 200, (5, 7, 9)).astype(np.uint16)


def open_only_scan(path, wavelengths=None):
    (candidate,) = discover(path)
    return open_scan(candidate, wavelengths)


@pytest.mark.parametrize("interleave", ["bil", "bip", "bsq"])
@pytest.mark.parametrize(("byte_order", "offset"), [(0, 0), (1, 128)])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "float32", "float64"])
def test_open_scan_matches_spectral_python_for_every_layout(tmp_path, interleave, byte_order, offset, dtype):
    header = write_envi(tmp_path / "a.hdr", COUNTS.astype(dtype), WAVELENGTHS, interleave, byte_order, offset)
    counts = open_only_scan(header).counts
    expected_counts = spectral.open_image(str(header)).open_memmap(interleave="bsq")
    assert counts.dtype == dtype
    assert np.array_equal(counts[:, :], expected_counts)
    assert np.array_equal(counts[1:4, 2:6], COUNTS[1:4, 2:6])


@pytest.mark.parametrize("interleave", ["bil", "bip", "bsq"])
@given(key=basic_indices(COUNTS.shape))
def test_open_scan_counts_support_numpy_indexing(tmp_path_factory, interleave, key):
    counts = open_only_scan(
        write_envi(tmp_path_factory.mktemp("indexed") / "a.hdr", COUNTS, WAVELENGTHS, interleave)
    ).counts
    np.testing.assert_array_equal(counts[key], COUNTS[key], strict=True)
    np.testing.assert_array_equal(counts, COUNTS)
    with pytest.raises(IndexError, match="integers and slices"):
        counts[[0, 2]]


def test_discover_lists_shared_references_after_captures(tmp_path):
    for name in ("darkReference", "plant", "whiteReference"):
        write_envi(tmp_path / f"{name}.hdr", COUNTS, WAVELENGTHS)
    assert [candidate.modality for candidate in discover(tmp_path)] == ["hyperspectral", "dark", "white"]


def test_discover_accepts_header_or_binary_path(tmp_path):
    header = write_envi(tmp_path / "a b.c [é].hdr", COUNTS, WAVELENGTHS)
    assert discover(header) == discover(header.with_suffix(".raw")) == discover(tmp_path)


def test_open_scan_rejects_reference_without_header(tmp_path):
    write_envi(tmp_path / "WHITEREF_a.hdr", COUNTS, WAVELENGTHS).unlink()
    with pytest.raises(InputError, match=r"WHITEREF_a\.raw has no \.hdr"):
        open_only_scan(write_envi(tmp_path / "a.hdr", COUNTS, WAVELENGTHS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lines = 5", "does not match its header"),
        ("lines = 8", "truncated"),
        ("major frame offsets = {16, 0}", "between frames"),
        ("samples = 900000\nlines = 1\nbands = 19000\nwavelength = ", "exceeds the limits"),
        ("lines = 99999999", "exceeds the limits"),
        ("samples = many", "'samples' is 'many'"),
        ("data type = 6", "data type 6"),
        ("interleave = tiled", "not bil, bip or bsq"),
        ("wavelength = {500, 600}", "lists 2 values for 5 bands"),
        ("wavelength units = Wavenumber", "wavenumber"),
        ("description = {open", "never closed"),
    ],
)
def test_open_scan_rejects_invalid_header_with_name_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"(?s)(?=.*plant7).*{message}"):
        open_only_scan(write_envi(tmp_path / "plant7.hdr", COUNTS, WAVELENGTHS, extra=text))


@pytest.mark.parametrize(
    "text",
    [
        "Wavelength  =  {\r\n 500\r\n,600\r\n,700\r\n,800\r\n,900\r\n}",
        "; wavelength = {1}\nwavelength = {500, 600, 700, 800, 900,}",
        "wavelength = {500,0, 600,0, 700,0, 800,0, 900,0}",
        "wavelength units = Micrometers\nwavelength = {0.5, 0.6, 0.7, 0.8, 0.9}",
        "band names = {500 Nanometers, 600 Nanometers,\n700 Nanometers, 800 Nanometers, 900 Nanometers}",
        "band names = {Band 1 (0.5 um), Band 2 (0.6 um), Band 3 (0.7 um), Band 4 (0.8 um), Band 5 (0.9 um)}",
        "description = {\nbands = 77\n{nested}}\nwavelength = {500,600,700,800,900}",
    ],
)
def test_open_scan_parses_vendor_wavelength_syntax(tmp_path, text):
    assert (
        list(open_only_scan(write_envi(tmp_path / "a.hdr", COUNTS, extra=text)).description.wavelengths) == WAVELENGTHS
    )


def test_open_scan_uses_provided_wavelengths_when_header_has_none(tmp_path):
    header = write_envi(tmp_path / "a.hdr", COUNTS)
    with pytest.raises(InputError, match="--wavelengths"):
        open_only_scan(header)
    with pytest.raises(InputError, match="5 bands, but the wavelength file lists 2"):
        open_only_scan(header, (500.0, 600.0))
    assert open_only_scan(header, tuple(WAVELENGTHS)).description.wavelengths == tuple(WAVELENGTHS)


@pytest.mark.parametrize(
    ("counts", "extra_fields", "scale", "flags"),
    [
        (COUNTS, "reflectance scale factor = 10000", 10000, ()),
        (COUNTS, "reflectance scale factor = 0.000000", None, ()),
        (COUNTS, "reflectance scale factor = 1.0", None, ()),
        (COUNTS.astype("f4"), "", None, ()),
        (COUNTS, "data reflectance gain values = {0.5, 0.5, 0.5, 0.5, 0.5}", 2, ()),
        (COUNTS.astype("f4") / 2, "description = {Reflectance}", 100, ("reflectance_assumed",)),
        (COUNTS.astype("f4") / 200, "", 1, ("reflectance_assumed",)),
        (COUNTS.astype("f4") / 200, "description = {Reflectance}", 1, ()),
    ],
)
def test_open_scan_distinguishes_reflectance_from_raw_counts(tmp_path, counts, extra_fields, scale, flags):
    description = open_only_scan(write_envi(tmp_path / "a.hdr", counts, WAVELENGTHS, extra=extra_fields)).description
    assert (description.scale, description.flags) == (scale, flags)


HEADER_KEYS = (
    "samples,lines,bands,data type,byte order,header offset,interleave,wavelength,wavelength units,band names,bbl,"
)
HEADER_KEYS += (
    "reflectance scale factor,data ignore value,tint,tint1,tint2,vimg1,exposure,acquisition time,acquisition date"
)
HEADER_VALUES = st.text("{}=,;\n :-019.eETZn", max_size=24) | st.sampled_from(
    ["0", "-1", "1e999", "1e-320", "nan", "9" * 30, "{1,2,3,4,5}", "0001-01-01T00:00+10:00", "31-02-2020", "²"]
)


@settings(max_examples=400)
@given(
    st.dictionaries(st.sampled_from(HEADER_KEYS.split(",")), HEADER_VALUES, max_size=3),
    st.binary(max_size=20),
    st.booleans(),
)
def test_open_scan_returns_scan_or_input_error_for_fuzzed_header(tmp_path_factory, fields, trailing_bytes, is_esri):
    path = write_envi(tmp_path_factory.getbasetemp() / "fuzzed.hdr", COUNTS, WAVELENGTHS)
    text = path.read_text() + "".join(f"{key} = {value}\n" for key, value in fields.items())
    if is_esri:
        names = ("NROWS", "NBITS", "WAVELENGTHS\n", "NBANDS")
        text = "NROWS 7\nNCOLS 9\nNBANDS 5\nNBITS 16\n" + "\n".join(
            map(" ".join, zip(names, fields.values(), strict=False))
        )
    path.write_bytes(text.encode() + trailing_bytes)
    try:
        scan = open_only_scan(path, tuple(WAVELENGTHS))
    except InputError as error:
        assert "fuzzed" in str(error)
    else:
        assert scan.counts[:, :].shape[0] == len(scan.description.wavelengths)
        assert np.isfinite(scan.description.wavelengths).all()


def test_open_scan_accepts_wavelengths_as_default_bands(tmp_path):
    counts, wavelengths = np.arange(7 * 3 * 4, dtype="u2").reshape(7, 3, 4), [450, 550, 650, 700, 750, 800, 850]
    scan = open_only_scan(
        write_envi(tmp_path / "a.hdr", counts, wavelengths, "bsq", extra="default bands = {650, 550, 450}")
    )
    assert np.array_equal(scan.counts[:, :], counts)


# Lines, samples and bands; the first and last wavelength; and the time.
REAL_HEADERS = {
    "aviris-ng/ang": ((25, 30, 425), 376.44, 2500.12, None),
    "enmap-box/envi.": ((7, 10, 177), 460, 2409, None),
    "enmap-box/envi_wl_fwhm": ((2, 5, 2), 400, 500, None),
    "enmap-box/envi_wl_implicit": ((2, 5, 2), 400, 500, None),
    "enmap-box/speclib": "Spectral Library",
    "ftir-example2/": "wavenumbers",
    "gdal-toy/": ((167, 150, 4), 422.16, 549.73, None),
    "headwall-subset/": ((1704, 1600, 6), 379.027, 382.209, None),
    "headwall-vnir/": ((1, 1600, 978), 379.027, 1000.95, None),
    "hylite-written/hypercloud": "Hypercloud",
    "hylite-written/image": ((31, 168, 450), 378.19, 2503.73, None),
    "hyspex-swir/": ((13, 384, 288), 954.982492, 2511.034771, "2018-07-31T18:41:09"),
    "matlab-hsicube/": ((120, 192, 128), 456, 824.89, None),
    "plantcv-written/": ((50, 250, 978), 365.534, 987.878, None),
    "psi-plantscreen/": ((540, 510, 636), 899.59, 1693.75, None),
    "rayn-rvs/": ((800, 1280, 10), 0, 940, "2024-05-28T01:00:00"),
    "resonon-pika/*spec-mean": "single spectrum",
    "resonon-pika/*Convert": ((3, 3, 240), 394.6, 885.2192, "2018-06-28T16:56:00"),
    "resonon-spec/": "single spectrum",
    "soc710/*AP1.5.": ((696, 520, 128), 377.804178, 1035.990343, None),
    "soc710/*rad": ((520, 696, 128), 377.8, 1035.9703, None),
    "specim-fenix-lumo/": ((1, 384, 363), 379.87, 2503.73, "2019-01-29T14:45:28"),
    "vtt-fpi/": "set points",
}


@pytest.mark.filterwarnings("ignore:Parameters with non-lowercase")
def test_open_scan_reads_or_rejects_every_real_header(samples_directory, tmp_path):
    directory = samples_directory / "hyperspectral/envi-headers"
    headers = {next(directory.glob(f"{pattern}*hdr")): expected for pattern, expected in REAL_HEADERS.items()}
    assert set(headers) == set(directory.glob("*/*.hdr"))
    for header, expected in headers.items():
        if isinstance(expected, str):
            with pytest.raises(InputError, match=f"{re.escape(header.name)}.*{expected}"):
                open_only_scan(header)
            continue
        (line_count, width, band_count), first_wavelength, last_wavelength, clock = expected
        if len(discover(header)[0].files) == 2:
            scan = open_only_scan(header)
            expected_counts = spectral.envi.open(header, discover(header)[0].files[1]).open_memmap(interleave="bsq")
            assert np.array_equal(scan.counts[:, :], expected_counts, equal_nan=True)
        else:  # A sparse binary file of the size that the header describes.
            parsed_header = Header.from_file(str(header))
            item_size = {1: 1, 4: 4, 12: 2}[parsed_header.parse_integer("data type")]
            with (tmp_path / header.stem).open("wb") as binary_file:
                binary_file.truncate(
                    parsed_header.parse_integer("header offset", 0) + line_count * width * band_count * item_size
                )
            scan = open_only_scan(Path(shutil.copy(header, tmp_path)))
        wavelengths = scan.description.wavelengths
        assert (scan.counts.shape, len(wavelengths), scan.attributes.clock) == (
            (band_count, line_count, width),
            band_count,
            clock,
        ), header
        assert (wavelengths[0], wavelengths[-1]) == pytest.approx((first_wavelength, last_wavelength), abs=0.01), header


@pytest.mark.parametrize(
    ("stem", "subject", "clock"),
    [
        ("P07_2026-05-04_09-30-00", "P07", "2026-05-04T09:30:00"),
        ("P1_2018-08-16 11-39-33", "P1", "2018-08-16T11:39:33"),
        ("20260504_093000_P07", "P07", "2026-05-04T09:30:00"),
        ("P1_2026-10-25T02-30-00+0200", "P1", "2026-10-25T00:30:00"),
        ("pé [1] a.b (2)_2026-05-04_09-30-00", "pé [1] a.b (2)", "2026-05-04T09:30:00"),
        ("007_2026-05-04", "007", "2026-05-04T00:00:00"),
        ("P_20260504", "P_20260504", None),
        ("P07_2026-13-04_09-30-00", "P07_2026-13-04_09-30-00", None),
    ],
)
def test_parse_name_attributes_extracts_subject_and_time(stem, subject, clock):
    attributes = parse_name_attributes(stem, "")
    assert (attributes.subject, attributes.clock) == (subject, clock)


@pytest.mark.parametrize(
    ("stem", "extra_fields", "subject", "clock", "flags"),
    [
        ("I_2026-06-04_09-30-00_PM", "", "I", "06-04T21:30", ""),
        ("I_2026-06-04_12-30-00 am", "", "I", "06-04T00:30", ""),
        ("2026-06-04_14-30-00_AM", "", "AM", "06-04T14:30", ""),
        ("J_2026-06-04_09-30-00-123", "", "J", "06-04T09:30", "plant_id_assumed"),
        ("J_2026-06-04_09-30-00_123", "", "J_123", "06-04T09:30", ""),
        ("2026-06-04_09-30-00-123", "", "123", "06-04T09:30", "plant_id_assumed"),
        ("H", "acquisition date = 2026-06-04\nstart time = 9:30:00 PM", "H", "06-04T21:30", ""),
        ("2026-06-04_1012_side", "", "side", "06-04T10:12", "time_of_day_assumed"),
        ("F_2026-06-04_0001", "acquisition time = 2026-06-04T14:30:00", "F_0001", "06-04T14:30", "plant_id_assumed"),
        ("F_2026-06-04_0930", "acquisition time = 2026-06-04T10:45:00", "F", "06-04T09:30", "plant_id_assumed"),
        ("F_2026-06-04_0099", "acquisition time = 2026-06-04T14:30:00", "F_0099", "06-04T14:30", ""),
        ("F_2026-06-04_1430", "acquisition time = 2026-06-04T14:30:20", "F", "06-04T14:30", ""),
        ("G_2026-06-04", "acquisition time = 2026-06-05T01:00:00", "G", "06-05T01:00", ""),
        ("G_2026-06-04", "acquisition time = 2019-01-01T03:00", "G", "06-04T00:00", "dates_differ,time_of_day_unknown"),
    ],
)
def test_open_scan_resolves_or_flags_time_from_name_and_header(tmp_path, stem, extra_fields, subject, clock, flags):
    attributes = open_only_scan(
        write_envi(tmp_path / f"{stem}.hdr", COUNTS, WAVELENGTHS, extra=extra_fields)
    ).attributes
    assert (attributes.subject, attributes.clock, attributes.flags) == (subject, f"2026-{clock}:00", flags)


@pytest.mark.parametrize(
    ("stem", "extra_fields", "flag"),
    [
        ("B_reflectance_2026-03-04_14-00-00", "", "reflectance_unscaled"),
        ("Reflectance-B", "", "reflectance_unscaled"),
        ("B", "description = {Reflectance}", "reflectance_unscaled"),
        ("B_2026-03-04_14-00-00_radiance", "", "radiance"),
    ],
)
def test_open_scan_flags_processed_cube_as_not_raw(tmp_path, stem, extra_fields, flag):
    description = open_only_scan(
        write_envi(tmp_path / f"{stem}.hdr", COUNTS, WAVELENGTHS, extra=extra_fields)
    ).description
    assert (description.is_raw, description.flags) == (False, (flag,))
