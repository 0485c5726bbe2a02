"""Band PNGs and multi-page TIFF."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.readers.scan import NotACaptureError
from phenomill.engine.readers.wavelengths import read_wavelengths
from phenomill.schemas.errors import InputError

FRAMES = np.random.default_rng(0).integers(0, 400, (8, 12, 10)).astype(np.uint16)


def open_only_scan(path, wavelengths=None):
    (candidate,) = discover(path)
    return open_scan(candidate, wavelengths)


@pytest.fixture
def band_directory(tmp_path):
    directory = tmp_path / "M_P9_2018-04-11_01-15-35_1" / "Hyp_SV_90"
    directory.mkdir(parents=True)
    for number in range(14):
        Image.new("RGBA", (10, 12) if number != 1 else (64, 48), (number,) * 3 + (255,)).save(
            directory / f"{number}_0_0.png"
        )
    (directory.parent / "info.txt").write_text("IdTag: P9\r\nMeasurement: M\r\nTimestamp: 04/11/2018 13:15:35\r\n")
    return directory


def test_open_scan_orders_bands_numerically_without_previews(band_directory):
    scan = open_only_scan(band_directory.parent, tuple(range(500, 512)))
    assert scan.counts[:, :][:, 0, 0].tolist() == list(range(2, 14))
    attributes = scan.attributes
    assert (attributes.subject, attributes.experiment, attributes.view, attributes.clock) == (
        "P9",
        "M",
        "SV_90",
        "2018-04-11T13:15:35",
    )


def test_open_scan_reports_missing_or_corrupt_band(band_directory):
    (band_directory / "5_0_0.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"5_0_0\.png cannot be read"):
        open_only_scan(band_directory, tuple(range(500, 512))).counts[:, :]
    (band_directory / "5_0_0.png").unlink()
    with pytest.raises(InputError, match=r"5_0_0\.png is missing"):
        open_only_scan(band_directory, tuple(range(500, 511)))


@pytest.mark.parametrize(
    "text",
    [
        "Wavelength\tFile\r\n546.19\t\t2\r\n550.9\t\t3\r\n555\t\t4\r\n",
        "\ufeffband,nm\n1,546.19\n2,550.9\n3,555\n",
        "546,19;2\n550,9;3\n555;4",
        "546,19\n550,9\n555\n",
        "546.19, 550.9, 555",
        "5.4619e+02 ok\n5.509e+02 ok\n5.55e+02 noisy\n",
    ],
)
def test_read_wavelengths_accepts_common_layouts(tmp_path, text):
    (tmp_path / "nm.txt").write_text(text, "utf-8")
    assert read_wavelengths(tmp_path / "nm.txt") == (546.19, 550.9, 555)


def test_read_wavelengths_rejects_ambiguous_list(tmp_path):
    (tmp_path / "nm.txt").write_text("400,1\n405,2\n410,3\n")
    with pytest.raises(InputError, match="more than one interpretation"):
        read_wavelengths(tmp_path / "nm.txt")


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"bigtiff": True}])
def test_open_scan_reads_roles_and_times_from_frame_table(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[:3], photometric="minisblack", **options)
    (tmp_path / "a.frames.csv").write_text("Frame;Time s;Role\n3;5,5;Fm\n1;0;dark\n2;3;Fo\n")
    scan = open_only_scan(tmp_path)
    assert np.array_equal(scan.counts[:, :], FRAMES[:3])
    assert (scan.description.roles, scan.description.times) == (("dark", "fo", "fm"), (0, 3, 5.5))


def test_open_scan_detects_walz_layout_and_flags_it(tmp_path):
    fo, fm = FRAMES[0], FRAMES[0] * 5
    tifffile.imwrite(tmp_path / "a.tif", np.stack([fo, fm, 0 * fo, 0 * fo, fo, fm, 2 * fo, 3 * fo]))
    description = open_only_scan(tmp_path).description
    assert description.roles == ("fo", "fm", "", "", "", "", "f_light", "fm_light")
    assert description.flags == ("protocol_assumed",)


def test_open_scan_requires_frame_table_for_unknown_protocol(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES)
    with pytest.raises(InputError, match=r"a\.tif: the protocol of its 8 frames is unknown"):
        open_only_scan(tmp_path)


@pytest.mark.parametrize("size_fraction", [0.002, 0.3, 0.75, 0.999])
def test_open_scan_rejects_truncated_stack(tmp_path, size_fraction):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for frame in FRAMES * np.array([0, 1, 0, 0, 0, 1, 1, 1], np.uint16)[:, None, None]:
            file.write(frame, metadata=None)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * size_fraction)])
    with pytest.raises(InputError, match=r"a\.tif.*truncated"):
        open_only_scan(path).counts[:, :]


def test_open_scan_rejects_single_gray_image(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), np.uint8))
    with pytest.raises(NotACaptureError):
        open_only_scan(tmp_path)


def test_open_scan_resolves_timestamp_order_from_directory_name(band_directory):
    (band_directory.parent / "info.txt").write_text("Timestamp: 11/04/2018 13:15:35")
    assert open_only_scan(band_directory, tuple(range(500, 512))).attributes.clock == "2018-04-11T13:15:35"
    renamed_directory = band_directory.parent.rename(band_directory.parent.with_name("undated"))
    assert open_only_scan(renamed_directory, tuple(range(500, 512))).attributes.clock == "2018-11-04T13:15:35"


def write_square_stack(path, plant_levels, background_level=0.0, dtype="u2"):
    pages = np.full((len(plant_levels), 32, 32), background_level)
    pages[:, 8:24, 8:24] = np.array(plant_levels)[:, None, None]
    tifffile.imwrite(path, pages.astype(dtype), photometric="minisblack")
    return path


def test_open_scan_treats_small_floats_as_reflectance_despite_white(tmp_path):
    write_square_stack(tmp_path / "WHITEREF_a.tif", [3000] * 3, 3000.0)
    scan = open_only_scan(write_square_stack(tmp_path / "a.tif", [0.1, 0.05, 0.5], 0.2, "f4"), (550, 670, 800))
    assert (scan.description.scale, scan.description.flags, scan.references) == (1, ("reflectance_assumed",), {})


@pytest.mark.parametrize(
    ("plant_levels", "background_level", "wavelengths"),
    [([500, 1300, 500, 3200, 5000], 1500.0, None), ([500, 1300, 500, 5000], 0.0, None), ([500, 5000], 0.0, (1, 2, 3))],
)
def test_open_scan_does_not_infer_roles_from_leaf_spectrum(tmp_path, plant_levels, background_level, wavelengths):
    with pytest.raises(InputError, match=f"if they are bands, list exactly {len(plant_levels)} in --wavelengths"):
        open_only_scan(write_square_stack(tmp_path / "a.tif", plant_levels, background_level), wavelengths)


def test_process_treats_stack_named_dark_as_capture_only_with_frame_table(project_fixture):
    write_square_stack(project_fixture.camera / "dark_2026-05-04_10-00-00.tif", [200, 1000])
    project_fixture.write_settings("pattern = '{plant}_{time}'")
    assert "classified as a dark reference, but no scan has" in project_fixture.process_sources().notes[0]
    assert project_fixture.process_sources().notes == []
    (project_fixture.camera / "frames.csv").write_text("role\nfo\nfm\n")
    project_fixture.process_sources()
    assert project_fixture.get_value("fv_fm_mean") == pytest.approx(0.8)
